"""Sampled Gaussian derivatives of integer and fractional order."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

MAX_ORDER = 16
MIN_SIGMA, MAX_SIGMA = 0.25, 8.0
LOG2_SIGMA_BOUNDS = (math.log2(MIN_SIGMA), math.log2(MAX_SIGMA))

Normalization = Literal["l2", "scale"]


def radius_of(log2_sigma: float) -> int:
    """r = ceil(2σ). The slack keeps rounding in 2^s from adding a tap; a NaN gets the smallest radius."""
    low, high = LOG2_SIGMA_BOUNDS
    return math.ceil(2 * 2 ** min(max(low, log2_sigma), high) - 1e-5)


class _HermiteFunctions(torch.autograd.Function):
    """Each row is the derivative of the row above, so the gradient needs only one more row."""

    @staticmethod
    def forward(u: Tensor, count: int) -> Tensor:
        orders = torch.arange(count, dtype=u.dtype, device=u.device)[:, None]
        return torch.special.hermite_polynomial_he(-u, orders) * torch.exp(-0.5 * u * u)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, int], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return (grad * hermite_functions(ctx.saved_tensors[0], len(grad) + 1)[1:]).sum(0), None


def hermite_functions(u: Tensor, count: int) -> Tensor:
    """The first `count` derivatives of exp(−u²/2), which are (−1)ⁿ Heₙ(u)·exp(−u²/2), as (count, len(u))."""
    return _HermiteFunctions.apply(u, count)


def gaussian_basis(sigma: Tensor, radius: int, count: int, normalization: Normalization = "l2") -> Tensor:
    """bₙ(x) for n < count and x = −r … r, as (count, 2r + 1).

    "l2" gives each bₙ unit norm over the taps. "scale" gives σⁿ·Gⁿ, where G sums to one.
    """
    taps = torch.arange(-radius, radius + 1, dtype=sigma.dtype, device=sigma.device)
    basis = hermite_functions(taps / sigma, count)
    if normalization == "scale":
        return basis / basis[0].sum()
    # At three taps an odd derivative can vanish on all of them.
    return torch.nn.functional.normalize(basis, dim=1, eps=1e-6)


def _inward(grad: Tensor, overshoot: Tensor) -> Tensor:
    """Drop the gradients that would carry a value further past its bound."""
    return grad * (grad * overshoot >= 0)


class _Bounded(torch.autograd.Function):
    @staticmethod
    def forward(value: Tensor, low: float, high: float) -> Tensor:
        return value.clamp(low, high)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, float, float], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0] - output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _inward(grad, ctx.saved_tensors[0]), None, None


def bounded(value: Tensor, low: float, high: float) -> Tensor:
    """A clamp whose gradient still leads a stray value back inside."""
    return _Bounded.apply(value, low, high)


def _interpolation_weights(orders: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The (count, len(orders)) matrix that holds 1 − t and t, with floor(ν) and the clipped ν."""
    clipped = orders.clamp(0, count - 2)
    floor = clipped.long().clamp_(0, count - 2)[None]  # clamped again for NaN, which must not become an index
    t = clipped - floor
    weights = orders.new_zeros(count, len(orders)).scatter_(0, floor, 1 - t).scatter_(0, floor + 1, t)
    return weights, floor, clipped


class _Interpolate(torch.autograd.Function):
    """Products with a two-hot matrix: unlike indexing, their gradient needs no slow or unordered scatter."""

    @staticmethod
    def forward(basis: Tensor, orders: Tensor) -> Tensor:
        return basis.T @ _interpolation_weights(orders, len(basis))[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor]:
        basis, orders = ctx.saved_tensors
        with torch.autocast(grad.device.type, enabled=False):
            weights, floor, clipped = _interpolation_weights(orders, len(basis))
            slopes = (basis.diff(dim=0) @ grad).gather(0, floor)[0]
            return weights @ grad.T if ctx.needs_input_grad[0] else None, _inward(slopes, orders - clipped)


def fractional_derivative(basis: Tensor, orders: Tensor) -> Tensor:
    """g(ν) = (1 − t)·bₙ + t·bₙ₊₁ with n = floor(ν) and t = ν − n, as (taps, *orders.shape).

    Orders are read as clipped to [0, len(basis) − 2].
    """
    return _Interpolate.apply(basis, orders.flatten()).unflatten(1, orders.shape)


def order_pairs(order: int) -> list[tuple[int, int]]:
    """The (y, x) orders of SRF's basis: by total order, then by y-order."""
    return [(y, total - y) for total in range(order + 1) for y in range(total + 1)]


def srf_basis(basis: Tensor) -> Tensor:
    """bₘ[y]·bₙ[x] for m + n < len(basis), as (y, x, pairs)."""
    y, x = (list(orders) for orders in zip(*order_pairs(len(basis) - 1), strict=True))
    return basis[y].T[:, None] * basis[x].T
