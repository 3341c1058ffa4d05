"""The basis engine: one-dimensional filters on each input channel, then a mix."""

from functools import reduce

import torch
from torch import Tensor

from fracsrf_pl.filters.gaussian import order_pairs
from fracsrf_pl.layers.engines.dense import dense_conv
from fracsrf_pl.layers.engines.geometry import Axis


def _down_columns(x: Tensor, profiles: Tensor, axis: Axis) -> Tensor:
    """Filter each channel vertically with its own of the (taps, channels) profiles.

    Horizontal passes go through here too, on the transposed image: oneDNN's are several times slower.
    """
    untouched = Axis(x.shape[3], 0, 1, 1, axis.mode)
    x = x.contiguous(memory_format=torch.channels_last)
    # oneDNN's strided depthwise gradients are slower than computing every row and dropping some.
    every_row = dense_conv(x, profiles[:, None, :, None], axis._replace(stride=1), untouched, x.shape[1])
    return every_row[:, :, :: axis.stride]


def separable_conv(x: Tensor, along_y: Tensor, along_x: Tensor, rows: Axis, columns: Axis) -> Tensor:
    """A depthwise convolution with Σ along_y[r] ⊗ along_x[r], each of shape (rank, taps, out)."""
    terms = (
        _down_columns(_down_columns(x, vertical, rows).mT, horizontal, columns)
        for vertical, horizontal in zip(along_y, along_x, strict=True)
    )
    return reduce(torch.add, terms).mT


def basis_conv(x: Tensor, basis: Tensor, alpha: Tensor, rows: Axis, columns: Axis, groups: int) -> Tensor:
    """Filter each input channel with every bₘ ⊗ bₙ, and mix by alpha of shape (out, in / groups, pairs)."""
    profiles = basis[:, :, None].expand(-1, -1, x.shape[1])
    halfway = [_down_columns(x, p, rows).mT.contiguous(memory_format=torch.channels_last) for p in profiles]
    mixes = alpha.to(x.dtype).permute(2, 0, 1).contiguous()[..., None, None]
    terms = (
        torch.nn.functional.conv2d(_down_columns(halfway[m], profiles[n], columns), mix, groups=groups)
        for (m, n), mix in zip(order_pairs(len(basis) - 1), mixes, strict=True)
    )
    return reduce(torch.add, terms).mT
