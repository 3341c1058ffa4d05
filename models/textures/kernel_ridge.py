"""The classifier over texture descriptors. Its cost grows only linearly past `MAX_CENTRES` samples."""

from typing import Any

import torch
from torch import Tensor, nn

from fracsrf_pl.filters.fisher import class_means
from fracsrf_pl.seeds import generator

MAX_CENTRES = 2048
_CHUNK_IMAGES = 512


def gaussian_kernel(points: Tensor, centres: Tensor) -> Tensor:
    return torch.exp(points @ centres.T - 0.5 * (points.square().sum(1, keepdim=True) + centres.square().sum(1)))


def fisher_weights(z: Tensor, labels: Tensor, classes: int, power: int) -> Tensor:
    """Standardise each feature and weight it by a power of its between-class share; the mean D is then 1."""
    variance = z.var(0, correction=0)
    between = (class_means(z, labels, classes)[labels] - z.mean(0)).square().mean(0)
    weights = torch.where(variance > 1e-10, between**power / variance.clamp_min(1e-10) ** (power + 0.5), 0)
    return weights / (2 * (weights.square() * variance).sum()).sqrt().clamp_min(1e-12)


class KernelRidge(nn.Module):
    """scores = exp(−D / 2) · α, where D holds the squared distances to training samples. All in float64.

    The ridge is the one with the least error when each image, with all its views, is left out in turn.
    The scores are scaled so that their softmax suits those left-out predictions.
    """

    ridges: tuple[float, ...] = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)
    mean: Tensor
    weights: Tensor
    centres: Tensor
    alpha: Tensor
    ridge: Tensor
    temperature: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("mean", "weights", "centres", "alpha", "ridge", "temperature"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        for name, buffer in self.named_buffers():  # their shapes depend on the training set
            setattr(self, name, buffer.new_empty(state_dict.get(prefix + name, buffer).shape))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    @property
    def fitted(self) -> bool:
        return self.alpha.numel() > 0

    def _fit_metric(self, features: Tensor, labels: Tensor, classes: int) -> None:
        z = features.double()
        self.mean, self.weights = z.mean(0), fisher_weights(z, labels, classes, power=2)

    def _embedded(self, features: Tensor) -> Tensor:
        return (features.double() - self.mean) * self.weights

    @torch.no_grad()
    def fit(self, features: Tensor, labels: Tensor, classes: int, class_weights: Tensor | None = None) -> None:
        """`features` is (images, views, features). An image's error counts by its class's weight."""
        importance = features.new_ones(len(labels)).double() if class_weights is None else class_weights[labels]
        roots = importance.sqrt()[:, None, None]
        views = features.shape[1]
        self._fit_metric(features.flatten(0, 1), labels.repeat_interleave(views), classes)
        z = torch.cat([self._embedded(chunk.flatten(0, 1)) for chunk in features.split(_CHUNK_IMAGES)])
        self.centres = z[torch.randperm(len(z), generator=generator("centres"))[:MAX_CENTRES]]
        targets = (nn.functional.one_hot(labels, classes) - 1 / classes).double()[:, None].expand(-1, views, -1)
        parts = z.split(_CHUNK_IMAGES * views), (roots * targets).split(_CHUNK_IMAGES), roots.split(_CHUNK_IMAGES)
        chunks = list(zip(*parts, strict=True))

        # With K = LLᵀ over the centres, this is ridge regression on the features k(z)·L⁻ᵀ.
        identity = torch.eye(len(self.centres), dtype=z.dtype, device=z.device)
        root = torch.linalg.cholesky(gaussian_kernel(self.centres, self.centres) + 1e-7 * identity)
        basis = torch.linalg.solve_triangular(root.T, identity, upper=True)
        gram, moments = torch.zeros_like(identity), z.new_zeros(len(identity), classes)
        for points, wanted, scale in chunks:
            mapped = (scale * (gaussian_kernel(points, self.centres) @ basis).unflatten(0, (-1, views))).flatten(0, 1)
            gram += mapped.T @ mapped
            moments += mapped.T @ wanted.flatten(0, 1)
        strengths, rotation = torch.linalg.eigh(gram)
        basis, moments = basis @ rotation, rotation.T @ moments

        residuals: list[list[Tensor]] = [[] for _ in self.ridges]
        for points, wanted, scale in chunks:
            mapped = scale * (gaussian_kernel(points, self.centres) @ basis).unflatten(0, (-1, views))
            for found, ridge in zip(residuals, self.ridges, strict=True):
                shrunk = mapped / (strengths + ridge)
                leverage = identity.new_ones(views).diag() - shrunk @ mapped.mT
                found.append(torch.linalg.solve(leverage, wanted - shrunk @ moments)[:, 0])
        left_out = torch.stack([torch.cat(found) for found in residuals])  # (ridges, images, classes)
        best = int(left_out.square().sum((1, 2)).argmin())
        self.ridge = z.new_tensor(self.ridges[best])
        self.alpha = basis @ (moments / (strengths + self.ridge)[:, None])
        scales = torch.linspace(2, 20, 19, dtype=z.dtype, device=z.device)
        estimates = targets[:, 0] - left_out[best] / roots[:, 0]
        losses = [nn.functional.cross_entropy(scale * estimates, labels, class_weights) for scale in scales]
        self.temperature = 1 / scales[torch.stack(losses).argmin()].clone()

    def regress(self, features: Tensor) -> Tensor:
        """Estimates of onehot − 1/C."""
        return gaussian_kernel(self._embedded(features), self.centres) @ self.alpha

    def forward(self, features: Tensor) -> Tensor:
        return (self.regress(features) / self.temperature).to(features.dtype)
