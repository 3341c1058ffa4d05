import shutil
from pathlib import Path

import pytest
import torch

from fracsrf_pl.datamodules.sources.sinusoids import Sinusoids
from fracsrf_pl.models.checkpoints import load_network
from tests.running import ROOT, TINY, assert_same_weights, cli, into, last, results, saved

STORED = ROOT / "tests" / "stored"


@pytest.mark.parametrize("processes", [1, 2, 3])
def test_each_image_counts_once_at_any_world_size(tiny_run, processes):
    """145 images make two batches, so that with three processes one has none."""
    flags = "--ckpt_path", last(tiny_run), "--data.test_per_class=29", "--trainer.accelerator=cpu"
    cli("test", *flags, f"--trainer.devices={processes}", into("out")).ok()
    images, labels = Sinusoids(size=8, test_per_class=29).split("test").sample(145)
    scores, found = load_network(last(tiny_run))(images), results("out")
    assert (found["test_samples"], found["world_size"]) == (145, processes)
    assert found["test_accuracy"] == int((scores.argmax(1) == labels).sum()) / 145
    assert found["test_loss"] == pytest.approx(torch.nn.functional.cross_entropy(scores, labels).item(), rel=1e-5)


def test_a_checkpoint_alone_gives_its_runs_scores(tiny_run):
    for command, split in (("validate", "val"), ("test", "test")):
        printed = cli(command, "--ckpt_path", last(tiny_run)).ok().out
        assert f"{split}_loss {results(tiny_run)[f'{split}_loss']:.4f}" in printed
    assert not list(Path().iterdir())


def test_results_are_never_overwritten(tiny_run):
    Path("results.json").write_text("mine")
    cli("test", "--ckpt_path", last(tiny_run), into(".")).ok()
    assert Path("results.json").read_text() == "mine"


def test_a_flag_that_would_change_the_network_is_refused(tiny_run):
    cli("test", "--ckpt_path", last(tiny_run), "--model.layer=srf").failed("model.layer fracsrf")
    cli("test", "--ckpt_path", last(tiny_run), "--model.engine=spectral").ok()


def test_going_on_from_a_checkpoint_follows_the_new_flags(tiny_run):
    cli("fit", "--ckpt_path", last(tiny_run), "--trainer.max_epochs=4", "--model.lr=0.001", into("longer")).ok()
    assert results("longer")["steps"] == 36
    assert saved("longer")["optimizer_states"][0]["param_groups"][0]["lr"] == pytest.approx(0.001 / 33)
    from_scratch = "fit", *TINY, "--trainer.max_epochs=4", "--model.lr=0.001", into("longer")
    cli(*from_scratch).failed("continues")
    cli("fit", "--ckpt_path", last(tiny_run), into("copy")).ok()
    assert_same_weights(tiny_run, "copy")


def test_moved_data_scores_the_same_and_a_flag_that_cannot_be_obeyed_is_refused(folder_run, textures):
    shutil.copytree(textures, "moved")
    printed = cli("test", "--ckpt_path", last(folder_run), "--data.root=moved").ok().out
    assert f"test_loss {results(folder_run)['test_loss']:.4f}" in printed
    cli("test", "--ckpt_path", last(folder_run), "--data.seed=5").failed("data.seed 0")
    cli("test", "--ckpt_path", last(folder_run), "--data.max_side=16").failed("data.max_side")


def test_the_checkpoint_of_a_run_with_weight_averaging_holds_the_average_that_was_scored(tiny_run):
    cli("fit", *TINY, "--trainer.callbacks+=EMAWeightAveraging", "--trainer.callbacks.decay=0.8", into("run")).ok()
    assert results("run")["test_loss"] != results(tiny_run)["test_loss"]
    assert f"test_loss {results('run')['test_loss']:.4f}" in cli("test", "--ckpt_path", last("run")).ok().out
    torch.testing.assert_close(saved("run")["current_model_state"], saved(tiny_run)["state_dict"], rtol=0, atol=0)


def test_an_unfinished_run_of_format_1_keeps_its_default_folder_and_ends_with_the_weights_that_it_would_have():
    shutil.copytree(STORED / "format1-unfinished", "runs")
    (folder,) = Path("runs").glob("sinusoids-*")
    assert f"Resuming at step 13 in {folder}" in cli("fit", "--config", folder / "config.yaml").ok().out
    torch.testing.assert_close(saved(folder)["state_dict"], torch.load("runs/final.pt"), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "name", ["format1-fracsrf", "format1-srf", "format1-fisher", "format2-muon", "format3-branches"]
)
def test_a_run_folder_of_every_released_format_still_opens(name):
    """These files are never regenerated: a change that breaks them needs a migration."""
    shutil.copytree(STORED / name, "run")
    expected = torch.load("run/expected.pt")
    torch.testing.assert_close(load_network(last("run"))(expected["images"]), expected["scores"], atol=1e-3, rtol=1e-3)
    printed = cli("test", "--ckpt_path", last("run")).ok().out
    assert f"test_accuracy {results('run')['test_accuracy']:.4f}" in printed
    assert "already finished" in cli("fit", "--config=run/config.yaml", into("run")).ok().out
    cli("inspect", "--ckpt_path", last("run"), "--output=page.html").ok()


def test_an_unfinished_run_of_format_3_on_a_folder_keeps_its_split_and_its_preprocessing():
    """Its classes have subfolders and a copy, and some images are wide, all of which a new run treats differently."""
    shutil.copytree(STORED / "format3-folder", ".", dirs_exist_ok=True)
    (folder,) = Path("runs").iterdir()
    assert f"Resuming at step 8 in {folder}" in cli("fit", *Path("flags.txt").read_text().split()).ok().out
    torch.testing.assert_close(saved(folder)["state_dict"], torch.load("final.pt"), rtol=0, atol=1e-4)
    assert results(folder)["test_loss"] == pytest.approx(results(".")["test_loss"], abs=1e-4)


@pytest.mark.parametrize("name", ["format4-groups", "format5-joint"])
def test_a_run_folder_with_its_images_still_opens(name):
    """The first has groups, 16-bit channels, views and settings that were chosen from its images."""
    shutil.copytree(STORED / name, ".", dirs_exist_ok=True)
    expected = torch.load("run/expected.pt")
    torch.testing.assert_close(load_network(last("run"))(expected["images"]), expected["scores"], atol=1e-3, rtol=1e-3)
    cli("test", "--ckpt_path", last("run"), "--data.root=data", into("again")).ok()
    assert results("again")["test_loss"] == pytest.approx(results("run")["test_loss"], abs=1e-3)
    assert "already finished" in cli("fit", "--config=run/config.yaml").ok().out
    cli("inspect", "--ckpt_path", last("run"), "--output=page.html").ok()
