"""The `joint` design: fixed oriented energies, and wide Fisher layers that see all colours together."""

from typing import Any

import torch
from torch import Tensor, nn

from fracsrf_pl.filters.energy import log_covariance, regional_means, steering
from fracsrf_pl.layers.discriminant import FisherProjection, SeparableDerivatives
from fracsrf_pl.layers.fisher import TAPS
from fracsrf_pl.models.textures.network import TextureNetwork, in_chunks
from fracsrf_pl.models.textures.settings import TextureSettings
from fracsrf_pl.models.textures.whitened_ridge import WhitenedRidge
from fracsrf_pl.seeds import generator
from fracsrf_pl.spec import DataSpec

POOLS = {"fine": 1, "medium": 2, "coarse": 4}
_ANGLES, _ORDER, _MOST_COLORS = 4, 3, 6
_BLOCK_WEIGHTS = (0.3, 1.0, 0.5, 0.6, 0.4)  # in the order of `_blocks`
_TURNS = {1: (0, 0, 0, 0, 0), 2: (0, 1, 1, 0, 1), 8: (2, 5, 6, 3, 7)}  # for four zooms, then for the image as it is


class JointNetwork(TextureNetwork):
    """Maps are (batch, y, x, maps), on one grid whose cells are `cell` pixels wide."""

    smallest_view = 18
    symmetries: Tensor  # 1, 2 or 8: how many of an image's mirror images and turns count as its class
    steering: Tensor
    grouping: Tensor

    def __init__(self, spec: DataSpec, settings: TextureSettings) -> None:
        super().__init__(spec, settings)
        self.cell = 4 if min(spec["height"], spec["width"]) >= 48 else 2
        bands, classes = len(self.opponents) - 1, len(spec["classes"])
        colors = min(bands, _MOST_COLORS)  # more bands than that are averaged with their neighbours
        groups = torch.tensor([0, *(1 + band * colors // bands for band in range(bands))])
        members = nn.functional.one_hot(groups)
        self.register_buffer("grouping", members / members.sum(0), False)
        first, second, third = (steering(order, _ANGLES, _ORDER) for order in (1, 2, 3))
        self.register_buffer("steering", torch.cat([0.6 * third, second, first, second.mean(1, True)], 1), False)
        self.register_buffer("symmetries", torch.tensor(1))

        maps = len(POOLS) * (2 * _ANGLES + 2) + 3 * colors + 1
        self.derivatives = SeparableDerivatives(1 + colors, _ORDER, TAPS)
        self.map_derivatives = SeparableDerivatives(maps, 2, 5, stride=2)
        shapes = dict.fromkeys(POOLS, (self.derivatives.width, min(max(2 * classes, 8), 20), 0.02))
        shapes["maps"] = self.map_derivatives.width, min(12 * classes, 240), 0.1
        self.layers: Any = nn.ModuleDict({name: FisherProjection(*shapes[name], generator(name)) for name in shapes})
        self.used = list(shapes)[: (0, len(POOLS), len(shapes))[settings.max_depth - 1]]
        with torch.no_grad():
            widths = [block.shape[1] for block in self._blocks(torch.zeros(1, spec["channels"], 8, 8))]
        self.classifier = WhitenedRidge(list(zip(widths, _BLOCK_WEIGHTS, strict=False)))

    def summary(self) -> dict[str, int]:
        used = [self.layers[name] for name in self.used]
        return {
            "parameters": sum(p.numel() for layer in used for p in layer.parameters()),
            "layers": len(used),
            "learned_layers": sum(bool(layer.ratios.any()) for layer in used),
        }

    def _zooms_and_turns(self) -> list[tuple[float, int]]:
        *turns, last = _TURNS[int(self.symmetries)]
        others = [(zoom, turns[number % len(turns)]) for number, zoom in enumerate(self.zooms[1:])]
        return [(1.0, 0), *others, *[(1.0, last)] * bool(last)]

    def _on_grid(self, maps: Tensor, pool: int) -> Tensor:
        if pool > self.cell:
            return nn.functional.interpolate(maps.movedim(3, 1), None, pool // self.cell, "bilinear").movedim(1, 3)
        return _pooled(maps, self.cell // pool)

    def _responses(self, images: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The tones, and at each scale the derivatives of every colour."""
        channels, tones = self.standardized(images)
        height, width = (side - side % max(POOLS.values()) for side in channels.shape[2:])
        pixels = channels[:, :, :height, :width].movedim(1, 3)
        pixels = pixels @ self.grouping if len(self.grouping) > 1 + _MOST_COLORS else pixels
        return tones, {name: self.derivatives(_pooled(pixels, pool)) for name, pool in POOLS.items()}

    def _fixed_maps(self, responses: dict[str, Tensor]) -> Tensor:
        """Roots of the energy in lines, edges, light and dark blobs and colour contrast; and the smoothed colours."""
        maps = []
        for name, pool in POOLS.items():
            r = responses[name].unflatten(3, (len(self.steering), -1))  # (batch, y, x, derivatives, colours)
            odd, even, edges, blobs = (r[..., 0].contiguous() @ self.steering).split(_ANGLES, 3)
            energies = [(odd * odd + even * even).sqrt(), edges.abs(), blobs.relu(), (-blobs).relu()]
            if pool > 1 and r.shape[4] > 1:
                _, x, y, xx, _, yy, *_ = r[..., 1:].unbind(3)
                energies.append((x * x + y * y + (xx + yy).square() / 4).sqrt())
            maps.append(_root(self._on_grid(torch.cat(energies, 3), pool)))
            if pool == 2:
                maps.append(0.15 * self._on_grid(r[..., 0, :], pool))
        return torch.cat(maps, 3)

    def layer_inputs(self, images: Tensor) -> dict[str, Tensor]:
        """The responses that each Fisher layer projects."""
        responses = self._responses(images)[1]
        if "maps" in self.used:
            responses["maps"] = self.map_derivatives(self._fixed_maps(responses))
        return responses

    def _blocks(self, images: Tensor) -> list[Tensor]:
        tones, responses = self._responses(images)
        maps, depth = self._fixed_maps(responses), self.settings.max_depth
        means, blocks = [tones, maps.mean((1, 2))], [log_covariance(maps), regional_means(maps)]
        if depth > 1:
            energies = [self._on_grid(self.layers[name](responses[name]).abs(), pool) for name, pool in POOLS.items()]
            learned = _root(torch.cat(energies, 3))
            means.append(learned.mean((1, 2)))
            blocks.append(log_covariance(learned))
        if depth > 2:
            codes = self.layers["maps"](self.map_derivatives(maps))
            blocks.append(_root(torch.cat([codes.relu().mean((1, 2)), (-codes).relu().mean((1, 2))], 1)))
        return [torch.cat(means, 1), *blocks]

    def fixed_features(self, images: Tensor) -> Tensor:
        """Descriptors that need no learning. The responses' covariance stands in for what learned filters may see."""
        rows = []
        for chunk in in_chunks(images):
            responses = self._responses(chunk)[1]
            maps = self._fixed_maps(responses)
            rows.append(torch.cat([log_covariance(maps), regional_means(maps), log_covariance(responses["medium"])], 1))
        return torch.cat(rows)

    def _descriptors(self, images: Tensor) -> Tensor:
        return torch.cat(self._blocks(images), 1)


def _pooled(maps: Tensor, factor: int) -> Tensor:
    return nn.functional.avg_pool2d(maps.movedim(3, 1), factor).movedim(1, 3) if factor > 1 else maps


def _root(energies: Tensor) -> Tensor:
    return (energies + 1e-3).sqrt()
