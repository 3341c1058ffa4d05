import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch

from fracsrf_pl.datamodules import read_image
from fracsrf_pl.errors import RunError
from fracsrf_pl.models import exporting
from fracsrf_pl.models.checkpoints import load_network
from tests.running import cli, last, results, saved

LOAD_ALONE = """
import json, sys, torch
sys.modules["fracsrf_pl"] = None
extra = {"classes": ""}
program = torch.export.load("model.pt2", extra_files=extra)
print(json.dumps([json.loads(extra["classes"]), program.module()(torch.load("images.pt")).tolist()]))
"""


def rows(path):
    with open(path, newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def test_predict_agrees_with_testing_and_keeps_names_as_text(folder_run, textures):
    flags = "--output=out/labels.csv", "--probabilities", "--embeddings"
    cli("predict", "--ckpt_path", last(folder_run), "--input", textures, *flags).ok()
    found = {row["path"]: row for row in rows("out/labels.csv")}
    assert len(found) == 36
    tested = [row for row in rows(folder_run / "predictions.csv") if row["split"] == "test"]
    assert {row["label"] for row in tested} == {"<b>$\\x$", "'=1+1", "é grain"}
    for row in tested:
        own = found[str(textures / row["path"].removeprefix("'"))]
        assert own["label"] == row["predicted"]
        for name in results(folder_run)["classes"]:
            assert float(own[f"p_{name}"]) == pytest.approx(float(row[f"p_{name}"]), abs=1e-4)
    network = load_network(last(folder_run))
    _, (features,) = network.scores_and_features(read_image(own["path"], network.spec)[None])
    assert [float(own[key]) for key in own if key.startswith("e_")] == pytest.approx(features.tolist(), abs=1e-3)


def test_an_unreadable_image_is_reported_and_the_rest_are_labelled(tiny_run, textures):
    shutil.copytree(textures / "é grain", "@new")
    Path("@new/5.png").write_text("broken")
    command = "predict", "--ckpt_path", last(tiny_run), "--output=labels.csv", "--input"
    cli(*command, "@new").failed("5.png", status=1)
    assert len(rows("labels.csv")) == 11
    cli(*command, "@new/0.png").ok()
    cli(*command, "@new/5.png").failed("5.png")
    cli(*command, "nothing").failed("nothing")
    assert [row["path"] for row in rows("labels.csv")] == ["'@new/0.png"]


def test_onnx_is_one_file_that_takes_any_batch(folder_run):
    cli("export", "--ckpt_path", last(folder_run), "--output=model.onnx").ok()
    assert [path.name for path in Path().iterdir()] == ["model.onnx"]
    network, session = load_network(last(folder_run)), onnxruntime.InferenceSession("model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == network.spec["classes"]
    assert {node.domain for node in onnx.load("model.onnx").graph.node} == {""}
    images = torch.rand(7, 1, 32, 32)
    found = torch.from_numpy(session.run(None, {"images": images.numpy()})[0])
    torch.testing.assert_close(found, network(images), atol=1e-4, rtol=1e-4)


def test_pt2_runs_without_this_package(folder_run):
    cli("export", "--ckpt_path", last(folder_run), "--output=model.pt2").ok()
    torch.save(images := torch.rand(5, 1, 32, 32), "images.pt")
    classes, scores = json.loads(
        subprocess.run([sys.executable, "-c", LOAD_ALONE], capture_output=True, check=True).stdout
    )
    network = load_network(last(folder_run))
    assert classes == network.spec["classes"]
    torch.testing.assert_close(torch.tensor(scores), network(images), atol=1e-4, rtol=1e-4)


def test_an_export_that_disagrees_is_not_kept(tiny_run, monkeypatch):
    wrong = exporting.to_compact(load_network(last(tiny_run)))
    wrong.mean += 0.1
    monkeypatch.setattr(exporting, "to_compact", lambda network: wrong)
    with pytest.raises(RunError, match="differ"):
        exporting.export_network(load_network(last(tiny_run)), Path("model.pt2"))
    assert not list(Path().iterdir())


def test_the_page_is_self_contained_and_names_stay_text(folder_run):
    cli("inspect", "--ckpt_path", last(folder_run), "--output=page.html", "--figures=pdf").ok()
    page = Path("page.html").read_text()
    assert Path("page_figures/confusion_matrix.pdf").read_bytes().startswith(b"%PDF")
    wrong = [row for row in rows(folder_run / "predictions.csv") if row["label"] != row["predicted"]]
    assert page.count("<figure>") == sum(row["split"] == "test" for row in wrong)
    assert page.count("src=") == page.count('src="data:image/png') >= 4
    assert "&lt;b&gt;$" in page
    assert "<b>$" not in page
    assert f"{results(folder_run)['test_accuracy']:.1%}" in page
    own = {None: "How the filters moved", "joint": "Fisher layers", "stacks": "Depth and separability"}
    assert own[saved(folder_run)["hyper_parameters"].get("design")] in page


def test_inspecting_a_config_lists_the_swaps_and_reads_no_data():
    printed = cli("inspect", "--config=stl10").ok().out
    assert all(text in printed for text in ("Swapped: 3", "0.mlp.2: 1×1 kernel", "329,037"))
    assert not list(Path().iterdir())


@pytest.mark.parametrize("command", [["export"], ["inspect"], ["predict", "--input=."]])
def test_an_output_of_the_wrong_kind_is_refused(tiny_run, command):
    cli(*command, "--ckpt_path", last(tiny_run), "--output", last(tiny_run)).failed("--output must end in")


@pytest.mark.parametrize(
    ("command", "name"), [("export", "a.onnx"), ("export", "a.pt2"), ("inspect", "a.html"), ("predict", "a.csv")]
)
def test_only_a_commands_own_output_is_replaced(tiny_run, textures, command, name):
    arguments = [command, *["--input", textures] * (command == "predict"), "--output", name, "--ckpt_path"]
    Path(name).write_text("path,label\nmine")
    cli(*arguments, last(tiny_run)).failed(name, "--overwrite")
    assert Path(name).read_text() == "path,label\nmine"
    shutil.copyfile(last(tiny_run), name)
    cli(*arguments, name, "--overwrite").failed("inputs")
    cli(*arguments, last(tiny_run), "--overwrite").ok()
    cli(*arguments, last(tiny_run)).ok()
