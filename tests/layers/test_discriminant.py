import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from fracsrf_pl.layers.discriminant import FisherProjection, SeparableDerivatives


@given(st.sampled_from([1, 3, 9]), st.integers(1, 2), st.integers(0, 10_000))
def test_projected_derivatives_equal_one_convolution_with_their_kernels(channels, stride, seed):
    torch.manual_seed(seed)
    derivatives, x = SeparableDerivatives(channels, 2, 5, stride), torch.randn(2, channels, 9, 12)
    projection = torch.randn(derivatives.width, 4)
    expected = F.conv2d(F.pad(x, (2,) * 4, "replicate"), derivatives.kernels(projection), stride=stride)
    torch.testing.assert_close(derivatives(x.movedim(1, 3)) @ projection, expected.movedim(1, 3), atol=1e-4, rtol=0)


def test_derivatives_are_of_their_stated_orders():
    y, x = torch.meshgrid(torch.arange(-5.0, 6), torch.arange(-5.0, 6), indexing="ij")
    found = SeparableDerivatives(1, 2, 7)((3 + 2 * x + y * y)[None, :, :, None])[0, 5, 5].abs()
    sigma = 0.8
    assert found.tolist() == pytest.approx([3 + sigma**2, 2 * sigma, 0, 0, 0, 2 * sigma**2], abs=0.02)


@pytest.mark.parametrize("learn", [True, False])
def test_codes_are_standardised_and_learned_ones_find_where_a_class_has_more_energy(learn):
    hidden = torch.randn(2, 20_000, 6)
    hidden[0, :, 0] *= 3
    hidden[1, :, 1] *= 2
    responses = 5 + hidden @ torch.linalg.qr(torch.randn(6, 6)).Q * torch.arange(1, 7)
    layer, rows = FisherProjection(6, 2, shrinkage=1e-4), F.pad(responses, (0, 1), value=1).double()
    layer.solve(rows.mT @ rows / 20_000, learn)
    codes = layer(responses).detach().flatten(0, 1)
    assert codes.mean(0).tolist() == pytest.approx([0, 0], abs=1e-3)
    assert codes.std(0).tolist() == pytest.approx([1, 1], abs=0.01)
    likeness = torch.cosine_similarity(codes, hidden.flatten(0, 1)[:, :2], 0).abs()
    assert (likeness.min() > 0.99) == learn
    assert layer.ratios.tolist() == pytest.approx([learn * (9 / 5 - 1), learn * (4 / 2.5 - 1)], abs=0.02)
