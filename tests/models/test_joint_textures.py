from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fracsrf_pl.models import load_network
from fracsrf_pl.models.textures import symmetries, whitened_ridge
from fracsrf_pl.models.textures.kernel_ridge import KernelRidge
from tests.running import assert_same_weights, cli, into, last, results
from tests.samples import write_textures

FIT = "fit", "--config=textures", "--trainer.accelerator=cpu"


@given(st.integers(0, 10_000))
def test_left_out_errors_are_those_of_fitting_again_without_each_image(seed):
    torch.manual_seed(seed)
    features, labels = torch.randn(9, 2, 4).double(), torch.tensor([0] * 6 + [1] * 3)
    z = features / features.flatten(0, 1).std(0, correction=0) / 8**0.5
    targets, expected = torch.eye(2).double()[labels] - torch.tensor([2, 1]).double() / 3, torch.zeros(2).double()
    for i in range(9):
        rest = torch.arange(9) != i
        own, across = (torch.exp(-0.5 * torch.cdist(points, z[rest, 0]) ** 2) for points in (z[rest, 0], z[i]))
        estimates = across @ torch.linalg.solve(own + 0.1 * torch.eye(8), targets[rest])
        expected += (estimates - targets[i]).square().sum(1) / (labels == labels[i]).sum()
    torch.testing.assert_close(
        symmetries.left_out_errors(features, labels), expected / (2 / 9 + 8 / 9), atol=1e-5, rtol=0
    )


def test_leading_directions_are_the_largest_eigenvectors():
    rows = torch.randn(200, 30).double() * torch.tensor([9, 6, 4] + [1] * 27)
    variances, directions = whitened_ridge.leading_directions(rows, 8)
    values, vectors = torch.linalg.eigh(rows.T @ rows / 200)
    torch.testing.assert_close(variances[-3:], values[-3:], rtol=1e-4, atol=0)
    assert (directions[:, -3:] * vectors[:, -3:]).sum(0).abs().tolist() == pytest.approx([1] * 3, abs=1e-4)


def test_whitening_sees_past_a_shared_nuisance_and_only_telling_features_are_kept(monkeypatch):
    monkeypatch.setattr(whitened_ridge, "MAX_FEATURES", 100)
    labels, signs = torch.arange(1060) % 2, torch.arange(100) % 2 - 0.5
    telling = 0.3 * torch.randn(1060, 100) + torch.randn(1060, 8) @ torch.randn(8, 100) / 2 + labels[:, None] * signs
    features, errors = torch.cat([torch.ones(1060, 20), telling], 1), []
    for model in (KernelRidge(), whitened_ridge.WhitenedRidge([(10, 1.0), (110, 1.0)])):
        model.fit(features[:60, None], labels[:60], 2)
        errors.append((model.regress(features[60:])[:, 1] + 0.5 - labels[60:]).square().mean())
    assert sorted(model.kept.tolist()) == list(range(20, 120))
    assert errors[1] < 0.8 * errors[0]


@pytest.mark.parametrize(("angles", "count"), [((0.8, -0.8), 1), ((0, np.pi / 2), 2), (None, 8)])
def test_images_are_mirrored_and_turned_only_where_that_keeps_their_class(angles, count):
    random, (y, x) = np.random.default_rng(0), np.mgrid[:20, :20]
    for label in range(2):
        Path("data", str(label)).mkdir(parents=True)
        for number in range(40):
            angle = angles[label] + random.normal(0, 0.1) if angles else random.uniform(0, np.pi)
            wave = np.sin(0.8 * (x * np.cos(angle) + y * np.sin(angle)) + random.uniform(0, 7))
            wave = wave if angles or label else 2 * (wave > 0.7) - 0.5
            pixels = (128 + 50 * wave + random.normal(0, 20, wave.shape)).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(f"data/{label}/{number}.png")
    cli(*FIT, into("run")).ok()
    assert load_network(last("run")).symmetries == count
    assert results("run")["test_accuracy"] == 1


def test_learned_filters_beat_random_and_fixed_ones_on_faint_gratings():
    write_textures(Path("data"), names="abcdef", count=60, side=32, noise=90, gap=0.1)
    for name, flags in (("learned", []), ("random", ["--model.learn=false"]), ("fixed", ["--model.max_depth=1"])):
        cli(*FIT, "--data.per_class=24", "--model.zooms=[]", *flags, into(name)).ok()
    learned, random, fixed = map(results, ("learned", "random", "fixed"))
    assert [(run["layers"], run["learned_layers"]) for run in (learned, random, fixed)] == [(4, 4), (4, 0), (0, 0)]
    assert learned["test_loss"] < 0.95 * min(random["test_loss"], fixed["test_loss"])
    assert load_network(last("fixed")).features(torch.rand(3, 1, 40, 50)).shape == (3, 2 + 31 + 31 * 16 + 31 * 9)


def test_resumed_and_two_rank_runs_match_an_unbroken_one():
    write_textures(Path("data"), side=24, noise=120, mode="RGB")
    command = *FIT, "--trainer.callbacks=tests.faults.Fault"
    cli(*command, into("whole")).ok()
    cli(*command, into("broken"), FAULT="SIGTERM", STEP=0).failed(status=143)
    for name, devices in (("broken", 1), ("ranks", 2)):
        cli(*command, into(name), f"--trainer.devices={devices}").ok()
        assert_same_weights("whole", name)
