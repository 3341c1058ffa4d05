"""Two fractional derivatives of the unit Gaussian on a continuous axis, for the one-dimensional studies."""

import math
from functools import cache

import torch
from torch import Tensor

from fracsrf_pl.filters.gaussian import MAX_ORDER, fractional_derivative, hermite_functions

_NODES = 160
_REACH = 12  # no derivative up to MAX_ORDER is visible further out than this


def gaussian_derivatives(x: Tensor, count: int) -> Tensor:
    """The first `count` derivatives of the standard normal density, as (count, *x.shape)."""
    return hermite_functions(x.flatten(), count).unflatten(1, x.shape) / math.sqrt(2 * math.pi)


def interpolated(x: Tensor, order: Tensor) -> Tensor:
    """The form that the layers use: a straight line between the two nearest integer orders."""
    return fractional_derivative(gaussian_derivatives(x, MAX_ORDER + 2), order[None])[:, 0]


@cache
def _gauss_legendre() -> tuple[Tensor, Tensor]:
    """Quadrature nodes and weights on [0, 1], by Golub and Welsch."""
    k = torch.arange(1, _NODES, dtype=torch.float64)
    nodes, vectors = torch.linalg.eigh((k / (4 * k**2 - 1).sqrt()).diag(-1))
    return (nodes + 1) / 2, vectors[0] ** 2


def caputo_fabrizio(x: Tensor, order: Tensor) -> Tensor:
    """Order n + a is 1/(1 − a) ∫ exp(−a(x − τ)/(1 − a)) f⁽ⁿ⁺¹⁾(τ) dτ, from −∞ to x."""
    n = int(order.detach())
    a = order - n
    rate = a / (1 - a)
    # The integrand has died out once either of its factors has.
    span = (x + _REACH).clamp(0, 40 / max(float(rate.detach()), 1e-12))[:, None]
    nodes, weights = (values.to(x) for values in _gauss_legendre())
    lag = span * nodes
    return (span * weights * torch.exp(-rate * lag) * gaussian_derivatives(x[:, None] - lag, n + 2)[-1]).sum(1) / (
        1 - a
    )
