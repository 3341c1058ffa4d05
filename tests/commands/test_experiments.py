import csv
import json
import math
import statistics
from pathlib import Path

import pytest
import yaml

from tests.running import ROOT, Started, cli, cli_forking_its_runs, last, results, wait_for
from tests.samples import write_cifar, write_stl10

SWEEP = """
settings:
  config: sinusoids
  data: {size: 8, train_per_class: 10, test_per_class: 8}
  trainer: {max_epochs: 1}
grid:
  model.layer: [conv, fracsrf]
  data.per_class: [5, 99]
seeds: [0, 1]
"""


def rows(folder):
    with open(f"{folder}/results.csv", newline="") as stream:
        return list(csv.DictReader(stream))


def test_a_sweep_survives_failures_skips_finished_runs_and_resumes_broken_ones():
    Path("grid.yaml").write_text(SWEEP)
    command = "sweep", "--config=grid.yaml", "--output=out"
    assert "8 runs, 8 to run" in cli(*command, "--list").ok().out
    assert not Path("out").exists()
    cli_forking_its_runs(*command).failed("4 of 8", status=1)
    assert [row["status"] for row in rows("out")] == ["finished", "failed"] * 4
    folders = [Path(f"out/runs/layer=fracsrf,per_class=5/seed{seed}") for seed in (0, 1)]
    scores = [100 * results(folder)["test_accuracy"] for folder in folders]
    line = f"| fracsrf | 5 | {statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f} | 2 of 2 |"
    assert line in Path("out/results.md").read_text()
    written = last(folders[0]).stat().st_mtime_ns
    (folders[1] / "results.json").unlink()
    Path("grid.yaml").write_text(SWEEP.replace("[5, 99]", "[5]"))
    assert cli_forking_its_runs(*command).ok().out.count("4 runs, 3 already finished") == 1
    assert last(folders[0]).stat().st_mtime_ns == written
    assert "Resuming" in Path("out/logs/layer=fracsrf,per_class=5,seed=1.log").read_text()


def test_editing_a_sweep_never_blanks_or_mislabels_its_finished_rows():
    Path("grid.yaml").write_text(text := SWEEP.replace("[5, 99]", "[5]").replace("[0, 1]", "[0]"))
    command = "sweep", "--config=grid.yaml", "--output=out"
    cli(*command, "--trainer.devices=2", "--trainer.accelerator=cpu").ok()
    before = rows("out")
    cli(*command, "--collect").ok()  # in one process, of runs that had two
    cli(*command, "--model.lr=0.5").failed("model.lr: 0.03 there, 0.5 now")
    cli(*command, "--data.batch_size=3").failed("data.batch_size: 32 there, 3 now")
    Path("grid.yaml").write_text(text.replace("max_epochs: 1", "max_epochs: 2"))
    cli(*command).failed("trainer.max_epochs: 1 there, 2 now")
    assert rows("out") == before
    Path("grid.yaml").write_text(text.replace("grid:", "grid:\n  model.lr: [0.03, 0.01]"))
    assert "4 runs, 2 already finished" in cli_forking_its_runs(*command).ok().out
    assert [row["test_loss"] for row in rows("out")[:2]] == [row["test_loss"] for row in before]


def test_killing_a_sweep_stops_its_run():
    Path("grid.yaml").write_text(SWEEP)
    flags = "--trainer.callbacks=tests.faults.Fault", "--save_seconds=0"
    job = Started("sweep", "--config=grid.yaml", "--output=out", *flags, PAUSE=1)
    wait_for(lambda: list(Path("out").rglob("last.ckpt")))
    job.process.kill()
    wait_for(lambda: "is saved" in next(Path("out/logs").iterdir()).read_text(), 20)
    assert not list(Path("out").rglob("results.json"))


@pytest.mark.parametrize("flag", ["--model.layer=srf", "--data.per_class=3", "--seed_everything=7"])
def test_a_flag_cannot_override_what_a_sweep_varies(flag):
    Path("grid.yaml").write_text(SWEEP)
    cli("sweep", "--config=grid.yaml", "--output=out", flag).failed(flag.partition("=")[0])
    assert not Path("out").exists()


