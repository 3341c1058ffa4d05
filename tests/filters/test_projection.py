import torch
from hypothesis import given
from hypothesis import strategies as st

from fracsrf_pl.filters.projection import best_mix, fit_to_inputs

TAPS = 9


@given(seed=st.integers(0, 999), groups=st.integers(1, 2), channels=st.integers(1, 4), count=st.integers(1, 4))
def test_each_channel_gets_the_best_code_given_those_before_it(seed, groups, channels, count):
    torch.manual_seed(seed)
    width = channels * TAPS
    weight, atoms = torch.randn(groups, 3, width).double(), torch.randn(count, TAPS).double()
    root = torch.randn(groups, width, width).double().triu(1) / 4 + torch.eye(width)
    codes = fit_to_inputs(weight, atoms, root, best_mix)
    for channel in range(channels):
        left = weight.clone()
        left[..., : channel * TAPS] -= (codes[:, :, :channel] @ atoms).flatten(2)
        own, later = root[:, channel * TAPS : (channel + 1) * TAPS], root[:, (channel + 1) * TAPS :]
        best = left @ root @ torch.linalg.pinv(torch.cat([atoms @ own, later], 1))  # later channels are still free
        torch.testing.assert_close(codes[:, :, channel], best[..., :count])
