"""Least-squares fits of structured filters to existing kernels, given as (kernels, k, k)."""

import torch
from torch import Tensor

from fracsrf_pl.filters.gaussian import fractional_derivative, srf_basis

ORDER_STEP = 0.25


def _resized(kernels: Tensor, size: int) -> Tensor:
    """Kernels cropped, or extended with zeros, about their centres."""
    return torch.nn.functional.pad(kernels, [(size - kernels.shape[-1]) // 2] * 4)


def project_fracsrf(kernels: Tensor, basis: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """α, ν_y and ν_x of each kernel: a grid over both orders, with α in closed form."""
    highest = min(kernels.shape[-1] + 1, len(basis) - 2)
    grid = torch.arange(0, highest + ORDER_STEP / 2, ORDER_STEP, device=basis.device)
    profiles = fractional_derivative(basis, grid).T  # (grid, taps)
    atoms = (profiles[:, None, :, None] * profiles[None, :, None, :]).flatten(0, 1)  # (grid², taps, taps)
    norms = atoms.flatten(1).norm(dim=1)
    # Between two orders that alias to opposite signs g all but cancels, and α would have to be huge.
    usable = norms > 0.1 * norms[0]
    units = _resized(atoms, kernels.shape[-1]).flatten(1) * (usable / norms.clamp_min(1e-12))[:, None]
    flat = kernels.flatten(1)
    best = torch.cat([(part @ units.T).abs_().argmax(1) for part in flat.split(4096)])
    alpha = (flat * units[best]).sum(1) / norms[best]
    return alpha, grid[best // len(grid)], grid[best % len(grid)]


def project_srf(kernels: Tensor, basis: Tensor) -> Tensor:
    """α of each kernel, as (kernels, pairs)."""
    atoms = srf_basis(basis).flatten(0, 1)  # (taps², pairs)
    return _resized(kernels, basis.shape[1]).flatten(1) @ torch.linalg.pinv(atoms, rtol=1e-4).T


def energy_kept(kernels: Tensor, fitted: Tensor) -> float:
    """1 − ‖fitted − kernels‖² / ‖kernels‖², for kernels of any two odd sizes."""
    size = max(kernels.shape[-1], fitted.shape[-1])
    error = (_resized(fitted, size) - _resized(kernels, size)).square().sum()
    return float(1 - error / kernels.square().sum().clamp_min(1e-30))
