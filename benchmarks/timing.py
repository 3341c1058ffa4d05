"""Side-by-side timing."""

import time
from collections.abc import Callable, Mapping

import torch


def side_by_side(tasks: Mapping[str, Callable[[], object]], rounds: int, warm_up: int = 1) -> dict[str, list[float]]:
    """Seconds for each task in each round. They take turns, so a slow spell of the machine hits them all."""
    seconds: dict[str, list[float]] = {name: [] for name in tasks}
    for turn in range(warm_up + rounds):
        for name, task in tasks.items():
            start = time.perf_counter()
            task()
            if torch.accelerator.is_available():
                torch.accelerator.synchronize()
            if turn >= warm_up:
                seconds[name].append(time.perf_counter() - start)
    return seconds
