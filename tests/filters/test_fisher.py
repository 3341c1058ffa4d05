import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

from fracsrf_pl.filters import fisher

seeds = st.integers(0, 10_000)


def samples(seed, gap=1.0):
    torch.manual_seed(seed)
    labels = torch.arange(3).repeat_interleave(torch.tensor([20, 30, 50]))
    return torch.randn(100, 5).double() + gap * torch.randn(3, 5).double()[labels], labels


@given(seeds)
def test_discriminants_are_each_classs_best_generalised_eigenvectors_in_turn(seed):
    z, labels = samples(seed)
    moments = torch.stack([z[labels == c].T.cov() for c in range(3)])
    directions, ratios = fisher.discriminants(moments, 6, shrinkage=0.1)
    pooled = moments.mean(0).numpy()
    solved = [linalg.eigh(own.numpy() - pooled, pooled + 0.1 * np.eye(5)) for own in moments]
    solved.sort(key=lambda pair: -pair[0][-1])
    np.testing.assert_allclose(ratios, [values[-rank] for rank in (1, 2) for values, _ in solved], atol=1e-9)
    expected = np.stack([vectors[:, -rank] for rank in (1, 2) for _, vectors in solved], 1)
    np.testing.assert_allclose(directions, expected * np.sign((directions.numpy() * expected).sum(0)), atol=1e-6)


@given(seeds)
def test_scatters_add_up_to_the_covariance_with_unequal_classes(seed):
    z, labels = samples(seed)
    np.testing.assert_allclose(sum(fisher.scatters(z, labels)), np.cov(z.T, bias=True), atol=1e-12)


@given(seeds)
def test_the_ratio_is_that_of_the_whitened_discriminant_subspace(seed):
    z, labels = samples(seed)
    within, between = (s.numpy() for s in fisher.scatters(z, labels))
    v = linalg.eigh(between, within + between)[1][:, -2:]
    expected = np.trace(v.T @ within @ v) / np.trace(v.T @ between @ v)
    assert fisher.fisher_ratio(z, labels).item() == pytest.approx(expected, rel=5e-3)


@given(seeds)
def test_corrected_gradients_match_autograd_and_the_printed_ones_do_not(seed):
    within, between = fisher.scatters(*samples(seed))
    a = torch.randn(3, 5, dtype=torch.float64, requires_grad=True)
    true = torch.autograd.grad(fisher.trace_ratio(a, within, between), a)[0]
    torch.testing.assert_close(fisher.trace_ratio_gradient(a, within, between), true)
    penalty = torch.autograd.grad(fisher.orthogonality_penalty(a), a)[0]
    torch.testing.assert_close(fisher.orthogonality_gradient(a), penalty)
    top, bottom = (a @ within @ a.T).trace(), (a @ between @ a.T).trace()
    printed = 2 * (between @ a.T * top - within @ a.T * bottom).T
    torch.testing.assert_close(printed / bottom**2, -true)  # Eq. 22 has the wrong sign
    assert not torch.allclose(printed / bottom, true)  # and Eq. 25 also lacks the square


def test_constant_descriptors_add_no_separability_and_informative_ones_do():
    z, labels = samples(0)
    held_out = torch.arange(100) % 4 == 0
    before = fisher.separability(z, labels, held_out)
    torch.testing.assert_close(fisher.separability(torch.cat([z, torch.ones(100, 3)], 1), labels, held_out), before)
    assert fisher.separability(torch.cat([z, samples(1, gap=3)[0]], 1), labels, held_out) > 1.5 * before


def test_starting_profiles_are_blind_to_constants_and_ramps():
    b, t = fisher.texture_profiles(7), torch.arange(-3.0, 4)
    torch.testing.assert_close(b[1:].sum(1), torch.zeros(3))
    torch.testing.assert_close(b[2:] @ t, torch.zeros(2))
    torch.testing.assert_close(b.norm(dim=1), torch.ones(4))
