"""A sweep's results as a CSV of runs, a Markdown table of mean ± deviation, and plots."""

import csv
import io
import re
import statistics
from pathlib import Path
from typing import Any

import torch
from matplotlib import rc_context
from matplotlib.figure import Figure

from fracsrf_pl.commands.grid import Cell, Sweep, SweepRun
from fracsrf_pl.files import as_cell, write_text
from fracsrf_pl.models.checkpoints import KEY, read_checkpoint
from fracsrf_pl.pictures import STYLE, draw_confusion, save_figure

_PERCENTAGES = ("_accuracy", "_precision", "_recall")


def _values(runs: list[SweepRun], cell: Cell, metric: str) -> list[float]:
    found = [run.results.get(metric) for run in runs if run.cell is cell and run.results]
    return [value * (100 if metric.endswith(_PERCENTAGES) else 1) for value in found if isinstance(value, int | float)]


def _title(metric: str) -> str:
    return f"{metric}, %" if metric.endswith(_PERCENTAGES) else metric


def _csv(runs: list[SweepRun]) -> str:
    rows = [{**(run.results or {}), **run.cell.labels, "seed": run.seed, "status": run.status} for run in runs]
    columns = list(dict.fromkeys([*runs[0].cell.labels, "seed", "status", *(key for row in rows for key in row)]))
    text = io.StringIO()
    lines: list[list[Any]] = [columns, *([row.get(column) for column in columns] for row in rows)]
    for values in lines:
        csv.writer(text, lineterminator="\n").writerow([as_cell(v) if isinstance(v, str) else v for v in values])
    return text.getvalue()


def _spread(values: list[float]) -> str:
    if len(set(values)) == 1 and isinstance(values[0], int):
        return f"{values[0]:,}"
    if len(values) < 2:
        return f"{values[0]:.2f}" if values else "–"
    return f"{statistics.mean(values):.2f} ± {statistics.stdev(values):.2f}"


def _markdown(sweep: Sweep, runs: list[SweepRun], metrics: list[str]) -> str:
    header = [*sweep.cells[0].labels, *map(_title, metrics), "seeds"]
    rows = [header, ["---"] * len(header)]
    for cell in sweep.cells:
        done = sum(run.cell is cell and run.results is not None for run in runs)
        spreads = (_spread(_values(runs, cell, metric)) for metric in metrics)
        rows.append([*cell.labels.values(), *spreads, f"{done} of {len(sweep.seeds)}"])
    escaped = ([re.sub(r"([|\\<>*`\[\]&])", r"\\\1", " ".join(text.split())) for text in row] for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in escaped)


def _plain(text: str) -> str:
    return text.replace("$", r"\$")  # or matplotlib would read it as maths


def _plot(sweep: Sweep, runs: list[SweepRun], metric: str) -> Figure:
    """The first axis of the grid runs along x, and each combination of the others is a series."""
    axis = next(iter(sweep.cells[0].labels), "")
    ticks = list(dict.fromkeys(cell.labels.get(axis, "") for cell in sweep.cells))
    series: dict[str, dict[int, list[float]]] = {}
    for cell in sweep.cells:
        if values := _values(runs, cell, metric):
            name = ", ".join(list(cell.labels.values())[1:])
            series.setdefault(name, {})[ticks.index(cell.labels.get(axis, ""))] = values
    ordered = all(re.fullmatch(r"[\d.e-]+", tick) for tick in ticks)
    figure = Figure((8, 4.5), layout="constrained")
    axes: Any = figure.subplots()
    for number, (name, points) in enumerate(series.items()):
        if sweep.relative and 0 not in points:
            continue
        scale = 100 / (statistics.mean(points[0]) or 1) if sweep.relative else 1
        means = [scale * statistics.mean(values) for values in points.values()]
        errors = [scale * statistics.stdev(values) if len(values) > 1 else 0 for values in points.values()]
        offset = 0 if ordered else 0.6 * (number - (len(series) - 1) / 2) / len(series)
        style = "o-" if ordered else "os^Dv"[number // 10 % 5]
        axes.errorbar([x + offset for x in points], means, errors, fmt=style, capsize=3, label=_plain(name))
    relative = f"{metric}, % of its value at {ticks[0]}"
    axes.set_xticks(range(len(ticks)), map(_plain, ticks))
    axes.set(xlabel=_plain(axis), ylabel=_plain(relative if sweep.relative else _title(metric)))
    axes.set_xlim(-0.5, len(ticks) - 0.5)
    axes.grid(axis="y", alpha=0.3)
    if any(axes.get_legend_handles_labels()[1]):
        figure.legend(loc="outside right upper")
    return figure


def _confusions(sweep: Sweep, runs: list[SweepRun], split: str) -> Figure:
    """Each cell's confusion matrix, summed over its seeds."""
    columns = min(3, len(sweep.cells))
    rows = -(-len(sweep.cells) // columns)
    figure = Figure((4 * columns, 4 * rows), layout="constrained")
    for number, cell in enumerate(sweep.cells, 1):
        saved = [read_checkpoint(r.folder / "checkpoints" / "last.ckpt") for r in runs if r.cell is cell and r.results]
        if counts := [each[KEY]["confusions"][split] for each in saved if split in each[KEY]["confusions"]]:
            axes = figure.add_subplot(rows, columns, number, title=_plain(", ".join(cell.labels.values())))
            draw_confusion(axes, torch.stack(counts).sum(0), saved[0]["hyper_parameters"]["spec"]["classes"])
    return figure


def write_tables(sweep: Sweep, runs: list[SweepRun], output: Path) -> str:
    """Write them all, and return the Markdown."""
    split = "test" if any(run.results and run.results["test_samples"] for run in runs) else "val"
    metrics = sweep.metrics or [f"{split}_accuracy"]
    table = _markdown(sweep, runs, metrics)
    write_text(output / "results.csv", _csv(runs))
    write_text(output / "results.md", table)
    with rc_context(STYLE):
        save_figure(_plot(sweep, runs, metrics[0]), output / "results.png")
        if sweep.confusion:
            save_figure(_confusions(sweep, runs, split), output / "confusion.png")
    return table
