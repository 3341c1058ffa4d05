"""Padding that a convolution cannot do for itself, as a step before it."""

from typing import Any

import torch
from torch import Tensor, nn

from fracsrf_pl.layers.engines.geometry import PaddingMode, pad


class Pad(nn.Module):
    """Unlike torch's own, reflects or wraps by more than the size of the input."""

    def __init__(self, padding: tuple[int, int], mode: PaddingMode) -> None:
        super().__init__()
        self.padding, self.mode = padding, mode

    def forward(self, x: Tensor) -> Tensor:
        return pad(x, self.padding, self.mode)


class TensorFlowPad(nn.Module):
    """TensorFlow's "SAME" padding for a convolution, which depends on the size of the input."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.stride = conv.stride
        self.extent = [d * (k - 1) + 1 for d, k in zip(conv.dilation, conv.kernel_size, strict=True)]

    def forward(self, x: Tensor) -> Tensor:
        sides = []
        for i in (-1, -2):
            total = max(self.extent[i] - 1 - (x.shape[i] - 1) % self.stride[i], 0)
            sides += [total // 2, total - total // 2]
        return torch.nn.functional.pad(x, sides)


class PaddedConv(nn.Module):
    """Padding, then a convolution whose attributes stay readable, as some models expect."""

    def __init__(self, pad: nn.Module, conv: nn.Module) -> None:
        super().__init__()
        self.pad, self.conv = pad, conv

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(self.pad(x))

    def __getattr__(self, name: str) -> Any:
        if name in ("weight", "bias", "in_channels", "out_channels", "stride", "dilation", "groups", "kernel_size"):
            return getattr(self.conv, name)
        return super().__getattr__(name)


def counterpart(plain: nn.Module, name: str) -> nn.Module:
    """The module of a plain network that the structured layer of this name replaced."""
    try:
        return plain.get_submodule(name)
    except AttributeError:  # a PaddedConv holds its layer one level down
        return plain.get_submodule(name.rpartition(".")[0])
