"""Running a sweep's `fit` commands on this machine, each in a process of its own."""

import multiprocessing
import os
import runpy
import sys
from collections import deque
from collections.abc import Iterator
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from fracsrf_pl.commands.grid import SweepRun
from fracsrf_pl.files import read_json


def _fit_into_log(arguments: list[str], log: Path, directory: Path, jobs: int) -> None:
    """The body of a run's process."""
    import torch

    os.chdir(directory)
    with log.open("a") as stream:
        os.dup2(stream.fileno(), 1)
        os.dup2(stream.fileno(), 2)
    if jobs > 1:
        torch.set_num_threads(max(1, torch.get_num_threads() // jobs))
    # With several devices Lightning starts this command line again, so it has to be fit's.
    sys.argv[1:] = ["fit", *arguments]
    runpy.run_module("fracsrf_pl", run_name="__main__", alter_sys=True)


def execute(runs: list[SweepRun], logs: Path, jobs: int) -> Iterator[tuple[SweepRun, Path]]:
    """Yield each run and its log as it ends. For a finished run, `fit` only confirms that it is still the same run."""
    context: Any = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    context.set_forkserver_preload(["fracsrf_pl.commands.training"])  # so that torch is imported only once
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # a process that has asked CUDA itself cannot be forked
    logs.mkdir(parents=True, exist_ok=True)
    waiting = deque(runs)
    live: dict[Any, tuple[Any, SweepRun, Path]] = {}
    try:
        while waiting or live:
            while waiting and len(live) < jobs:
                run = waiting.popleft()
                log = logs / f"{run.cell.name},seed={run.seed}.log"
                process = context.Process(target=_fit_into_log, args=(run.arguments, log, Path.cwd(), jobs))
                process.start()
                live[process.sentinel] = process, run, log
            for sentinel in wait(list(live)):
                process, run, log = live.pop(sentinel)
                process.join()
                run.status = "failed" if process.exitcode else "finished"
                run.results = None if process.exitcode else read_json(run.folder / "results.json")
                yield run, log
    finally:
        for process, *_ in live.values():
            process.terminate()  # if the sweep is told to stop, its runs save first
        for process, *_ in live.values():
            process.join()
