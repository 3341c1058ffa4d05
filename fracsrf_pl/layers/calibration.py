"""Fitting a swapped network to the plain one's activations, one layer after another in a single forward pass."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from fracsrf_pl.layers.engines.geometry import pad
from fracsrf_pl.layers.engines.onednn import fast_products
from fracsrf_pl.layers.padding import counterpart
from fracsrf_pl.layers.structured import structured_layers

_MOST_PATCHES = 16_384
_DAMPING = 0.1  # of the mean patch energy: how firmly the fit is held to the old weights


def _refit(layer: Any, conv: nn.Conv2d, x: Tensor, wanted: Tensor) -> None:
    """Make the layer turn x, which earlier layers have already disturbed, into what `conv` put out."""
    size, groups = conv.kernel_size[0], conv.groups
    padding = tuple(
        margin + dilation * (size // 2) for margin, dilation in zip(layer.margin, layer.dilation, strict=True)
    )
    x = pad(x[: len(wanted)].float(), padding, layer.padding_mode)  # type: ignore[arg-type]
    patches = nn.functional.unfold(x, size, layer.dilation, 0, layer.stride)
    patches, targets = (t.movedim(0, 1).flatten(1).unflatten(0, (groups, -1)) for t in (patches, wanted.float()))
    weight = conv.weight.float().flatten(1).unflatten(0, (groups, -1))
    with fast_products(patches):
        covariance, missed = patches @ patches.mT, (targets - weight @ patches) @ patches.mT
    energies = covariance.diagonal(dim1=1, dim2=2)
    energies += _DAMPING * energies.mean(1, keepdim=True) + 1e-6
    lower = torch.linalg.cholesky(covariance.flip(1, 2))  # reversed, this is an upper factor of the covariance
    change = torch.cholesky_solve(missed.flip(2).mT, lower).mT.flip(2)
    layer.project((weight + change).reshape(conv.weight.shape), lower.flip(1, 2))


@torch.no_grad()
def calibrate(model: nn.Module, plain: nn.Module, images: Tensor) -> None:
    """Fit the structured layers of `model` to the convolutions in the same places of `plain`."""
    originals: dict[nn.Module, nn.Conv2d] = {}
    for name, swapped in structured_layers(model).items():
        twin = counterpart(plain, name)
        if isinstance(twin, nn.Conv2d):
            originals[swapped] = twin
    outputs: dict[nn.Module, Tensor] = {}

    def record(conv: Any, _: Any, y: Tensor) -> None:
        kept = y[: max(1, _MOST_PATCHES // y[0, 0].numel())]
        outputs.setdefault(conv, kept.clone() if conv.bias is None else kept - conv.bias[:, None, None])

    def refit(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if (conv := originals[layer]) in outputs:  # a layer that is used twice is fitted to its first use
            _refit(layer, conv, inputs[0], outputs.pop(conv))

    with ExitStack() as undo:
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
        for layer, conv in originals.items():
            undo.enter_context(conv.register_forward_hook(record))
            undo.enter_context(layer.register_forward_pre_hook(refit))
        plain.eval()(images)
        model.eval()(images)
