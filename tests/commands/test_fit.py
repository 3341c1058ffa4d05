import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.running import ROOT, TINY, assert_same_weights, cli, into, last, needs_compiler, results, saved
from tests.samples import write_cifar, write_stl10, write_textures

CONFIGS = sorted(path for folder in ("", "paper") for path in (ROOT / "configs" / folder).glob("*.yaml"))
QUICK = "--data.train_per_class=10", "--data.test_per_class=2", "--data.size=8", "--trainer.max_epochs=1"


def test_with_no_arguments_it_learns_sinusoids():
    done = subprocess.run([sys.executable, "-m", "fracsrf_pl", "fit"], capture_output=True, text=True, check=True)
    (folder,) = Path("runs").iterdir()
    found = results(folder)
    assert found["test_accuracy"] >= 0.99
    assert [found[f"{split}_samples"] for split in ("train", "val", "test")] == [2700, 300, 1000]
    assert {"test_precision", "test_recall", "test_loss", "val_accuracy", "parameters", "seconds", "seed"} < set(found)
    assert (found["epochs"], found["world_size"]) == (5, 1)
    assert f"tensorboard --logdir {folder}" in done.stdout
    assert "\x1b" not in done.stdout
    assert len(done.stdout.splitlines()) < 20
    assert done.stderr == ""


@pytest.mark.parametrize(
    "arguments", [["--help"], ["--version"], ["fit", "--help"], ["predict", "-h"], ["sweep", "-h"], ["compare", "-h"]]
)
def test_help_does_not_import_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "fracsrf_pl", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert 0 < len(done.stdout.splitlines()) < 40
    assert " torch\n" not in done.stderr


def test_every_setting_is_described_on_request():
    assert "Train on this share" in cli("fit", "--help_all").ok().out
    assert yaml.safe_load(cli("fit", "--config=stl10", "--print_config").ok().out)["data"]["batch_size"] == 50


def test_the_help_and_the_manual_name_every_shipped_config():
    shipped = {path.stem for path in CONFIGS if path.parent.name == "configs"}
    for text in (cli("fit", "--help").ok().out, (ROOT / "docs" / "commands.md").read_text()):
        assert shipped <= set(re.findall(r"\w+", re.search(r"a shipped (.*?)paper/NAME", text, re.S)[1]))


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_shipped_config_runs(config):
    data = Path("data")
    if yaml.safe_load(config.read_text())["dataset"] == "folder":
        write_textures(data)
    else:
        write_cifar(data), write_cifar(data, 100), write_stl10(data)
    short = "--trainer.max_steps=2", "--data.batch_size=4"
    short += ("--data.per_class=2",) * ("per_class" in config.read_text())
    cli("fit", "--config", config, *short, into("run")).ok()
    assert results("run")["steps"] == (1 if config.stem == "textures" else 2)  # which is solved in one
    assert results("run")["test_samples"] > 0


def test_tensorboard_gets_the_filters_and_the_confusion_matrix(tiny_run):
    events = EventAccumulator(str(tiny_run)).Reload()
    tags = events.Tags()
    for layer in ("0.conv", "1.conv", "2.conv"):
        assert f"order/{layer}" in tags["histograms"]
        assert {f"sigma/{layer}", f"alpha_entropy/{layer}"} < set(tags["scalars"])
        assert f"filters/{layer}" in tags["images"]
    assert "sigma/all_layers" in tags["histograms"]
    assert {"confusion/val", "confusion/test"} < set(tags["images"])
    assert len({event.value for event in events.Scalars("sigma/1.conv")}) == 3


def test_the_saved_config_repeats_the_run_and_the_same_command_only_reports(tiny_run):
    cli("fit", "--config", tiny_run / "config.yaml", into("again")).ok()
    assert_same_weights(tiny_run, "again")
    before = last("again").stat().st_mtime_ns, Path("again/results.json").read_text()
    repeated = cli("fit", *TINY, into("again"), "--trainer.enable_progress_bar=false").ok()
    assert f"test_accuracy {results('again')['test_accuracy']:.4f}" in repeated.out
    cli("fit", *TINY, into("again"), "--trainer.max_epochs=3").failed("trainer.max_epochs: 2 there, 3 now")
    cli("fit", *TINY, into("again"), "--trainer.devices=2").failed("global batch size: 10 there, 20 now")
    assert before == (last("again").stat().st_mtime_ns, Path("again/results.json").read_text())


