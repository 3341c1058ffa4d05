import os
import tempfile

os.environ["OMP_NUM_THREADS"] = "1"  # before torch: the tests run side by side, and some compare bit for bit
os.environ["XDG_CACHE_HOME"] = os.path.join(tempfile.gettempdir(), f"fracsrf-tests-{os.getuid()}")

import pytest
import torch
from hypothesis import settings

from fracsrf_pl.allocator import spare_full_collections
from tests.running import METHODS, TINY, cli, into
from tests.samples import write_textures

spare_full_collections()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny") / "run"
    cli("fit", *TINY, into(folder)).ok()
    return folder


@pytest.fixture(scope="session")
def textures(tmp_path_factory):
    return write_textures(tmp_path_factory.mktemp("textures"), names=("=1+1", "<b>$\\x$", "é grain"), count=12)


@pytest.fixture(scope="session", params=list(METHODS))
def folder_run(request, tmp_path_factory, textures):
    """A finished run of each method on a folder whose class names would trip a spreadsheet, a page or a plot."""
    folder = tmp_path_factory.mktemp(request.param) / "run"
    short = ["--data.batch_size=4", "--trainer.max_epochs=2"] if request.param == "cnn" else []
    cli("fit", *METHODS[request.param], "--data.root", textures, *short, into(folder)).ok()
    return folder
