"""Kernel ridge for thousands of correlated descriptors, which come in blocks of different kinds."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fracsrf_pl.filters.fisher import class_means
from fracsrf_pl.models.textures.kernel_ridge import KernelRidge, fisher_weights
from fracsrf_pl.seeds import generator

MAX_FEATURES = 2048
_MOST_ROWS, _DIRECTIONS = 8192, 64
_HALVED_AT = 10  # a direction's variance is halved where it has this many times the mean feature's


def leading_directions(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The largest eigenvalues of the mean of zzᵀ over the rows, and their eigenvectors, by subspace iteration."""
    basis = torch.randn(rows.shape[1], count, generator=generator("directions")).to(rows)
    for _ in range(4):
        basis = torch.linalg.qr(rows.T @ (rows @ basis)).Q
    variances, rotation = torch.linalg.eigh((rows @ basis).T @ (rows @ basis) / len(rows))
    return variances, basis @ rotation


class WhitenedRidge(KernelRidge):
    """Weights each block as a whole, keeps the heaviest features, and damps the directions in which a class varies."""

    ridges = (0.03, 0.1)  # with this many features, leaving out an image that is a centre overrates larger ones
    kept: Tensor
    directions: Tensor

    def __init__(self, blocks: Sequence[tuple[int, float]]) -> None:
        """Each block has a width and a weight."""
        super().__init__()
        self.blocks = blocks
        self.register_buffer("kept", torch.zeros(0, dtype=torch.long))
        self.register_buffer("directions", torch.zeros(0, dtype=torch.float64))

    def _fit_metric(self, features: Tensor, labels: Tensor, classes: int) -> None:
        rows = torch.randperm(len(labels), generator=generator("metric"))[:_MOST_ROWS]
        z, labels = features[rows].double(), labels[rows]
        widths, shares = zip(*self.blocks, strict=True)
        parts = zip(z.split(widths, 1), shares, strict=True)
        weights = torch.cat([share**0.5 * fisher_weights(part, labels, classes, power=1) for part, share in parts])
        self.kept = (weights * z.std(0, correction=0)).argsort(descending=True, stable=True)[:MAX_FEATURES].clone()
        z, weights = z[:, self.kept], weights[self.kept]
        self.mean = z.mean(0)
        z = (z - self.mean) * weights
        variances, directions = leading_directions(z - class_means(z, labels, classes)[labels], _DIRECTIONS)
        gains = (1 + variances.clamp_min(0) / (_HALVED_AT * z.square().mean() + 1e-12)).rsqrt()
        self.directions = directions * (1 - gains).sqrt()
        self.weights = weights / self._damped(z).square().sum(1).mean().sqrt().clamp_min(1e-12)

    def _damped(self, z: Tensor) -> Tensor:
        return z - z @ self.directions @ self.directions.T

    def _embedded(self, features: Tensor) -> Tensor:
        return self._damped(super()._embedded(features[:, self.kept]))
