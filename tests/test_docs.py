"""The docs' examples, run as written."""

import json
import os
import re
import runpy
import shlex
from pathlib import Path

import pytest
from PIL import Image

from tests.running import ROOT, cli, cli_forking_its_runs
from tests.samples import write_textures

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def test_the_tutorial(capsys):
    write_textures(Path("all"), names=("Forest", "River"), count=30, side=16, mode="RGB")
    for path in list(Path("all").rglob("*.png")):
        os.renames(path, Path("data/eurosat", "test" if int(path.stem) < 10 else "train", path.parent.name, path.name))
    short = ["--trainer.max_epochs=3", "--model.mixer_size=small"]
    extra = {"fit": short, "compare": [*short, "--folds=2", "--candidates", "fracsrf"]}
    for command in blocks("tutorial.md", "sh"):
        program, *arguments = shlex.split(command)
        assert program == "fracsrf"
        cli_forking_its_runs(*arguments, *extra.get(arguments[0], [])).ok()
    (example,) = blocks("tutorial.md", "python")
    exec(example, {})
    assert capsys.readouterr().out == "Forest\n"
    assert Path("labels.csv").read_text().count(",Forest,") == 10


def test_the_texture_example():
    write_textures(Path("data/KTH_TIPS"), names=("cotton", "linen"), count=44, side=16)
    cli(*shlex.split(blocks("textures.md", "sh")[0])[1:]).ok()
    exec(blocks("textures.md", "python")[0], names := {})
    assert names["features"].shape[0] == 8


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_the_plain_trainer_example():
    exec(blocks("own_code.md", "python")[0], names := {})
    assert names["probabilities"].shape == (16, 2)


def test_the_reference_pages_are_up_to_date():
    for page, text in runpy.run_path(str(ROOT / "docs" / "reference.py"))["pages"]().items():
        assert (ROOT / "docs" / page).read_text() == text, "Run python docs/reference.py"


def test_the_few_sample_plot_was_drawn_from_its_table():
    script = runpy.run_path(str(ROOT / "docs" / "few_samples.py"))
    with Image.open(script["PLOT"]) as plot:
        assert json.loads(plot.info["Description"]) == script["table_columns"](), "Run python docs/few_samples.py"


def test_the_layer_examples():
    examples = blocks("layers.md", "python")
    assert len(examples) == 2
    for example in examples:
        exec(example, {})


def test_the_yaml_examples():
    Path("run.yaml").write_text(blocks("commands.md", "yaml")[0])
    assert "SRFConv2d" in cli("inspect", "--config=run.yaml").ok().out
    Path("grid.yaml").write_text(blocks("experiments.md", "yaml")[0])
    assert "12 runs" in cli("sweep", "--config=grid.yaml", "--list").ok().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings], (target, anchor)
