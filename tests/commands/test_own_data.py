"""What a run prints and stores on a lab's own data, and that it never scores an image that it has learned from."""

import csv
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tifffile
from PIL import Image, ImageOps
from sklearn import metrics

from tests.running import METHODS, cli, into, last, results
from tests.samples import write_noise, write_textures

QUICK = "--config=folder_nin", "--model.backbone=two_layer", "--model.layer=conv", "--trainer.max_epochs=1"


def rows(path):
    with open(path, newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def test_patients_stay_apart_and_the_scores_follow_from_the_predictions():
    write_noise(f"data/{'ab'[patient % 3 > 0]}/p{patient}/{n}.png" for patient in range(30) for n in range(3))
    printed = cli("fit", *QUICK, into("run")).ok().out
    assert "Groups: 30" in printed
    assert "not clearly better than chance" in printed
    splits, found = rows("run/splits.csv"), results("run")
    assert (list(splits[0]), len(splits)) == (["path", "label", "group", "split"], 90)
    assert len({(row["group"], row["split"]) for row in splits}) == 30
    tested = [row for row in rows("run/predictions.csv") if row["split"] == "test"]
    assert list(tested[0]) == ["path", "split", "group", "label", "predicted", "p_a", "p_b"]
    assert [row["path"] for row in tested] == [row["path"] for row in splits if row["split"] == "test"]
    labels, predicted, shares = ([row[key] for row in tested] for key in ("label", "predicted", "p_b"))
    assert found["test_balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(labels, predicted))
    assert found["test_auroc"] == pytest.approx(metrics.roc_auc_score(labels, [float(x) for x in shares]))
    assert (found["test_groups"], found["test_majority_accuracy"], found["classes"]) == (6, 2 / 3, ["a", "b"])


def test_other_images_of_the_same_names_and_sizes_are_another_run():
    for seed in (0, 1):
        write_noise((f"data/{label}/{n}.bmp" for label in "ab" for n in range(6)), seed)
        assert "already finished" not in cli("fit", *QUICK).ok().out
    assert len(list(Path("runs").iterdir())) == 2


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    write_textures(folder / "data", count=20)
    cli("fit", *QUICK, "--data.root", folder / "data", into(folder / "run")).ok()
    return folder


@pytest.mark.parametrize(
    "flags", [["--data.seed=5"], ["--data.test_fraction=0.5"], ["--data.per_class=3"], ["--data.folds=3"]]
)
def test_going_on_with_another_split_is_refused(trained, flags):
    cli("fit", "--ckpt_path", last(trained / "run"), "--trainer.max_epochs=2", *flags).failed("trained on")
    assert not Path("runs").exists()


def test_a_folder_that_was_sorted_again_is_scored_only_on_what_is_new(trained):
    for number, row in enumerate(splits := rows(trained / "run" / "splits.csv")):
        (folder := Path("sorted", row["label"])).mkdir(parents=True, exist_ok=True)
        with Image.open(trained / "data" / row["path"]) as image:
            ImageOps.mirror(image).save(folder / f"{row['split']}{number}.bmp")
    printed = cli("test", "--ckpt_path", last(trained / "run"), "--data.root=sorted", into("out")).ok().out
    assert "Left out: 48 images" in printed
    assert ["/test" in row["path"] for row in rows("out/predictions.csv")] == [True] * (len(splits) - 48)


def test_an_external_set_is_scored_whole_with_its_classes_matched_by_name(trained):
    write_noise(f"other/{label}/{n}.png" for label in ("Grain", "stripes") for n in range(7))
    command = "test", "--ckpt_path", last(trained / "run"), "--data.root=other"
    cli(*command, into("out")).ok()
    assert [row["label"] for row in rows("out/predictions.csv")] == ["grain"] * 7 + ["stripes"] * 7
    shutil.move("other/Grain", "other/wool")
    cli(*command).failed("no class wool")


@pytest.mark.parametrize("method", METHODS)
def test_thirteen_dim_bands_work_in_every_command(method):
    """The class is the brightness of the last band, a few counts out of 65,535."""
    random, images = np.random.default_rng(0), {}
    for number in range(40):
        pixels = random.integers(100, 140, (13, 12, 12)).astype(np.uint16)
        pixels[12] += 40 * (number % 2)
        Path("data", "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(path := f"data/{'ab'[number % 2]}/{number}.tif", pixels, imagej=True, metadata={"axes": "CYX"})
        images[path] = pixels
    short = ["--model.stride=3", "--trainer.max_epochs=4"] if method == "cnn" else []
    assert "13 channels, uint16" in cli("fit", *METHODS[method], *short, into("run")).ok().out
    assert results("run")["test_accuracy"] == 1
    cli("predict", "--ckpt_path", last("run"), "--input=data", "--output=p.csv", "--probabilities").ok()
    cli("inspect", "--ckpt_path", last("run"), "--output=page.html").ok()
    assert "the images' own values" in cli("export", "--ckpt_path", last("run"), "--output=m.onnx").ok().out
    batch = np.stack([images[row["path"]] for row in rows("p.csv")]).astype(np.float32)
    (scores,) = onnxruntime.InferenceSession("m.onnx").run(None, {"images": batch})
    assert [float(row["p_b"]) for row in rows("p.csv")] == pytest.approx(
        1 / (1 + np.exp(-np.diff(scores)[:, 0])), abs=1e-3
    )


def test_a_rare_class_is_learned_by_default():
    """The classes overlap, so that without balancing the best answer is nearly always the common one."""
    random = np.random.default_rng(0)
    for split, counts in (("train", (190, 10)), ("test", (60, 60))):
        for label, count in enumerate(counts):
            Path("data", split, str(label)).mkdir(parents=True)
            for number in range(count):
                pixels = random.normal(110 + 20 * label + random.normal(0, 12), 10, (8, 8))
                Image.fromarray(pixels.astype(np.uint8)).save(f"data/{split}/{label}/{number}.png")
    for name, flags in (("default", []), ("none", ["--model.balance=none"])):
        cli("fit", *QUICK, "--trainer.max_epochs=8", "--data.color=0", "--data.val_fraction=0", *flags, into(name)).ok()
    assert results("default")["test_by_class"]["1"]["recall"] > 0.6 > results("none")["test_by_class"]["1"]["recall"]
