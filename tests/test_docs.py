"""The docs' examples, run as written."""

import re
import shlex
from pathlib import Path

import pytest

from tests.running import ROOT, cli
from tests.samples import write_textures

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def test_the_tutorial_and_the_texture_example(capsys):
    write_textures(Path("data/KTH_TIPS"), names=("cotton", "linen"), count=44, side=16)
    for command in blocks("tutorial.md", "sh"):
        program, *arguments = shlex.split(command)
        assert program == "fracsrf"
        cli(*arguments, *["--trainer.max_epochs=3"] * (arguments[0] == "fit")).ok()
    (example,) = blocks("tutorial.md", "python")
    exec(example, {})
    assert capsys.readouterr().out == "cotton\n"
    assert Path("labels.csv").read_text().count(",cotton,") == 44
    exec(blocks("textures.md", "python")[0], names := {})
    assert names["features"].shape[0] == 8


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
    targets = re.findall(r"\]\((?!http)([\w./-]+\.\w+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
