"""The HTML page that `inspect` writes."""

import base64
import io
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any

import torch
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image
from torch import nn

from fracsrf_pl.commands import report_figures as figures
from fracsrf_pl.layers import StructuredConv2d, structured_layers
from fracsrf_pl.layers.padding import counterpart
from fracsrf_pl.models.checkpoints import KEY, Checkpoint, network_from
from fracsrf_pl.models.cnn import CNN
from fracsrf_pl.models.textures import STACKS, TextureNetwork
from fracsrf_pl.pictures import STYLE, confusion_figure, orders_of, pixels_of

_DPI = 150


def _picture(figure: Figure, description: str) -> str:
    figure.set_dpi(_DPI)
    png = io.BytesIO()
    Image.fromarray(pixels_of(figure)).save(png, "png", compress_level=3)
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return f'<img alt="{escape(description)}" width="{round(100 * figure.get_figwidth())}" src="{source}">'


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return "<table>" + line("th", header) + "".join(line("td", row) for row in rows) + "</table>"


def _section(name: str, facts: str, figure: Figure) -> str:
    return f"<section><h3>{escape(name)} <span>{escape(facts)}</span></h3>{_picture(figure, name)}</section>"


def _count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _cnn_parts(network: CNN, history: dict[str, Any], headline: dict[str, str]) -> Iterator[str]:
    with torch.device("meta"):
        plain = network.plain_backbone()
    structured = structured_layers(network.backbone)
    headline["parameters"] = f"{_count(network):,}"
    if structured:
        headline[f"of the plain network's {_count(plain):,}"] = f"{_count(network) / _count(plain):.0%}"
    if history:
        yield "<h2>How the filters moved</h2>" + _picture(figures.training(history), "σ, orders and entropy by step")
    yield "<h2>Layer by layer</h2><p>The strongest kernels (red is positive), and the layer's power by frequency.</p>"
    spatial = {
        n: m for n, m in network.backbone.named_modules() if isinstance(m, nn.Conv2d) and m.weight[0, 0].numel() > 1
    }
    layers: dict[str, nn.Conv2d | StructuredConv2d] = {**(structured or spatial)}
    rows = []
    for name, layer in layers.items():
        size = "×".join(map(str, layer.kernel_size))
        shape = f"{layer.in_channels} → {layer.out_channels}"
        scale = order = "–"
        if isinstance(layer, StructuredConv2d):
            scale, order = f"{layer.sigma.item():.2f}", f"{orders_of(layer).mean():.2f}"
        facts = f"{shape} channels, {size} taps" + (f", σ = {scale}" if structured else "")
        yield _section(name, facts, figures.layer(layer, history.get(name, {})))
        rows.append([name, shape, size, scale, order, f"{_count(layer):,}", f"{_count(counterpart(plain, name)):,}"])
    rows.append(["Whole network", "", "", "", "", f"{_count(network):,}", f"{_count(plain):,}"])
    header = ["Layer", "Channels", "Taps", "σ", "Mean order", "Parameters", "Plain network"]
    yield "<h2>Parameters</h2>" + _table(header, rows)


def _texture_parts(network: TextureNetwork, headline: dict[str, str]) -> Iterator[str]:
    headline["layers kept"] = f"{int(network.depth.sum())} of {sum(STACKS * bank.depth for bank in network.banks)}"
    headline["of them with learned filters"] = str(int(network.learned.sum()))
    yield "<h2>Depth and separability</h2><p>Separability is measured on images held out from filter learning.</p>"
    yield _picture(figures.separability(network), "separability by depth")
    rows = [
        [f"{bank.name} {stack}", depth, int(network.learned[i, stack].sum())]
        + [f"{score:.2f}" if score else "–" for score in network.separability[i, stack].tolist()]
        for i, bank in enumerate(network.banks)
        for stack, depth in enumerate(network.depths[i])
    ]
    yield _table(["Stack", "Depth", "Learned layers", "Separability at depth 1", "2", "3"], rows)
    yield "<h2>Filters</h2><p>One row for each stack (red is positive). A blank row is a layer that was not kept.</p>"
    for index, bank in enumerate(network.banks):
        yield _section(f"{bank.name} bank", f"image pooled by {bank.pool}", figures.bank(network, index))


def _confusion_part(stored: dict[str, Any], classes: list[str], headline: dict[str, str]) -> str:
    split = next((split for split in ("test", "val") if split in stored["confusions"]), None)
    if split is None:
        return "<h2>Confusion matrix</h2><p>This checkpoint was saved before any images were scored.</p>"
    counts, name = stored["confusions"][split], "test" if split == "test" else "validation"
    headline[f"{name} accuracy, {int(counts.sum()):,} images"] = f"{counts.trace() / counts.sum():.1%}"
    totals, hits = counts.sum(1).tolist(), counts.diag().tolist()
    rows = [[c, n, f"{hit / n:.1%}" if n else "–"] for c, n, hit in zip(classes, totals, hits, strict=True)]
    picture = _picture(confusion_figure(counts, classes), "confusion matrix")
    table = _table(["Class", "Images", "Recall"], rows)
    return f'<h2>Confusion matrix on the {name} split</h2><section class="beside">{picture}{table}</section>'


@torch.no_grad()
def report(checkpoint: Checkpoint) -> str:
    network, stored = network_from(checkpoint), checkpoint[KEY]
    spec, headline = network.spec, dict[str, str]()
    with rc_context(STYLE):
        confusion = _confusion_part(stored, spec["classes"], headline)
        if isinstance(network, CNN):
            kind = {"fracsrf": "FracSRF", "srf": "SRF", "conv": "Plain"}[network.settings.layer]
            title = f"{kind} {network.settings.backbone}"
            parts = list(_cnn_parts(network, stored.get("history", {}), headline))
        else:
            title, parts = "Stacked Fisher autoencoders", list(_texture_parts(network, headline))
    settings = stored.get("settings", {})
    data = Path(settings["data.root"]).name if settings.get("dataset") == "folder" else settings.get("dataset")
    title = escape(f"{title} on {data}" if data else title)
    size = f"{len(spec['classes'])} classes of {spec['channels']}×{spec['height']}×{spec['width']}"
    images = f"{stored['train_samples']:,} training images, " if "train_samples" in stored else ""
    cards = "".join(f"<div><b>{escape(value)}</b>{escape(label)}</div>" for label, value in headline.items())
    return "\n".join(
        [
            f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>',
            f"<style>{Path(__file__).with_suffix('.css').read_text()}</style><h1>{title}</h1>",
            f"<p>{escape(f'{size}, {images}' + str(checkpoint['global_step']))} steps</p>",
            f'<div class="figures">{cards}</div>',
            *parts,
            confusion,
            "</html>\n",
        ]
    )
