"""Augmentation of a whole batch at once, driven by random numbers that the caller supplies."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

DRAWS = 9  # uniform numbers for each image


class Augmentation(NamedTuple):
    translate: float
    flip: bool
    zoom: float
    rotate: float
    color: float
    cutout: float


def _warp(x: Tensor, draws: Tensor, mirrored: Tensor, how: Augmentation) -> Tensor:
    """Shift by whole pixels, mirror, zoom and rotate in one resampling, reflecting at the edges."""
    height, width = x.shape[2:]
    centre = x.new_tensor([(width - 1) / 2, (height - 1) / 2]).clamp_min(0.5)
    reach = x.new_tensor([round(how.translate * width), round(how.translate * height)])
    shift = (draws[:, :2] * (2 * reach + 1)).floor() - reach
    zoom = (1 + how.zoom) ** (2 * draws[:, 2] - 1)
    angle = math.radians(how.rotate) * (2 * draws[:, 3] - 1)
    sign = 1 - 2 * (mirrored & how.flip).to(x.dtype)
    across = torch.stack([angle.cos(), angle.sin()], 1) * (zoom * sign)[:, None] / centre
    down = torch.stack([-angle.sin(), angle.cos()], 1) * zoom[:, None] / centre
    columns = torch.arange(width, device=x.device) - (width - 1) / 2
    rows = torch.arange(height, device=x.device) - (height - 1) / 2
    top = across[:, :, None] * columns + (shift / centre)[:, :, None]  # (batch, 2, x)
    grid = top[:, :, None] + (down[:, :, None] * rows)[..., None]  # (batch, 2, y, x)
    return torch.nn.functional.grid_sample(x, grid.permute(0, 2, 3, 1), padding_mode="reflection", align_corners=True)


def _recolor(x: Tensor, draws: Tensor, strength: float) -> Tensor:
    brightness, contrast, saturation = (1 + strength * (2 * draws.T - 1))[..., None, None, None]
    grey = x.mean(1, keepdim=True)
    level = grey.mean((2, 3), keepdim=True)
    offset = brightness * (contrast * (1 - saturation) * grey + (1 - contrast) * level)
    return torch.addcmul(offset, x, brightness * contrast * saturation).clamp_(0, 1)


def _cut_out(x: Tensor, draws: Tensor, side: float) -> Tensor:
    rows, columns = (
        ((torch.arange(size, device=x.device) + 0.5) / size - centres[:, None]).abs() < side / 2
        for size, centres in zip(x.shape[2:], draws.T, strict=True)
    )
    return torch.where(rows[:, None, :, None] & columns[:, None, None], x.mean((2, 3), keepdim=True), x)


def augment(x: Tensor, draws: Tensor, mirrored: Tensor, how: Augmentation) -> Tensor:
    """x is (batch, channels, y, x) in [0, 1], draws is (batch, DRAWS), and mirrored is (batch,)."""
    if how.translate or how.flip or how.zoom or how.rotate:
        x = _warp(x, draws[:, :4], mirrored, how)
    if how.color:
        x = _recolor(x, draws[:, 4:7], how.color)
    if how.cutout:
        x = _cut_out(x, draws[:, 7:], how.cutout)
    return x.contiguous(memory_format=torch.channels_last)
