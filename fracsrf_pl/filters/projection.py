"""Least-squares fits of structured filters to existing kernels."""

from collections.abc import Callable

import torch
from torch import Tensor

from fracsrf_pl.filters.gaussian import fractional_derivative

ORDER_STEP = 0.2
_NEIGHBOUR_CORRELATION = 0.6

# Given kernels (..., count, taps) and atoms (..., atoms, taps): each kernel's code, and the kernels that they make.
Fit = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def resized(kernels: Tensor, size: int) -> Tensor:
    """Kernels cropped, or extended with zeros, about their centres."""
    return torch.nn.functional.pad(kernels, [(size - kernels.shape[-1]) // 2] * 4)


def folded(kernels: Tensor, size: int) -> Tensor:
    """Kernels of this size that act alike on smooth images: outer taps are added, faded, to the nearest inner one."""
    taps = torch.arange(kernels.shape[-1], device=kernels.device) - kernels.shape[-1] // 2
    inner = taps.clamp(-(size // 2), size // 2)
    fold = (
        torch.nn.functional.one_hot(inner + size // 2, size) * _NEIGHBOUR_CORRELATION ** (taps - inner).abs()[:, None]
    )
    return fold.T @ kernels @ fold


def order_grid(basis: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The (y, x) orders worth trying for kernels of this size, as (atoms, 2), and their (atoms, k, k) filters."""
    grid = torch.arange(0, min(size + 1, len(basis) - 2) + ORDER_STEP / 2, ORDER_STEP, device=basis.device)
    profiles = fractional_derivative(basis, grid).T
    # Between two orders that alias to opposite signs g all but cancels, and α would have to be huge.
    usable = profiles.norm(dim=1) > 0.3 * profiles[0].norm()
    grid, profiles = grid[usable], profiles[usable]
    return torch.cartesian_prod(grid, grid), (profiles[:, None, :, None] * profiles[None, :, None, :]).flatten(0, 1)


def nearest_atom(kernels: Tensor, atoms: Tensor) -> tuple[Tensor, Tensor]:
    """FracSRF's fit: one atom for each kernel. The code is α, in closed form, and the atom's number."""
    units = torch.nn.functional.normalize(atoms, dim=-1)
    best = torch.cat([(part @ units.mT).abs_().argmax(-1) for part in kernels.split(4096, -2)], -1)[..., None]
    chosen = atoms.take_along_dim(best, -2)
    alpha = (kernels * chosen).sum(-1, keepdim=True) / chosen.square().sum(-1, keepdim=True).clamp_min(1e-30)
    return torch.cat([alpha, best], -1), alpha * chosen


def best_mix(kernels: Tensor, atoms: Tensor) -> tuple[Tensor, Tensor]:
    """SRF's fit: a weighted sum of all the atoms. The code is α."""
    alpha = kernels @ torch.linalg.pinv(atoms, rtol=1e-4)
    return alpha, alpha @ atoms


def fit_to_inputs(weight: Tensor, atoms: Tensor, root: Tensor, fit: Fit) -> Tensor:
    """Codes that minimise the error in a layer's outputs, rather than in its weights.

    `weight` is (groups, out, in · taps), and `root` is upper triangular, with root · rootᵀ the covariance of the
    input patches. Input channels are fitted in turn, and those still to come make up for each one's error, as in
    optimal brain surgeon. The result is (groups, out, in, code).
    """
    carried, taps, codes = torch.zeros_like(weight), atoms.shape[-1], []
    for start in range(0, weight.shape[-1], taps):
        own, later = slice(start, start + taps), slice(start + taps, None)
        whiten = root[:, own, own]
        code, made = fit(weight[..., own] @ whiten + carried[..., own], atoms @ whiten)
        carried[..., later].baddbmm_(weight[..., own] - made @ torch.linalg.inv(whiten), root[:, own, later])
        codes.append(code)
    return torch.stack(codes, 2)


def energy_kept(kernels: Tensor, fitted: Tensor) -> float:
    """1 − ‖fitted − kernels‖² / ‖kernels‖², for kernels of any two odd sizes."""
    size = max(kernels.shape[-1], fitted.shape[-1])
    error = (resized(fitted, size) - resized(kernels, size)).square().sum()
    return float(1 - error / kernels.square().sum().clamp_min(1e-30))
