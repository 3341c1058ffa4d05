import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

from fracsrf_pl.filters import energy

seeds = st.integers(0, 10_000)


@given(seeds, st.integers(1, 3))
def test_steering_gives_a_plane_waves_derivative_along_each_angle(seed, order):
    """Of exp(ay + bx), ∂yʲ∂xᵏ is aʲbᵏ, and ∂ⁿ along θ is (a sin θ + b cos θ)ⁿ."""
    a, b = np.random.default_rng(seed).uniform(-1, 1, 2)
    derivatives, theta = np.array([a**y * b**x for y, x in energy.derivative_orders(3)]), np.arange(5) * np.pi / 5
    steered = derivatives @ energy.steering(order, 5, 3).numpy()
    np.testing.assert_allclose(steered, (a * np.sin(theta) + b * np.cos(theta)) ** order, atol=1e-5)


@given(seeds)
def test_log_covariance_is_the_matrix_logarithm_but_for_a_constant(seed):
    random = np.random.default_rng(seed)
    maps = random.normal(size=(9, 11, 12)) * random.uniform(0.4, 1, 12) @ linalg.orth(random.normal(size=(12, 12)))
    (values, vectors), upper = linalg.eigh(np.cov(maps.reshape(-1, 12).T)), np.triu_indices(12)
    # Σₖ 1 − exp(−2ᵏλ) tends to log₂ λ + octaves + ½ + γ / ln 2.
    exact = vectors * np.log2(values / values.sum()) @ vectors.T + (14.5 + np.euler_gamma / np.log(2)) * np.eye(12)
    np.testing.assert_allclose(energy.log_covariance(torch.tensor(5 + maps)[None], 14)[0], exact[upper], atol=0.08)


def test_constant_maps_have_a_finite_logarithm():
    assert not energy.log_covariance(torch.ones(1, 4, 4, 3)).any()


@given(st.integers(9, 40), st.integers(9, 40))
def test_regional_means_keep_a_constant_and_find_a_corner(height, width):
    maps = torch.zeros(1, height, width, 2)
    maps[..., 0], maps[:, : height // 3, -(width // 3) :, 1] = 7, 1
    means = energy.regional_means(maps).view(3, 3, 2)
    assert means[..., 0].numpy() == pytest.approx(7, rel=1e-5)
    assert means[..., 1].argmax() == 2
