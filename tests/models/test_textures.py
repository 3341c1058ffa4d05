import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fracsrf_pl.models import TextureClassifier, load_network
from fracsrf_pl.models.textures import kernel_ridge
from fracsrf_pl.models.textures.kernel_ridge import KernelRidge
from tests.running import ROOT, assert_same_weights, cli, into, last, results, saved
from tests.samples import write_textures

JOINT = "fit", "--config=textures", "--trainer.accelerator=cpu"
FIT = *JOINT, "--model.design=stacks", "--model.steps=12"
BOTH = pytest.mark.parametrize("fit", [JOINT, FIT], ids=["joint", "stacks"])


def clusters(images, views=2, gap=1.0):
    labels = torch.arange(images) % 3
    return torch.randn(images, 1, 6) + 0.1 * torch.randn(images, views, 6) + gap * torch.eye(6)[labels, None], labels


def test_kernel_ridge_is_the_direct_solution_with_the_ridge_that_leaving_images_out_prefers():
    (features, labels), model = clusters(30, gap=2), KernelRidge()
    model.fit(features, labels, 3)
    z = (features.flatten(0, 1) - model.mean) * model.weights
    kernel, targets = torch.exp(-0.5 * torch.cdist(z, z) ** 2), (torch.eye(3)[labels] - 1 / 3).repeat_interleave(2, 0)

    def predicted(ridge, rows):
        return kernel[:, rows] @ torch.linalg.solve(
            kernel[rows][:, rows] + ridge * torch.eye(rows.sum()), targets[rows].double()
        )

    def left_out_error(ridge):
        return sum((predicted(ridge, torch.arange(60) // 2 != i) - targets)[2 * i].square().sum() for i in range(30))

    assert model.ridge == min(model.ridges, key=left_out_error)
    expected = predicted(model.ridge, torch.ones(60, dtype=torch.bool))
    torch.testing.assert_close(model.regress(features.flatten(0, 1)), expected, atol=1e-3, rtol=0)


def test_past_the_limit_of_centres_every_image_still_counts(monkeypatch):
    monkeypatch.setattr(kernel_ridge, "MAX_CENTRES", 40)
    model, (unseen, truth) = KernelRidge(), clusters(300, gap=4)
    model.fit(*clusters(1200, gap=4), 3)
    assert len(model.centres) == 40
    assert (model(unseen[:, 0]).argmax(1) == truth).float().mean() > 0.97


def test_learning_lowers_the_test_loss_and_features_are_available_alone():
    write_textures(Path("data"), names="abcdef", count=40, side=32, noise=60, gap=0.1)
    for learn in ("true", "false"):
        cli(
            *FIT,
            "--model.steps=60",
            "--model.max_depth=1",
            "--data.per_class=24",
            f"--model.learn={learn}",
            into(learn),
        ).ok()
    assert results("true")["learned_layers"] > results("false")["learned_layers"] == 0
    assert results("true")["test_loss"] < results("false")["test_loss"]
    features = load_network(last("true")).features(torch.rand(3, 1, 40, 50))
    assert features.shape == (3, 2 + 24 * results("true")["layers"])


def test_growth_sets_each_stacks_depth():
    write_textures(Path("data"), side=112, count=6)
    for growth, layers in ((0, 4 * (3 + 2 + 1)), (1e9, 12)):
        cli(*FIT, "--model.learn=false", f"--model.growth={growth}", into(growth)).ok()
        assert results(growth)["layers"] == layers


def test_resumed_and_several_rank_runs_match_an_unbroken_one():
    write_textures(Path("data"), side=56, noise=120)
    command = *FIT, "--model.growth=0", "--trainer.callbacks=tests.faults.Fault"
    cli(*command, into("whole")).ok()
    for step in (5, 11, 17):  # within a layer, on its last step, and within the next
        cli(*command, into("broken"), FAULT="SIGTERM", STEP=step).failed(status=143)
    cli("predict", "--ckpt_path", last("broken"), "--input=data", "--output=x.csv").failed("no classifier yet")
    cli(*command, into("broken")).ok()
    assert_same_weights("whole", "broken")
    assert results("whole")["learned_layers"]
    for ranks in (2, 3):
        cli(*command, into(f"ranks{ranks}"), f"--trainer.devices={ranks}").ok()
        assert_same_weights("whole", f"ranks{ranks}")


@pytest.mark.parametrize("flag", ["--model.steps=8", "--model.lr=0.1", "--model.growth=0"])
def test_a_setting_of_the_stacks_is_refused_where_it_would_do_nothing(flag, textures):
    cli(*JOINT, "--data.root", textures, flag, into("run")).failed("--model.design stacks")
    assert not Path("run/run.json").exists()


def test_runs_from_before_there_were_two_designs_open_resume_and_export():
    shutil.copytree(ROOT / "tests/stored/format4-stacks", ".", dirs_exist_ok=True)
    expected, flags = torch.load("finished/expected.pt"), Path("flags.txt").read_text().split()
    scores = load_network(last("finished"))(expected["images"])
    torch.testing.assert_close(scores, expected["scores"], atol=1e-3, rtol=1e-3)
    with last("finished").open("rb") as stream:
        for source in (last("finished"), stream):
            assert TextureClassifier.load_from_checkpoint(source)(expected["images"]).equal(scores)
    assert "already finished" in cli("fit", *flags, into("finished")).ok().out
    cli("export", "--ckpt_path", last("finished"), "--output=model.pt2").ok()
    (folder,) = Path("runs").iterdir()
    assert f"Resuming at step 11 in {folder}" in cli("fit", *flags).ok().out
    torch.testing.assert_close(load_network(last(folder))(expected["images"]), scores, atol=0.05, rtol=0)
    assert saved(folder)["state_dict"].keys() == saved("finished")["state_dict"].keys()


def write_flat(colors, side=24, count=5):
    for name, color in colors.items():
        Path("data", name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            Image.new("RGB", (side, side), color).save(f"data/{name}/{number}.png")


@BOTH
@pytest.mark.parametrize(("second", "accuracy"), [((200, 200, 200), 1), ((90, 90, 90), 0.5)])
def test_constant_images_are_told_apart_by_tone_or_else_get_even_odds(fit, second, accuracy):
    write_flat({"a": (90, 90, 90), "b": second})
    cli(*fit, into("run")).ok()
    assert results("run")["test_accuracy"] == accuracy
    assert results("run")["test_loss"] < np.log(2) + 1e-3


@BOTH
def test_a_pattern_that_is_only_in_the_colours_is_seen(fit):
    for name, axes in (("across", (0, 1, 2)), ("down", (1, 0, 2))):
        Path("data", name).mkdir(parents=True)
        for number in range(10):
            wave = 40 * np.sin(0.6 * np.arange(48) + number)[None, :, None] * np.array([1, -0.299 / 0.587, 0])
            pixels = 128 + wave.transpose(axes) + np.random.default_rng(number).normal(0, 15, (48, 48, 1))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(f"data/{name}/{number}.png")
    cli(*fit, "--data.per_class=5", into("run")).ok()
    assert results("run")["test_accuracy"] == 1


@BOTH
def test_classes_of_one_image_train(fit):
    write_textures(Path("data"))
    cli(*fit, "--data.per_class=1", into("one")).ok()
    assert results("one")["test_accuracy"] > 0.9
    write_textures(Path("data"), names=["lone"], count=1)
    cli(*fit, into("mixed")).ok()
    assert results("mixed")["train_samples"] == 25


@BOTH
def test_one_class_and_tiny_images_are_refused_and_the_smallest_allowed_work(fit):
    write_flat({"a": "red"}, side=7)
    cli(*fit).failed("only the class 'a'")
    write_flat({"b": "blue"}, side=7)
    cli(*fit).failed("7×7 are too small")
    assert not Path("runs").exists()
    write_flat({"a": "red", "b": "blue"}, side=8)
    cli(*fit, into("run")).ok()
    assert results("run")["test_accuracy"] == 1
