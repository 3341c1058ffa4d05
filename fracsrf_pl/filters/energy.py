"""Gaussian derivatives that can be steered to any angle, and the statistics of the maps that they give."""

import math

import torch
from torch import Tensor

from fracsrf_pl.filters.fisher import blind_profiles
from fracsrf_pl.filters.gaussian import gaussian_basis

_SIGMA = 0.8


def derivative_orders(highest: int) -> list[tuple[int, int]]:
    """Each (y, x) order whose sum is at most `highest`, the lowest sums first."""
    return [(y, total - y) for total in range(highest + 1) for y in range(total + 1)]


def derivative_profiles(taps: int) -> Tensor:
    """σⁿ·Gⁿ for n = 0 … 3, as (4, taps)."""
    return blind_profiles(gaussian_basis(torch.tensor(_SIGMA), taps // 2, 4, "scale"))


def steering(order: int, angles: int, highest: int) -> Tensor:
    """∂ⁿ along θ = Σₖ C(n, k)·sinᵏθ·cosⁿ⁻ᵏθ·∂yᵏ∂xⁿ⁻ᵏ, as (`derivative_orders(highest)`, angles) over half a turn."""
    theta = torch.arange(angles) * math.pi / angles
    terms = [
        (y + x == order) * math.comb(y + x, y) * theta.sin() ** y * theta.cos() ** x
        for y, x in derivative_orders(highest)
    ]
    return torch.stack(terms)


def soft_logarithm(matrices: Tensor, octaves: int) -> Tensor:
    """Σₖ 1 − (1 − λ)^(2ᵏ) for k ≤ octaves, of each eigenvalue λ of S / tr S: log₂ λ + a constant, above 2^−octaves.

    It needs only products, so unlike an eigendecomposition it can be exported.
    """
    identity = torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)
    total = term = matrices / ((matrices * identity).sum((-2, -1), keepdim=True) + 1e-6)
    for _ in range(octaves):
        term = 2 * term - term @ term
        total = total + term
    return total


def log_covariance(maps: Tensor, octaves: int = 14) -> Tensor:
    """The upper triangle of the logarithm of the maps' covariance over all places, from (batch, y, x, maps)."""
    centred = (maps - maps.mean((1, 2), keepdim=True)).flatten(1, 2)
    logarithm = soft_logarithm(centred.mT @ centred / centred.shape[1], octaves)
    rows, columns = torch.triu_indices(maps.shape[3], maps.shape[3], device=maps.device)
    return logarithm[:, rows, columns]


def regional_means(maps: Tensor, regions: int = 3) -> Tensor:
    """Means under regions × regions Gaussian windows, from (batch, y, x, maps)."""

    def windows(side: int) -> Tensor:
        places, centres = (torch.arange(n, dtype=maps.dtype, device=maps.device).add(0.5) / n for n in (side, regions))
        return (-0.5 * ((places - centres[:, None]) * regions / 0.35).square()).softmax(1)

    return (windows(maps.shape[1]) @ (windows(maps.shape[2]) @ maps).flatten(2)).flatten(1)
