import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from fracsrf_pl.filters.entropy import alpha_entropy
from fracsrf_pl.filters.fractional import caputo_fabrizio, interpolated
from fracsrf_pl.filters.gaussian import fractional_derivative, gaussian_basis, order_pairs, radius_of


def double(value):
    return torch.tensor(value, dtype=torch.float64)


def scipy_derivative(order, u):
    return (-1) ** order * special.eval_hermitenorm(order, u) * np.exp(-(u**2) / 2)


def profile(order, sigma):
    basis = gaussian_basis(double(sigma), math.ceil(2 * sigma), 18)
    return fractional_derivative(basis, double([order]))[:, 0].numpy()


@given(st.floats(0.55, 8), st.floats(0, 16) | st.integers(0, 16).map(float))
def test_fractional_orders_interpolate_scipys_hermite_functions(sigma, order):
    u = np.arange(-math.ceil(2 * sigma), math.ceil(2 * sigma) + 1) / sigma
    low, high = (b / np.linalg.norm(b) for b in (scipy_derivative(int(order) + i, u) for i in (0, 1)))
    np.testing.assert_allclose(profile(order, sigma), low + order % 1 * (high - low), atol=1e-9)


def test_known_values():
    np.testing.assert_allclose(profile(1.5, 1), [0.32013, 0.32286, -0.43361, -0.32286, 0.03197], atol=1e-5)
    np.testing.assert_allclose(profile(2.25, 0.7), [0.15879, 0.08792, -0.65510, 0.40362, -0.00037], atol=1e-5)


def test_scale_normalization_divides_by_the_gaussians_sum():
    u = np.arange(-3, 4) / 1.3
    expected = [scipy_derivative(n, u) / scipy_derivative(0, u).sum() for n in range(7)]
    np.testing.assert_allclose(gaussian_basis(double(1.3), 3, 7, "scale"), expected, atol=1e-10)


@pytest.mark.parametrize("radius", range(1, 17))
def test_rounding_adds_no_tap(radius):
    assert radius_of(torch.tensor(radius / 2).log2().item()) == radius
    assert radius_of(math.log2(radius / 2 - 0.001)) == radius


def test_a_derivative_that_vanishes_on_three_taps_stays_finite():
    sigma = torch.tensor(1 / special.roots_hermitenorm(5)[0][-1], dtype=torch.float64, requires_grad=True)
    basis = gaussian_basis(sigma, 1, 18)
    assert basis[5].abs().max() < 1e-3
    assert torch.autograd.grad(basis[:, 0].sum(), sigma)[0].isfinite()


def test_an_order_at_or_past_a_bound_is_only_pulled_inward():
    basis = torch.arange(18.0)[:, None]  # g(ν) = ν
    orders = torch.tensor([-1.0, 0, 16, 20], requires_grad=True)
    values = fractional_derivative(basis, orders)
    assert values.tolist() == [[0, 0, 16, 16]]
    assert torch.autograd.grad(values.sum(), orders, retain_graph=True)[0].tolist() == [0, 1, 1, 1]
    assert torch.autograd.grad(-values.sum(), orders)[0].tolist() == [-1, -1, -1, 0]


def test_srf_terms_go_by_total_order_then_y_order():
    assert order_pairs(2) == [(0, 0), (0, 1), (1, 0), (0, 2), (1, 1), (2, 0)]


@given(st.lists(st.floats(0.01, 5) | st.floats(-5, -0.01) | st.just(0.0), min_size=1, max_size=10))
def test_alpha_entropy_matches_scipy(values):
    alpha = double([1.0, *values]).requires_grad_()
    assert alpha_entropy(alpha).item() == pytest.approx(stats.entropy(np.abs([1, *values])), abs=1e-9)
    assert torch.autograd.grad(alpha_entropy(alpha), alpha)[0].isfinite().all()


@given(st.floats(-4, 4), st.integers(0, 6), st.floats(0, 0.99))
def test_caputo_fabrizio_matches_quadrature(x, n, a):
    def integrand(t):
        return math.exp(-a * (x - t) / (1 - a)) * scipy_derivative(n + 1, t) / math.sqrt(2 * math.pi) / (1 - a)

    expected = integrate.quad(integrand, -14, x, points=[x - 0.1, x - 1])[0]
    assert caputo_fabrizio(double([x]), double(n + a)).item() == pytest.approx(expected, abs=1e-6)


def test_caputo_fabrizio_known_values_and_integer_orders():
    found = [caputo_fabrizio(double([0.5]), double(order)).item() for order in (0.5, 1.3, 3.9)]
    assert found == pytest.approx([0.087056, -0.344341, 0.842907], abs=1e-6)
    x = torch.linspace(-4, 4, 9, dtype=torch.float64)
    torch.testing.assert_close(caputo_fabrizio(x, double(3.0)), interpolated(x, double(3.0)))
