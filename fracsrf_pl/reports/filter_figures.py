"""The figures of the `inspect` page. They are laid out by hand, since a deep network has dozens."""

from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor, nn

from fracsrf_pl.filters.gaussian import MAX_ORDER
from fracsrf_pl.layers import StructuredConv2d
from fracsrf_pl.models.textures.joint import JointNetwork
from fracsrf_pl.models.textures.settings import MAX_DEPTH
from fracsrf_pl.models.textures.stacks import StackNetwork
from fracsrf_pl.reports.pictures import ORDER_BINS, mosaic, order_counts, strongest_kernels

_WIDTH = 11
_EDGES = np.linspace(0, MAX_ORDER, ORDER_BINS + 1)
_BLUE, _GREY = "#2171b5", "#8493a3"


def _panels(height: float, widths: list[float]) -> tuple[Figure, Any]:
    figure = Figure((_WIDTH, height))
    margins = {"left": 0.05, "right": 0.99, "bottom": 0.5 / height, "top": 1 - 0.32 / height, "wspace": 0.3}
    return figure, figure.subplots(1, len(widths), width_ratios=widths, gridspec_kw=margins, squeeze=False)[0]


def _show_kernels(axes: Axes, kernels: Tensor, columns: int, title: str) -> None:
    axes.imshow(mosaic(kernels, columns), interpolation="nearest")
    axes.set_title(title)
    axes.set_axis_off()


def _show_response(axes: Axes, weight: Tensor) -> None:
    """The mean power spectrum, over an even sample of the kernels."""
    kernels = weight.flatten(0, 1).float()
    power = torch.fft.fft2(kernels[:: max(1, len(kernels) // 512) | 1], s=(65, 65)).abs().square().mean(0)
    axes.imshow(torch.fft.fftshift(power).sqrt().numpy(), cmap="magma", extent=(-0.5, 0.5, 0.5, -0.5), vmin=0)
    axes.set(title="frequency response", xlabel="cycles a pixel", xticks=[-0.5, 0, 0.5], yticks=[-0.5, 0, 0.5])


def layer(conv: nn.Conv2d | StructuredConv2d, history: dict[str, list[Any]]) -> Figure:
    figure, (kernels, response, orders, scale) = _panels(2.35, [3.5, 1.7, 2.4, 2.0])
    weight = conv.weight
    _show_kernels(kernels, strongest_kernels(weight, 32), 8, "filters")
    _show_response(response, weight)
    if not isinstance(conv, StructuredConv2d):
        orders.remove()
        scale.remove()
        return figure
    counts = order_counts(conv).numpy()
    start = np.array(history["orders"][0]) if "orders" in history else counts
    orders.stairs(counts / counts.sum(), _EDGES, fill=True, color=_BLUE, label="learned")
    if "orders" in history:
        orders.stairs(start / start.sum(), _EDGES, color=_GREY, linewidth=1.5, label="at the start")
        orders.legend(loc="upper center", ncols=2, handlelength=1, columnspacing=1, borderaxespad=0)
    highest = _EDGES[np.searchsorted((counts + start).cumsum(), 0.999 * (counts + start).sum()) + 1]
    orders.set(title="derivative orders", xlabel="order", xlim=(0, max(highest, 3)), yticks=[])
    orders.set_ylim(0, 1.25 * max((counts / counts.sum()).max(), (start / start.sum()).max()))
    scale.plot(history.get("step", []), history.get("sigma", []), color=_BLUE, linewidth=2)
    scale.set(title="σ in pixels", xlabel="step")
    scale.locator_params(nbins=4)
    return figure


def training(history: dict[str, dict[str, list[Any]]]) -> Figure:
    """One line for each layer, from dark for the first to light for the last."""
    titles = {"sigma": "σ in pixels", "orders": "mean order", "alpha_entropy": "alpha entropy in nats"}
    titles = {key: title for key, title in titles.items() if key in next(iter(history.values()))}
    figure, panels = _panels(3, [1.0] * len(titles))
    colors = colormaps["viridis"](np.linspace(0, 0.85, len(history)))
    for axes, (key, title) in zip(panels, titles.items(), strict=True):
        for i, ((name, series), color) in enumerate(zip(history.items(), colors, strict=True)):
            values = np.array(series[key])
            if key == "orders":
                values = values @ (_EDGES[:-1] + _EDGES[1:]) / 2 / values.sum(1)
            named = len(history) <= 6 or i in (0, len(history) - 1)
            axes.plot(series["step"], values, color=color, linewidth=2 if named else 1, label=name if named else None)
        axes.set(title=title, xlabel="step")
    panels[0].legend()
    return figure


def fisher_layer(network: JointNetwork, name: str) -> Figure:
    figure, (kernels, response) = _panels(2.8, [3.0, 1.0])
    weight = network.derivatives.kernels(network.layers[name].projection)
    _show_kernels(kernels, weight[:, :3].transpose(0, 1).flatten(0, 1), len(weight), "filters")
    _show_response(response, weight)
    return figure


def separability(network: StackNetwork) -> Figure:
    figure, panels = _panels(2.8, [1.0] * len(network.banks))
    for axes, own, depths, scores in zip(panels, network.banks, network.depths, network.separability, strict=True):
        for stack, depth in enumerate(depths):
            tried = scores[stack, : int((scores[stack] > 0).sum())].tolist()
            axes.plot(range(1, len(tried) + 1), tried, ":o", color=f"C{stack}", markerfacecolor="white")
            axes.plot(range(1, len(tried[:depth]) + 1), tried[:depth], "-o", color=f"C{stack}", label=f"stack {stack}")
        axes.set(title=f"{own.name} bank", xlabel="depth (hollow: not kept)")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panels[0].legend()
    return figure


def bank(network: StackNetwork, index: int) -> Figure:
    figure, panels = _panels(2.8, [1.0] * (MAX_DEPTH + 1))
    layers = network.layers[index]
    for depth, encoder in enumerate(layers):
        kept = (network.depth[index] > depth)[:, None, None, None]
        _show_kernels(panels[depth], (encoder.weight * kept).flatten(0, 1), 4, f"layer {depth + 1}")
    _show_response(panels[-1], layers[0].weight)
    panels[-1].set_title("layer 1's frequency response")
    for unused in panels[len(layers) : -1]:
        unused.remove()
    return figure