def test_runs_side_by_side_end_as_they_would_in_turn_and_all_save_when_the_sweep_is_stopped():
    Path("grid.yaml").write_text(SWEEP.replace("[5, 99]", "[5]"))
    command = "sweep", "--config=grid.yaml", "--trainer.accelerator=cpu", "--trainer.callbacks=tests.faults.Fault"
    cli_forking_its_runs(*command, "--output=alone").ok()
    job = Started(*command, "--output=out", "--jobs=3", "--save_seconds=0", PAUSE=5)
    wait_for(lambda: len(list(Path("out").rglob("last.ckpt"))) == 3)
    job.process.terminate()
    job.wait().failed("SIGTERM", status=143)
    assert ["is saved" in log.read_text() for log in Path("out/logs").iterdir()] == [True] * 3
    cli(*command, "--output=out", "--jobs=3").ok()
    assert [row["test_loss"] for row in rows("out")] == [row["test_loss"] for row in rows("alone")]
    cli(*command, "--output=out", "--jobs=0").failed("--jobs")


@pytest.mark.parametrize(
    ("old", "new", "word"),
    [
        ("seeds:", "metrics: [test_acuracy]\nseeds:", "Did you mean test_accuracy"),
        ("seeds", "seed", "seeds"),
        ("model.layer", "model.layr", "model.layer"),
        ("[5, 99]", "5", "list of values"),
    ],
)
def test_a_mistake_in_a_sweep_stops_it_before_any_run(old, new, word):
    Path("grid.yaml").write_text(SWEEP.replace(old, new))
    cli("sweep", "--config=grid.yaml", "--output=out").failed(word)
    assert not Path("out").exists()


@pytest.mark.parametrize("path", sorted((ROOT / "configs" / "sweeps").glob("*.yaml")), ids=lambda path: path.stem)
def test_every_shipped_sweep_runs_in_miniature(path):
    """One seed, one step, and the two ends of any long axis."""
    write_cifar(Path("data")), write_cifar(Path("data"), 100), write_stl10(Path("data"))
    content = yaml.safe_load(path.read_text()) | {"seeds": [0]}
    if path.stem == "table3":
        assert "45 runs" in cli("sweep", "--config=sweeps/table3", "--list").ok().out
        content["grid"]["dataset"] = ["stl10"]
    for axis, values in content["grid"].items():
        content["grid"][axis] = [values[0], values[-1]] if isinstance(values, list) and len(values) > 3 else values
    Path("small.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
    flags = "--trainer.max_steps=1", "--data.batch_size=2", "--model.stride=4", "--trainer.logger=false"
    cli_forking_its_runs("sweep", "--config=small.yaml", "--output=out", *flags).ok()
    found = rows("out")
    assert len(found) == math.prod(map(len, content["grid"].values()))
    assert {(row["status"], row["steps"]) for row in found} == {("finished", "1")}
    identities = {record.read_text() for record in Path("out").rglob("run.json")}
    assert len(identities) == len(found)  # so every label changes its run
    assert "–" not in Path("out/results.md").read_text()
    assert Path("out/results.png").exists()
    assert Path("out/confusion.png").exists() == content.get("confusion", False)


def study(name):
    cli("study", name, "--output=out").ok()
    assert Path(f"out/{name}.png").read_bytes().startswith(b"\x89PNG")
    return json.loads(Path(f"out/{name}.json").read_text())


def test_the_two_forms_differ_by_less_than_the_paper_reports():
    assert all(0.01 < error < 0.22 for error in study("derivatives")["rmse"].values())


def test_one_fractional_order_fits_better_than_a_taylor_series():
    for fits in study("approximation").values():
        assert fits["interpolated"]["rmse"] < 0.4 < fits["Taylor series"]["rmse"]


def test_the_loss_vanishes_at_the_targets_order_in_both_forms():
    numbers = study("landscape")
    for form in ("interpolated", "Caputo-Fabrizio"):
        assert min(zip(numbers[form]["loss"], numbers["orders"], strict=True)) == pytest.approx((0, 1))


def test_the_peak_frequency_rises_with_the_order():
    peaks = study("responses")["peak_frequency"]
    assert peaks == sorted(peaks)
    assert peaks[0] == 0 < peaks[-1]
