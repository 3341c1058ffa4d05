"""Augmentation of a whole batch at once, driven by random numbers that the caller supplies."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor

DRAW_BLOCKS = (9, 9)  # uniform numbers for each image. A new block leaves the numbers of stored runs as they were
DRAWS = sum(DRAW_BLOCKS)


class Augmentation(NamedTuple):
    translate: float = 0.0
    flip: bool = False
    zoom: float = 0.0
    rotate: float = 0.0
    color: float = 0.0
    cutout: float = 0.0
    stretch: float = 0.0
    hue: float = 0.0
    effects: float = 0.0
    mixup: float = 0.0
    cutmix: float = 0.0

    def weakened(self, strength: float) -> Self:
        """With everything but shifts and mirroring scaled by `strength`."""
        return self._replace(**{name: strength * getattr(self, name) for name in self._fields[2:]})


def _warp(x: Tensor, draws: Tensor, stretches: Tensor, mirrored: Tensor, how: Augmentation) -> Tensor:
    """Shift by whole pixels, mirror, zoom, stretch and rotate in one resampling, reflecting at the edges."""
    height, width = x.shape[2:]
    centre = x.new_tensor([(width - 1) / 2, (height - 1) / 2]).clamp_min(0.5)
    reach = x.new_tensor([round(how.translate * width), round(how.translate * height)])
    shift = (draws[:, :2] * (2 * reach + 1)).floor() - reach
    zoom = (1 + how.zoom) ** (2 * draws[:, 2] - 1)
    angle = math.radians(how.rotate) * (2 * draws[:, 3] - 1)
    aspect, shear = (1 + how.stretch) ** (stretches[:, 0] - 0.5), how.stretch * (stretches[:, 1] - 0.5)
    sign = 1 - 2 * (mirrored & how.flip).to(x.dtype)
    across = torch.stack([angle.cos(), angle.sin()], 1) * (zoom * sign * aspect)[:, None] / centre
    down = torch.stack([-angle.sin(), angle.cos()], 1) * (zoom / aspect)[:, None] / centre + shear[:, None] * across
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


def _turn_hue(x: Tensor, draws: Tensor, degrees: float) -> Tensor:
    """A rotation of the colour cube about its grey diagonal."""
    angle = math.radians(degrees) * (2 * draws[:, None, None, None] - 1)
    sideways = (x.roll(1, 1) - x.roll(-1, 1)) * (angle.sin() / math.sqrt(3))
    return torch.lerp(x.mean(1, keepdim=True), x, angle.cos()).add_(sideways).clamp_(0, 1)


def _refocus(x: Tensor, amount: Tensor) -> Tensor:
    return torch.nn.functional.avg_pool2d(x, 3, 1, 1, count_include_pad=False).lerp_(x, 3 * amount).clamp_(0, 1)


_EFFECTS: tuple[Callable[[Tensor, Tensor], Tensor], ...] = (
    lambda x, _: x.mean(1, keepdim=True),
    lambda x, _: 1 - x,
    lambda x, amount: x.where(x < amount, 1 - x),
    _refocus,
)


def _apply_effects(x: Tensor, draws: Tensor, share: float) -> Tensor:
    """That share of the images is made grey, negative, solarised, or blurred or sharpened: a quarter each."""
    choice, amount = draws.T[..., None, None, None]
    changed = x.clone()
    for rank, effect in enumerate(_EFFECTS):
        high, low = (share * (1 - edge / len(_EFFECTS)) for edge in (rank, rank + 1))
        chosen = ((low <= choice) & (choice < high)).nonzero()[:, 0]
        changed[chosen] = effect(x[chosen], amount[chosen])
    return changed


def _squares(x: Tensor, draws: Tensor, side: Tensor | float) -> Tensor:
    """(batch, 1, y, x) masks, centred where the draws say and cut off at the edges."""
    rows, columns = (
        ((torch.arange(size, device=x.device) + 0.5) / size - centres[:, None]).abs() < side / 2
        for size, centres in zip(x.shape[2:], draws.T, strict=True)
    )
    return rows[:, None, :, None] & columns[:, None, None]


def augment(x: Tensor, draws: Tensor, mirrored: Tensor, how: Augmentation) -> Tensor:
    """x is (batch, channels, y, x) in [0, 1], draws is (batch, DRAWS), and mirrored is (batch,)."""
    if how.translate or how.flip or how.zoom or how.rotate or how.stretch:
        x = _warp(x, draws[:, :4], draws[:, 9:11], mirrored, how)
    if how.color:
        x = _recolor(x, draws[:, 4:7], how.color)
    if how.hue and x.shape[1] == 3:
        x = _turn_hue(x, draws[:, 11], how.hue)
    if how.effects:
        x = _apply_effects(x, draws[:, 12:14], how.effects)
    if how.cutout:
        x = torch.where(_squares(x, draws[:, 7:9], how.cutout), x.mean((2, 3), keepdim=True), x)
    return x.contiguous(memory_format=torch.channels_last)


def mix(x: Tensor, targets: Tensor, partners: Tensor, draws: Tensor, how: Augmentation) -> tuple[Tensor, Tensor]:
    """Blend some images with their partners, and paste a square of the partner into others. Targets mix alike."""
    choice, amount = draws[:, 14, None, None, None], draws[:, 15, None]
    pasted = _squares(x, draws[:, 16:18], amount.sqrt()) & (choice >= 1 - how.cutmix)
    weights = torch.where(choice < how.mixup, amount[..., None, None] / 2, pasted.to(x.dtype))
    mixed = x.lerp(x[partners], weights).contiguous(memory_format=torch.channels_last)
    return mixed, targets.lerp(targets[partners], weights.mean((2, 3)))