def test_a_run_is_named_by_its_settings_and_its_data_but_not_by_where_that_is():
    command = "fit", "--config=folder", "--model.backbone=two_layer", "--trainer.max_steps=1"
    cli(*command, "--data.root", write_textures(Path("here"))).ok()
    shutil.move("here", "there")
    assert "already finished" in cli(*command, "--data.root=there").ok().out
    cli(*command, "--data.root=there", "--seed_everything=1").ok()
    Path("there/bands/0.png").unlink()
    cli(*command, "--data.root=there").ok()
    assert len(list(Path("runs").iterdir())) == 3


def test_someone_elses_files_are_not_overwritten():
    Path("config.yaml").write_text("mine")
    cli("fit", *QUICK, into(".")).failed("config.yaml")
    assert Path("config.yaml").read_text() == "mine"


def test_without_testing_the_test_split_is_not_read():
    write_stl10(Path("data"))
    Path("data/stl10_binary/test_X.bin").write_text("broken")
    command = "fit", "--config=stl10", "--model.backbone=two_layer", "--trainer.max_steps=1", "--data.batch_size=2"
    cli(*command).failed("test_X.bin", "truncated")
    assert not Path("runs").exists()
    cli(*command, "--test=false", into("run")).ok()
    assert (results("run")["test_accuracy"], results("run")["val_samples"]) == (None, 10)


