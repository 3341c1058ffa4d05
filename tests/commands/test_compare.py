import csv
import json
import re
import shlex
from pathlib import Path

import pytest
from sklearn import metrics

from tests.running import cli, cli_forking_its_runs, results
from tests.samples import write_noise, write_textures

QUICK = "--data.root=data", "--output=out", "--folds=3", "--model.backbone=two_layer", "--trainer.max_epochs=1"


def predictions(candidate):
    files = sorted(Path("out/runs", candidate).glob("fold*/predictions.csv"))
    return [row for path in files for row in csv.DictReader(path.read_text().splitlines())]


def table():
    return {row["candidate"]: row for row in json.loads(Path("out/compare.json").read_text())}


def test_it_says_plainly_when_the_first_candidate_loses_and_its_last_line_trains_the_winner():
    write_textures(Path("data"), names=("<b>a", "=b|", "c"), count=21, side=16)
    Path("frozen.yaml").write_text("model: {lr: 1e-9, order_lr: 0}")
    command = "compare", *QUICK, "--model.max_depth=2", "--candidates", "frozen.yaml", "textures", "pretrained.yaml"
    Path("pretrained.yaml").write_text("model: {backbone: timm/resnet50t, pretrained: true}")  # it has no weights
    printed = cli_forking_its_runs(*command, "--figures=svg").ok().out
    assert "frozen loses to textures" in printed
    assert re.search(r"pretrained .* not run", printed)
    found = table()
    assert found["pretrained"]["balanced_accuracy"] is None
    for name in ("frozen", "textures"):
        labels, predicted = ([row[key] for row in predictions(name)] for key in ("label", "predicted"))
        assert len({row["path"] for row in predictions(name)}) == len(labels) == 63
        assert found[name]["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(labels, predicted))
        assert found[name]["low"] <= found[name]["balanced_accuracy"] <= found[name]["high"]
    assert [row["path"] for row in predictions("frozen")] == [row["path"] for row in predictions("textures")]
    gain = found["textures"]["balanced_accuracy"] - found["frozen"]["balanced_accuracy"]
    assert 0 < found["textures"]["difference_low"] < found["textures"]["difference"] == pytest.approx(gain)
    assert "3-fold cross-validation on 63 images" in Path("out/compare.md").read_text()
    page = Path("out/report.html").read_text()
    assert page.count("src=") == page.count('src="data:image/png') >= 2
    assert "<b>a" not in page
    assert "&lt;b&gt;a" in Path("out/report_figures/confusion_matrices.svg").read_text()
    assert "6 runs, 6 already finished" in cli(*command).ok().out
    cli(*shlex.split(printed.splitlines()[-1])[1:], "--trainer.default_root_dir=winner").ok()
    assert (results("winner")["train_samples"], "layers" in results("winner")) == (63, True)


def test_meaningless_labels_give_no_winner_and_patients_stay_in_one_fold():
    write_noise(f"data/{'ab'[patient % 2]}/p{patient}/{n}.png" for patient in range(18) for n in range(3))
    printed = cli("compare", *QUICK, "--candidates", "fracsrf", "conv", "--jobs=2").ok().out
    assert "No candidate is clearly better than chance" in printed
    assert "no clear difference between fracsrf and conv" in printed
    assert "54 images in 18 groups" in printed
    assert [results(f"out/runs/conv/fold{fold}")["test_groups"] for fold in range(3)] == [6] * 3
    wrong = [{row["path"] for row in predictions(x) if row["label"] != row["predicted"]} for x in ("fracsrf", "conv")]
    shown = set(re.findall("<small>(.*?)</small>", Path("out/report.html").read_text()))
    assert shown <= set.intersection(*wrong)
    assert len(shown) == min(24, len(set.intersection(*wrong))) > 0
    before = table()
    cli("compare", *QUICK, "--candidates", "fracsrf", "conv", "--model.lr=0.1").failed("model.lr: None there")
    assert table() == before


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        ("--candidates conv fracsfr", "Did you mean fracsrf"),
        ("--candidates conv conv", "same name"),
        ("--model.layer srf", "--candidates"),
        ("--model.lrr 1", "model.lr"),
        ("--data.fold 1", "every fold"),
        ("--folds 1", "--folds"),
        ("--folds 99", "too few"),
        ("--candidates conv other.yaml", "other images or folds"),
        ("--candidates conv other.yaml --data.seed 3", "would override"),
    ],
)
def test_a_mistake_stops_it_before_any_run(flags, word):
    write_textures(Path("data"), side=8)
    Path("other.yaml").write_text("data.seed: 9")
    cli("compare", *QUICK, *flags.split()).failed(word)
    assert not Path("out").exists()
