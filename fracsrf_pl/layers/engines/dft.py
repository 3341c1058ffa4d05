"""The real matrices that carry a convolution into the frequency domain and back.

A transform is two products. The first, down the rows, gives the real and imaginary parts of half the
frequencies. The second, along the columns, gives three real planes for each frequency, chosen so that a
complex product takes three real ones (Gauss):

    (a + ib)(c + id) = (k₁ − k₃) + i(k₁ + k₂),   k₁ = (a + b)·c,   k₂ = a·(d − c),   k₃ = b·(c + d)

Padding, stride and dilation only change the matrices.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from fracsrf_pl.layers.engines.geometry import Axis, source_pixels

# How the image's, the filter's and the output's three planes combine a real and an imaginary part.
_PLANES = torch.tensor(
    [[[1, 1], [1, 0], [0, 1]], [[1, 0], [-1, 1], [1, 1]], [[1, 1], [0, 1], [-1, 0]]], dtype=torch.float64, device="cpu"
)


class Transform(NamedTuple):
    rows: Tensor  # (2 · row frequencies, height)
    columns: Tensor  # (3 · column frequencies, 2 · width)


class Transforms(NamedTuple):
    image: Transform
    filter: Transform
    output: Transform  # its transpose is the inverse transform


def period(axis: Axis, radius: int) -> int:
    """The shortest cycle on which a circular convolution equals the wanted one."""
    padding = axis.padding(radius)
    if axis.mode == "zeros":
        return axis.size + max(padding, 0)  # both ends share one run of zeros
    return axis.size if axis.mode == "circular" else axis.size + 2 * max(padding, 0)


def _waves(axis: Axis, radius: int) -> list[Tensor]:
    """Complex (frequencies, positions) matrices for the image, the filter and the output."""
    length = period(axis, radius)

    def wave(positions: Tensor) -> Tensor:
        return torch.exp(-2j * math.pi / length * torch.outer(torch.arange(length), positions).double())

    overhang = (length - axis.size) // 2 if axis.mode != "zeros" else 0
    sources = source_pixels(axis.size, overhang, axis.mode, torch.device("cpu"))
    image = torch.zeros(length, axis.size, dtype=torch.complex128)
    image.index_add_(1, sources, wave(torch.arange(-overhang, axis.size + overhang)))
    taps = wave(axis.dilation * torch.arange(radius, -radius - 1, -1))  # mirrored: conv2d correlates
    output = wave(torch.arange(axis.outputs) * axis.stride - axis.margin)
    # Sharing 1 / length between the two directions keeps spectra within float16's range.
    return [image / math.sqrt(length), taps, output / math.sqrt(length)]


@lru_cache(maxsize=128)
def transforms(rows: Axis, columns: Axis, radius: int, dtype: torch.dtype, device: torch.device) -> Transforms:
    """The matrices for one geometry. They hold nothing learned, so they cannot go stale."""
    with torch.inference_mode(False), torch.device("cpu"):
        length = period(rows, radius)
        halves = [wave[: length // 2 + 1] for wave in _waves(rows, radius)]
        halves[2][1 : (length + 1) // 2] *= 2  # these stand for their conjugates too
        result = []
        for down, along, planes in zip(halves, _waves(columns, radius), _PLANES, strict=True):
            first = torch.stack([down.real, down.imag], 1).flatten(0, 1)
            parts = torch.stack([torch.cat([along.real, -along.imag], 1), torch.cat([along.imag, along.real], 1)], 1)
            second = (planes @ parts).flatten(0, 1)
            result.append(Transform(first.to(device, dtype), second.to(device, dtype)))
        return Transforms(*result)