def test_configs_as_people_type_them_and_flags_win_wherever_they_stand(tmp_path):
    write_textures(tmp_path / "my data")
    text = (
        "dataset: folder\nmodel:\n  lr: 1e-3\n  backbone: nin\ndata:\n  root: ~/my data\ntrainer:\n  max_steps: '1'\n"
    )
    Path("my config.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    cli("fit", "--model.backbone", "two_layer", "--config", "~/my config.yaml", into("~/my run"), HOME=tmp_path).ok()
    assert [saved("my run")["hyper_parameters"][key] for key in ("lr", "backbone")] == [0.001, "two_layer"]


@pytest.mark.parametrize("key", ["model.optimizer", "model.schedule", "data.flip", "test", "trainer.max_steps"])
def test_a_setting_left_blank_is_refused(key):
    Path("blank.yaml").write_text(key.replace(".", ":\n  ") + ":\n")
    cli("fit", "--config=blank.yaml").failed(f"{key} has no value in blank.yaml")
    assert not Path("runs").exists()


def test_an_optional_setting_may_be_blank_and_so_may_any_in_a_checkpoint(tiny_run):
    checkpoint = saved(tiny_run)
    checkpoint["fracsrf_pl"]["settings"]["data.flip"] = None
    torch.save(checkpoint, "old.ckpt")
    Path("blank.yaml").write_text("model:\n  lr:\ntrainer:\n  check_val_every_n_epoch:\n")
    shown = yaml.safe_load(cli("fit", "--ckpt_path=old.ckpt", "--config=blank.yaml", "--print_config").ok().out)
    assert (shown["data"]["flip"], shown["model"]["lr"], shown["trainer"]["check_val_every_n_epoch"]) == (None,) * 3


def test_the_users_callbacks_do_not_displace_clipping():
    own = "--trainer.callbacks=tests.faults.Fault"
    cli("fit", *QUICK, own, "--model.order_lr=1", "--trainer.gradient_clip_val=1", into("run")).ok()
    assert saved("run")["state_dict"]["network.backbone.0.order_x"].min() == 0


def test_bf16_with_two_processes_on_a_subset_smaller_than_their_batch():
    flags = "--trainer.devices=2", "--trainer.precision=bf16-mixed", "--data.per_class=1", "--trainer.accelerator=cpu"
    done = cli("fit", *QUICK, *flags, into("run")).ok()
    found = results("run")
    assert [found[key] for key in ("world_size", "precision", "train_samples", "test_samples")] == [
        2,
        "bf16-mixed",
        5,
        10,
    ]
    assert done.out.count("Run folder") == 1


@needs_compiler
def test_compiling_leaves_the_checkpoints_keys_alone():
    flags = "--model.learn_sigma=true", "--model.sigma_lr=0.3", "--trainer.precision=32-true"
    for compiled in ("true", "false"):
        cli("fit", *QUICK, *flags, f"--model.compile={compiled}", into(compiled)).ok()
    assert_same_weights("true", "false", tolerance=1e-3)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("fitt", ["Did you mean fit"]),
        ("fit --model.backbon nin", ["model.backbon", "Did you mean model.backbone"]),
        ("fit --model.backbone vgg", ["vgg", "resnet32"]),
        ("fit --model.backbone timm/resnet19", ["resnet19", "resnet18"]),
        ("fit --model.backbone timm/test_vit", ["no convolution to swap"]),
        ("fit --model.backbone timm/vit_tiny_patch16_224 --model.layer conv", ["cannot take images of 32×32"]),
        ("fit --model.layer frac", ["model.layer", "fracsrf"]),
        ("fit --model.pretrained true", ["timm backbone"]),
        ("fit --model.branch_scale 0.2", ["model.branch_scale", "resnet32"]),
        ("fit --model.backbone resnet32 --model.branch_scale 0", ["model.branch_scale"]),
        ("fit --model.lr fast", ["model.lr"]),
        ("fit --model.lr .nan", ["model.lr"]),
        ("fit --data.fraction 10", ["data.fraction", "(0, 1]"]),
        ("fit --data.per_class 700", ["700"]),
        ("fit --config folder --data.root nowhere --model.sigma 9", ["model.sigma"]),
        ("fit --config folder --data.root nowhere", ["nowhere"]),
        ("fit --config stl11", ["stl11", "stl10"]),
        ("fit --config typo.yaml", ["typo.yaml", "data.fractoin", "data.fraction"]),
        ("fit --config empty.yaml", ["empty.yaml", "empty"]),
        ("fit --config twice.yaml", ["twice.yaml", "given twice"]),
        ("fit --trainer.precision bf16-true", ["bf16-mixed"]),
        ("fit --trainer.max_epochs 0", ["trainer.max_epochs"]),
        ("fit --trainer.accelerator abacus", ["abacus"]),
        ("fit --trainer.val_check_interval 9999", ["val_check_interval"]),
        ("fit --trainer.default_root_dir typo.yaml/run", ["typo.yaml is a file"]),
        ("fit --ckpt_path last", ["no checkpoint file last"]),
        (
            "fit --data.fraction 0.1 --trainer.callbacks EarlyStopping --trainer.callbacks.monitor val_loss",
            ["stop early"],
        ),
        ("test", ["--ckpt_path"]),
    ],
)
def test_a_mistake_gets_a_few_lines_and_leaves_nothing(arguments, words):
    Path("typo.yaml").write_text("data:\n  fractoin: 0.1\n")
    Path("empty.yaml").touch()
    Path("twice.yaml").write_text("model:\n  lr: 1\nmodel:\n  sigma: 2\n")
    assert len(cli(*arguments.split()).failed(*words).err.splitlines()) < 9
    assert not Path("runs").exists()


def test_a_run_that_max_time_cuts_short_is_not_finished():
    command = "fit", *TINY, "--trainer.callbacks=tests.faults.Fault", into("run")
    cli(*command, "--trainer.max_time=00:00:00:01", PAUSE=0.3).failed("not finished", status=1)
    assert not Path("run/results.json").exists()
    assert "Resuming" in cli(*command).ok().out
    assert results("run")["steps"] == 18


def test_a_batch_of_one_image_trains_or_is_explained():
    command = "fit", *TINY, "--data.batch_size=1", "--trainer.max_steps=2"
    cli(*command, "--model.stride=4").failed("data.batch_size")
    assert not Path("runs").exists()
    cli(*command, "--model.stride=1").ok()
