"""The dense engine: one `F.conv2d` with the synthesised filters."""

import torch
from torch import Tensor

from fracsrf_pl.layers.engines.geometry import Axis, pad


def dense_conv(x: Tensor, taps: Tensor, rows: Axis, columns: Axis, groups: int) -> Tensor:
    """Filter x with taps of shape (y, x, out, in / groups)."""
    height, width = taps.shape[:2]
    layout = torch.channels_last if x.stride(1) == 1 else torch.contiguous_format
    padding = rows.padding(height // 2), columns.padding(width // 2)
    # oneDNN's depthwise kernels are some ten times slower on a map shorter than the filter.
    if columns.mode != "zeros" or min(padding) < 0 or (groups > 1 and height > rows.size):
        x, padding = pad(x, padding, columns.mode), (0, 0)
    weight = taps.permute(2, 3, 0, 1).to(x.dtype, memory_format=layout, copy=True)
    stride, dilation = (rows.stride, columns.stride), (rows.dilation, columns.dilation)
    return torch.nn.functional.conv2d(x, weight, None, stride, padding, dilation, groups)
