from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fracsrf_pl.datamodules.augment import DRAWS, Augmentation, augment
from fracsrf_pl.datamodules.batches import EvaluationBatches, Split
from fracsrf_pl.datamodules.sinusoids import Sinusoids
from fracsrf_pl.errors import UserError

NOTHING = Augmentation(0, False, 0, 0, 0, 0)


class Numbered(Sinusoids):
    """As large as CIFAR-10, with each image's number in its pixels."""

    def _read(self, split):
        numbers = torch.arange(50_000, dtype=torch.int32)
        return Split(numbers.view(torch.uint8).view(-1, 1, 4, 1), numbers.long() % 5)


def numbers(split):
    return set(split.images.flatten().view(torch.int32).tolist())


def test_subsets_are_balanced_nested_seeded_and_apart_from_validation():
    larger = set(range(50_000))
    for fraction, count in [(1, 45_000), (0.4, 20_000), (0.1, 5000), (0.01, 500), (0.0004, 20)]:
        data = Numbered(fraction=fraction, seed=3)
        train = numbers(data.split("train"))
        assert data.split("train").labels.bincount().tolist() == [count // 5] * 5
        assert train < larger
        assert not train & numbers(data.split("val"))
        larger = train
    assert numbers(Numbered(per_class=4, seed=3).split("train")) == larger
    assert numbers(Numbered(per_class=4, seed=4).split("train")) != larger


def test_a_subset_that_does_not_fit_is_refused():
    with pytest.raises(UserError, match="val_fraction"):
        Numbered(per_class=9500).split("train")


def test_small_subsets_get_more_passes_an_epoch():
    assert [len(Numbered(fraction=f, val_fraction=0).train_dataloader()) for f in (1, 0.01, 0.0004)] == [391, 40, 10]


def stacked(batches):
    return torch.stack([images for images, _ in batches])


def test_batches_depend_only_on_their_position_and_not_on_the_world_size():
    data = Sinusoids(size=8, train_per_class=10, batch_size=6, zoom=0.2, color=0.2, cutout=0.3, rotate=10)
    whole = replace(data.train_dataloader(), position=lambda: (2, 0))
    assert torch.equal(stacked(replace(whole, position=lambda: (2, 5))), stacked(whole)[5:])
    assert not torch.equal(stacked(replace(whole, position=lambda: (1, 0))), stacked(whole))
    shares = [stacked(replace(whole, batch_size=2, world_size=3, rank=rank)) for rank in range(3)]
    torch.testing.assert_close(torch.cat(shares, 1), stacked(whole))


def test_each_image_is_mirrored_on_every_other_pass():
    data = Sinusoids(size=8, train_per_class=2, val_fraction=0, batch_size=10, repeats=2, translate=0)
    seen = (255 * stacked(data.train_dataloader())).round().byte().flatten(0, 2)
    images = data.split("train").images[..., 0]
    assert sorted(seen.tolist()) == sorted(torch.cat([images, images.flip(2)]).tolist())


@given(st.integers(1, 300), st.integers(1, 5))
def test_evaluation_sees_each_image_once(count, world_size):
    split = Split(torch.zeros(count, 64, 64, 1, dtype=torch.uint8), torch.arange(count))
    ranks = [list(EvaluationBatches(split, rank, world_size)) for rank in range(world_size)]
    assert len({len(batches) for batches in ranks}) == 1
    assert sorted(torch.cat([labels for batches in ranks for _, labels in batches]).tolist()) == list(range(count))


def test_translation_is_a_reflect_padded_crop():
    x, draws = torch.rand(1, 3, 8, 12), torch.tensor([[0.99, 0.0] + [0.5] * (DRAWS - 2)])
    shifted = augment(x, draws, torch.tensor([False]), NOTHING._replace(translate=0.25))
    assert shifted.is_contiguous(memory_format=torch.channels_last)
    np.testing.assert_allclose(shifted, np.pad(x, [(0, 0), (0, 0), (2, 0), (0, 3)], "reflect")[..., :8, 3:], atol=1e-5)


def test_rotation_and_cutout():
    x, draws, upright = torch.rand(1, 1, 8, 8), torch.full((1, DRAWS), 0.5), torch.tensor([False])
    cut = augment(x, draws, upright, NOTHING._replace(cutout=0.5))
    assert (cut != x).sum() == (cut[..., 2:6, 2:6] == x.mean()).sum() == 16
    draws[0, 3] = 1
    torch.testing.assert_close(augment(x, draws, upright, NOTHING._replace(rotate=90)), x.rot90(1, (2, 3)))
