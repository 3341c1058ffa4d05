"""Draws images/few_samples.png from the first table under "Few samples" in results.md."""

import json
import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent
PLOT = DOCS / "images" / "few_samples.png"
ALL_IMAGES = 50_000


def table_columns() -> dict[str, list[str]]:
    section = (DOCS / "results.md").read_text(encoding="utf-8").partition("## Few samples")[2]
    lines = re.findall(r"(?:\|.*\n)+", section)[0].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return {name: cells for name, *cells in zip(header, *rows, strict=True)}


def main() -> None:
    columns = table_columns()
    counts = [int(cell.replace(",", "")) for cell in columns["Images"]]
    figure = Figure((7, 4), dpi=110, layout="constrained")
    axes = figure.subplots()
    for name, style in (("FracSRF-NiN", "o-"), ("Plain NiN", "s--")):
        scores = [cell.strip("*").partition(" ± ") for cell in columns[name]]
        means, spreads = ([float(score[part] or 0) for score in scores] for part in (0, 2))
        axes.errorbar(counts, means, spreads, fmt=style, markersize=4, capsize=3, label=name)
    axes.set(xscale="log", xlabel="Training images, and their share of CIFAR-10", ylabel="Test accuracy, %")
    axes.set_xticks(counts, [f"{count:,}\n{100 * count / ALL_IMAGES:g}%" for count in counts])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(PLOT, metadata={"Description": json.dumps(columns)})  # so that a test can tell when it is stale


if __name__ == "__main__":
    main()
