"""Fisher criteria, for descriptors of shape (..., samples, features) and one label for each sample."""

import torch
from torch import Tensor

from fracsrf_pl.filters.gaussian import gaussian_basis


def blind_profiles(b: Tensor) -> Tensor:
    """Gaussian derivatives 0 to 3, as (4, taps), with b₂ made blind to constants and b₃ to ramps."""
    ramp = torch.arange(b.shape[1]) - b.shape[1] // 2.0
    return torch.stack([b[0], b[1], b[2] - b[0] * b[2].sum() / b[0].sum(), b[3] - b[1] * (b[3] @ ramp) / (b[1] @ ramp)])


def texture_profiles(taps: int) -> Tensor:
    """Those at σ = taps / 5, each of unit norm."""
    return torch.nn.functional.normalize(blind_profiles(gaussian_basis(torch.tensor(taps / 5), taps // 2, 4)))


def class_means(z: Tensor, labels: Tensor, classes: int) -> Tensor:
    members = torch.nn.functional.one_hot(labels, classes).T.to(z.dtype)
    return members / members.sum(1, keepdim=True).clamp_min(1) @ z


def scatters(z: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Sw = mean (z − μ_y)(z − μ_y)ᵀ and Sb = mean (μ_y − μ)(μ_y − μ)ᵀ, which add up to the total scatter."""
    means = class_means(z, labels, int(labels.max()) + 1)[..., labels, :]
    within, between = z - means, means - z.mean(-2, keepdim=True)
    return within.mT @ within / len(labels), between.mT @ between / len(labels)


def _eye(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def _trace(matrix: Tensor) -> Tensor:
    return matrix.diagonal(dim1=-2, dim2=-1).sum(-1)


def fisher_ratio(z: Tensor, labels: Tensor) -> Tensor:
    """F = (min(p, C − 1) − b) / b with b = tr((Sw + Sb + εI)⁻¹ Sb): tr(Sw) / tr(Sb) in the whitened subspace."""
    within, between = scatters(z, labels)
    explained = _trace(torch.linalg.solve(within + between + 1e-4 * _eye(within), between))
    rank = min(z.shape[-1], len(labels.unique()) - 1)
    return (rank - explained).clamp_min(1e-6) / explained.clamp_min(1e-6)


def separability(z: Tensor, labels: Tensor, held_out: Tensor) -> Tensor:
    """J = tr(VᵀSbV) / mean over held-out samples of ‖Vᵀ(z − μ_y)‖².

    The class means, Sb and the top C − 1 discriminant directions V come from the other samples.
    """
    fitting, known = z[..., ~held_out, :].double(), labels[~held_out]
    within, between = scatters(fitting, known)
    whiten = torch.linalg.inv(torch.linalg.cholesky(within + 1e-3 * _eye(within)))
    strengths, rotation = torch.linalg.eigh(whiten @ between @ whiten.mT)
    rank = min(z.shape[-1], len(known.unique()) - 1)
    residuals = z[..., held_out, :] - class_means(fitting, known, int(labels.max()) + 1)[..., labels[held_out], :]
    spread = (residuals @ whiten.mT @ rotation[..., -rank:]).square().sum(-1).mean(-1)
    return strengths[..., -rank:].sum(-1).clamp_min(0) / (spread + 1e-6)


def discriminants(moments: Tensor, count: int, shrinkage: float) -> tuple[Tensor, Tensor]:
    """The directions a with the largest aᵀ(Sₖ − S)a / aᵀ(S + εI)a, as (features, count), and those ratios.

    `moments` holds each class's Sₖ, and S is their mean. Every class gives its best direction, then its next, and so
    on. Those of one class are orthogonal under S + εI.
    """
    pooled = moments.mean(0)
    whiten = torch.linalg.inv(torch.linalg.cholesky(pooled + shrinkage * _eye(pooled)))
    ratios, rotations = torch.linalg.eigh(whiten @ (moments - pooled) @ whiten.mT)
    classes = ratios[:, -1].argsort(descending=True, stable=True)
    numbers = torch.arange(count, device=moments.device)
    own, rank = classes[numbers % len(classes)], -1 - numbers // len(classes) % len(pooled)
    directions = whiten.mT @ rotations[own, :, rank].T
    signs = directions.gather(0, directions.abs().argmax(0, keepdim=True)).sign()  # which eigh leaves to chance
    return directions * signs, ratios[own, rank]


def orthogonality_penalty(a: Tensor) -> Tensor:
    """‖I − AAᵀ‖²_F (Eq. 19, squared)."""
    return (_eye(a.mT) - a @ a.mT).square().sum((-2, -1))


def orthogonality_gradient(a: Tensor) -> Tensor:
    """The gradient of `orthogonality_penalty`, −4(I − AAᵀ)A: Eq. 24 corrected, and Eq. 26 with A = Bᵀ."""
    return -4 * (_eye(a.mT) - a @ a.mT) @ a


def trace_ratio(a: Tensor, within: Tensor, between: Tensor) -> Tensor:
    """The paper's own criterion, tr(A Sw Aᵀ) / tr(A Sb Aᵀ) (Eq. 18)."""
    return _trace(a @ within @ a.mT) / _trace(a @ between @ a.mT)


def trace_ratio_gradient(a: Tensor, within: Tensor, between: Tensor) -> Tensor:
    """The gradient of `trace_ratio`: Eq. 22 corrected, and Eq. 25 with A = Bᵀ."""
    top, bottom = (_trace(a @ scatter @ a.mT)[..., None, None] for scatter in (within, between))
    return (a @ (within + within.mT) * bottom - a @ (between + between.mT) * top) / bottom**2
