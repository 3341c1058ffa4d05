"""The page that `inspect` writes: a network's scores, its mistakes and its filters."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib import rc_context
from torch import nn

from fracsrf_pl import scores
from fracsrf_pl.layers import StructuredConv2d, structured_layers
from fracsrf_pl.models.checkpoints import KEY, Checkpoint, Network
from fracsrf_pl.models.cnn import CNN
from fracsrf_pl.models.textures.joint import POOLS, JointNetwork
from fracsrf_pl.models.textures.network import TextureNetwork
from fracsrf_pl.models.textures.stacks import STACKS, StackNetwork
from fracsrf_pl.reports import filter_figures as figures
from fracsrf_pl.reports.page import Page
from fracsrf_pl.reports.pictures import STYLE, confusion_figure, orders_of
from fracsrf_pl.spec import shape_of

_SPLIT_NAMES = {"test": "test", "val": "validation"}


def _count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _size_cards(network: Network) -> dict[str, str]:
    if isinstance(network, TextureNetwork):
        summary = network.summary()
        if isinstance(network, StackNetwork):
            most = sum(STACKS * bank.depth for bank in network.banks)
            return {f"layers kept, {summary['learned_layers']} with learned filters": f"{summary['layers']} of {most}"}
        return {f"parameters, in {summary['layers']} Fisher layers": f"{summary['parameters']:,}"}
    share = f", {_count(network) / network.plain_counts['']:.0%} of the plain network's"
    return {"parameters" + share * bool(structured_layers(network)): f"{_count(network):,}"}


def _score_cards(found: dict[str, Any], name: str) -> dict[str, str]:
    def card(key: str, title: str, style: str, beside: str) -> tuple[str, str]:
        interval = f"95% interval {found[f'{key}_low']:{style}} to {found[f'{key}_high']:{style}}"
        return f"{title}\n{interval}\n{beside}", f"{found[key]:{style}}"

    cards = [
        card("balanced_accuracy", f"{name} balanced accuracy", ".1%", f"chance is {scores.chance_of(found):.1%}"),
        card(
            "accuracy",
            f"accuracy on {found['samples']:,} images",
            ".1%",
            f"the commonest class gives {found['majority_accuracy']:.1%}",
        ),
    ]
    if found["auroc"] is not None:
        cards.append(card("auroc", "AUROC", ".3f", "chance is 0.5"))
    return dict(cards)


def _add_scores(page: Page, stored: dict[str, Any], network: Network) -> None:
    results, classes = stored.get("results", {}), network.spec["classes"]
    split = next((x for x in _SPLIT_NAMES if x in stored["confusions"] or f"{x}_by_class" in results), None)
    if split is None:
        page.cards(_size_cards(network))
        return page.text("This checkpoint was saved before any images were scored.")
    name, counts, found = _SPLIT_NAMES[split], stored["confusions"].get(split), scores.of_split(results, split)
    if "by_class" in found:
        page.cards(_score_cards(found, name) | _size_cards(network))
        page.text(*scores.warnings_about(found), tag="strong")
    else:  # from the middle of a run, or from formats 1 to 3
        rates = scores.ClassRates(*(part.numpy() for part in (counts.sum(1), counts.sum(0), counts.diag())))
        found = scores.macro_averages(rates) | {"by_class": scores.by_class(rates, classes)}
        balanced = f"{name} balanced accuracy\nchance is {scores.chance_of(found):.1%}"
        plain = {f"accuracy on {int(counts.sum()):,} images": f"{found['accuracy']:.1%}"}
        page.cards({balanced: f"{found['balanced_accuracy']:.1%}"} | plain | _size_cards(network))
    page.heading(f"Each class on the {name} split")
    page.parts.append('<section class="beside">')
    if counts is not None:
        page.figure("confusion matrix", confusion_figure(counts, classes))
    rows = (
        [label, own["images"], *("–" if own[key] is None else f"{own[key]:.1%}" for key in ("recall", "precision"))]
        for label, own in found["by_class"].items()
    )
    page.table(["Class", "Images", "Recall", "Precision"], rows)
    page.parts.append("</section>")


def _add_cnn(page: Page, network: CNN, history: dict[str, Any]) -> None:
    structured, plain_counts = structured_layers(network.backbone), network.plain_counts
    if history:
        page.heading("How the filters moved")
        page.figure("filter statistics by step", figures.training(history))
    page.heading("Layer by layer", "The strongest kernels (red is positive), and the layer's power by frequency.")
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
        page.subheading(name, f"{shape} channels, {size} taps" + (f", σ = {scale}" if structured else ""))
        page.figure(f"layer {name}", figures.layer(layer, history.get(name, {})))
        plain = plain_counts.get(name) or plain_counts[name.rpartition(".")[0]]  # a swap may add a padding's wrapper
        rows.append([name, shape, size, scale, order, f"{_count(layer):,}", f"{plain:,}"])
    rows.append(["Whole network", "", "", "", "", f"{_count(network):,}", f"{plain_counts['']:,}"])
    page.heading("Parameters")
    page.table(["Layer", "Channels", "Taps", "σ", "Mean order", "Parameters", "Plain network"], rows)


def _add_joint(page: Page, network: JointNetwork) -> None:
    seen = {1: "neither mirrored nor turned", 2: "also mirrored", 8: "also mirrored and turned"}[
        int(network.symmetries)
    ]
    page.heading("Fisher layers", f"Training images were {seen}. A code's gain is its class's extra energy; 0 is none.")
    rows = []
    for name in network.used:
        layer = network.layers[name]
        rows.append([name, *layer.projection.shape, f"{layer.ratios.mean():.2f}", f"{layer.ratios.max():.2f}"])
    page.table(["Layer", "Responses", "Codes", "Mean gain", "Largest gain"], rows)
    for name in filter(POOLS.__contains__, network.used):
        page.subheading(f"{name} layer", f"image pooled by {POOLS[name]}; brightness, then colours (red is positive)")
        page.figure(f"{name} layer", figures.fisher_layer(network, name))


def _add_stacks(page: Page, network: StackNetwork) -> None:
    page.heading("Depth and separability", "Separability is measured on images held out from filter learning.")
    page.figure("separability by depth", figures.separability(network))
    rows = [
        [f"{bank.name} {stack}", depth, int(network.learned[i, stack].sum())]
        + [f"{score:.2f}" if score else "–" for score in network.separability[i, stack].tolist()]
        for i, bank in enumerate(network.banks)
        for stack, depth in enumerate(network.depths[i])
    ]
    page.table(["Stack", "Depth", "Learned layers", "Separability at depth 1", "2", "3"], rows)
    page.heading("Filters", "One row for each stack (red is positive). A blank row is a layer that was not kept.")
    for index, bank in enumerate(network.banks):
        page.subheading(f"{bank.name} bank", f"image pooled by {bank.pool}")
        page.figure(f"{bank.name} bank", figures.bank(network, index))


def _title(network: Network, settings: dict[str, Any]) -> str:
    title = "Stacked Fisher autoencoders" if isinstance(network, StackNetwork) else "Fisher texture filters"
    if isinstance(network, CNN):
        kind = {"fracsrf": "FracSRF", "srf": "SRF", "conv": "Plain"}[network.settings.layer]
        title = f"{kind} {network.settings.backbone}"
    data = Path(settings["data.root"]).name if settings.get("dataset") == "folder" else settings.get("dataset")
    return f"{title} on {data}" if data else title


@torch.no_grad()
def run_page(checkpoint: Checkpoint, network: Network, mistakes: Mapping[str, np.ndarray] | None) -> Page:
    stored, spec = checkpoint[KEY], network.spec
    page = Page(_title(network, stored.get("settings", {})))
    images = f"{stored['train_samples']:,} training images, " if "train_samples" in stored else ""
    page.text(f"{len(spec['classes'])} classes of {shape_of(spec)}, {images}{checkpoint['global_step']} steps")
    with rc_context(STYLE):
        _add_scores(page, stored, network)
        if mistakes is not None and len(mistakes["paths"]):
            page.heading("The most confident mistakes", "Look for wrong labels, and for images unlike the rest.")
            page.examples(mistakes)
        if isinstance(network, CNN):
            _add_cnn(page, network, stored.get("history", {}))
        elif isinstance(network, JointNetwork):
            _add_joint(page, network)
        elif isinstance(network, StackNetwork):
            _add_stacks(page, network)
    return page
