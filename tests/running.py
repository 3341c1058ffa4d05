"""Runs the real command line, in a process forked from one that has already imported torch."""

import json
import multiprocessing
import os
import runpy
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parent.parent
needs_compiler = pytest.mark.skipif(torch.__version__ < (2, 10), reason="this torch cannot compile on Python 3.14")
# NiN has batch norm, dropout and learned σ; at 8 px it trains in a second.
TINY = [
    "--config=sinusoids",
    "--model.backbone=nin",
    "--model.stride=2",
    "--model.dropout=0.2",
    "--model.lr=0.005",
    "--model.sigma_lr=0.03",
    "--data.size=8",
    "--data.train_per_class=20",
    "--data.test_per_class=7",
    "--data.batch_size=10",
    "--data.repeats=1",
    "--data.flip=true",
    "--data.translate=0.2",
    "--trainer.max_epochs=2",
    "--trainer.precision=32-true",
    "--trainer.accelerator=cpu",
]
METHODS = {
    "cnn": ["--config=folder"],
    "joint": ["--config=textures"],
    "stacks": ["--config=textures", "--model.design=stacks", "--model.steps=8"],
}

os.environ["PYTHONPATH"] = str(ROOT)  # where the server that forks them finds tests.warm
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.warm"])


def _main(arguments, directory, environment, out, err):
    os.setsid()
    os.chdir(directory)
    os.environ.update(environment)
    sys.path.insert(0, environment["PYTHONPATH"])
    for descriptor, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    if "FORK_RUNS" in environment:
        fork = multiprocessing.get_context("fork")
        multiprocessing.get_context = lambda _: fork
    sys.argv[1:] = arguments
    runpy.run_module("fracsrf_pl", run_name="__main__", alter_sys=True)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def ok(self):
        assert self.status == 0, self.out + self.err
        return self

    def failed(self, *words, status=2):
        assert self.status == status, self.out + self.err
        assert "Traceback" not in self.err
        for word in words:
            assert str(word) in self.err
        return self


class Started:
    def __init__(self, *arguments, **environment):
        self.out, self.err = (tempfile.NamedTemporaryFile("r", errors="replace") for _ in range(2))  # noqa: SIM115
        environment = {"PYTHONPATH": str(ROOT), **{key: str(value) for key, value in environment.items()}}
        details = [str(argument) for argument in arguments], Path.cwd(), environment, self.out.name, self.err.name
        self.process = _context.Process(target=_main, args=details)
        self.process.start()

    def wait(self, seconds=300):
        self.process.join(seconds)
        if self.process.is_alive():
            os.killpg(self.process.pid, 9)
            raise AssertionError(f"still running after {seconds} s:\n{self.out.read()}{self.err.read()}")
        with self.out, self.err:
            return Outcome(self.process.exitcode, self.out.read(), self.err.read())


def cli(*arguments, **environment):
    return Started(*arguments, **environment).wait()


def cli_forking_its_runs(*arguments):
    """For a sweep whose processes are not what is tested, which then need not import torch again in a server."""
    return cli(*arguments, FORK_RUNS=1)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def into(folder):
    return f"--trainer.default_root_dir={folder}"


def last(folder):
    return Path(folder, "checkpoints", "last.ckpt")


def results(folder):
    return json.loads(Path(str(folder), "results.json").read_text())


def saved(folder):
    return torch.load(last(folder), weights_only=True, map_location="cpu")


def assert_same_weights(first, second, tolerance=0.0):
    torch.testing.assert_close(saved(first)["state_dict"], saved(second)["state_dict"], rtol=0, atol=tolerance)
