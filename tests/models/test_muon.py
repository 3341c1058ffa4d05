import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fracsrf_pl.models.muon import Muon, orthogonalized


@given(st.integers(0, 99), st.integers(1, 24), st.integers(1, 24), st.floats(-6, 3))
def test_singular_values_move_near_one_and_their_directions_stay(seed, rows, columns, exponent):
    torch.manual_seed(seed)
    left, _, right = torch.linalg.svd(torch.randn(2, rows, columns), full_matrices=False)
    matrices = left * (10**exponent * (0.02 + torch.rand(2, 1, min(rows, columns)))) @ right
    core = left.mT @ orthogonalized(matrices) @ right.mT
    values = core.diagonal(dim1=1, dim2=2)
    assert 0.68 < values.min() <= values.max() < 1.21
    torch.testing.assert_close(core, torch.diag_embed(values), atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    "shape", [(32, 16), (16, 20, 1, 1), (24, 16, 3, 3), (16, 16, 6), (32, 3, 5, 5), (10, 32), (32,)]
)
def test_wide_weights_follow_torchs_muon_and_narrow_ones_its_adamw(shape):
    start, rates = torch.randn(2, *shape), {"lr": 0.1, "weight_decay": 0.2}
    ours = [nn.Parameter(each.clone()) for each in start]
    if len(shape) > 1 and min(shape[:2]) >= 16:
        theirs = [nn.Parameter(each.flatten(1).clone()) for each in start]
        reference = torch.optim.Muon(theirs, adjust_lr_fn="match_rms_adamw", **rates)
    else:
        theirs = [nn.Parameter(each.clone()) for each in start]
        reference = torch.optim.AdamW(theirs, **rates)
    optimizer = Muon(ours, fused=True, **rates)
    for _ in range(4):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = torch.randn(shape)
            other.grad = mine.grad.clone().view_as(other)
        optimizer.step(), reference.step()
    moved, wanted = (torch.stack(weights).view_as(start) - start * 0.98**4 for weights in (ours, theirs))
    assert (moved - wanted).norm() < 0.04 * wanted.norm()  # torch's works in bfloat16
