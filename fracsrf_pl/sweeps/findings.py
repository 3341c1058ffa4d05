"""A comparison in words: its table, its verdict, its methods for a paper, and the command to run next."""

import shlex
from typing import Any

import numpy as np

from fracsrf_pl import __version__
from fracsrf_pl.errors import counted
from fracsrf_pl.sweeps.candidates import Candidate
from fracsrf_pl.sweeps.comparison import Comparison

Row = dict[str, Any]
_FILTERS = {
    "fracsrf": "FracSRF filters (Saldanha et al., 2021)",
    "srf": "structured receptive fields (Jacobsen et al., 2016)",
    "conv": "plain convolutions",
}
_OPTIMIZERS = {"adamw": "AdamW", "muon": "Muon", "sgd": "SGD"}


def _scored(comparison: Comparison) -> list[Row]:
    return [row for row in comparison.rows if not row["note"]]


def _standing(row: Row) -> str:
    return "better" if row["difference_low"] > 0 else "worse" if row["difference_high"] < 0 else "no clear difference"


def _listed(names: list[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def table(comparison: Comparison) -> list[list[str]]:
    first = _scored(comparison)[0]
    lines = [["Candidate", "Balanced accuracy, %", "AUROC", "Parameters", "Seconds a fold"]]
    lines[0] += [f"Points above {first['candidate']}", "Finding"]
    for row in comparison.rows:
        if row["note"]:
            lines.append([row["candidate"], *"–" * 5, "not run" if "weights" in row["note"] else "unfinished"])
            continue
        score = "{:.1f} ({:.1f} to {:.1f})".format(*(100 * row[key] for key in ("balanced_accuracy", "low", "high")))
        points = "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * row[f"difference{x}"] for x in ("", "_low", "_high")))
        cost = [f"{row['auroc']:.3f}", f"{row['parameters']:,}", f"{row['seconds']:.0f}"]
        lines.append([row["candidate"], score, *cost, *(["", ""] if row is first else [points, _standing(row)])])
    return lines


def data_line(comparison: Comparison) -> str:
    images, groups, classes = len(comparison.labels), comparison.groups.max() + 1, len(np.unique(comparison.labels))
    return (
        f"{counted(images, 'image')}{f' in {groups:,} groups' * bool(groups < images)}, {classes:,} classes and "
        f"{comparison.fold_count} folds. Chance is {1 / classes:.1%}. The brackets are 95% intervals."
    )


def verdict(comparison: Comparison) -> list[str]:
    first, *others = rows = _scored(comparison)
    name, lines = first["candidate"], []
    if max(row["low"] for row in rows) <= 1 / len(np.unique(comparison.labels)):
        lines.append("No candidate is clearly better than chance.")
    for row in others:
        if _standing(row) == "better":
            lines.append(
                f"{name} loses to {row['candidate']}, which is clearly better, by {100 * row['difference']:.1f} points."
            )
    if worse := [row["candidate"] for row in others if _standing(row) == "worse"]:
        lines.append(f"{name} is clearly better than {_listed(worse)}.")
    if level := [row["candidate"] for row in others if _standing(row) == "no clear difference"]:
        lines.append(f"There is no clear difference between {name} and {_listed(level, 'or')}.")
    return lines + [f"{row['candidate']} has no score: {row['note']}." for row in comparison.rows if row["note"]]


def _recipe(comparison: Comparison, candidate: Candidate) -> str:
    app, results = candidate.app, comparison.runs[candidate.name][0].results()
    if app.method == "fisher":
        return f"{candidate.name}, texture filters learned by Fisher's criterion, with a kernel ridge classifier"
    model = app.config_init.model
    return (
        f"{candidate.name}, the network {model.backbone} with {_FILTERS[model.layer]}, trained from "
        f"{'pretrained' if model.pretrained else 'random'} weights for {results['steps']:,} steps of "
        f"{app.datamodule.batch_size * results['world_size']} images with {_OPTIMIZERS[model.optimizer]}"
    )


def methods(comparison: Comparison) -> str:
    data, scored = comparison.folds[0], [candidate for candidate in comparison.candidates if not candidate.problem]
    folds = "the folds that come with the data" if data.samples.folds else f"stratified folds (seed {data.random_seed})"
    together = ["group of images"] * any(data.samples.groups)
    together += ["set of near-identical images"] * (getattr(data, "copies", None) == "auto")
    unused = data.samples.given.count("test") * (not data.samples.folds)
    sentences = [
        f"We compared {counted(len(scored), 'method')} by {comparison.fold_count}-fold cross-validation on "
        f"{counted(len(comparison.labels), 'image')} of {len(data.classes)} classes, using fracsrf_pl {__version__}.",
        f"Every method had the same {folds.removeprefix('the ')}"
        + (f", and no {_listed(together, 'or')} was on both sides of a split." if together else "."),
        f"The {counted(unused, 'image')} of the data's own test split were not used." * bool(unused),
        f"The methods were: {'; '.join(_recipe(comparison, candidate) for candidate in scored)}.",
        "Each was trained once a fold with fixed settings, and its final weights were scored.",
        "Balanced accuracy (the mean of the classes' recalls) and AUROC (each class against the rest, averaged) were "
        "computed from the pooled out-of-fold predictions.",
        "Their 95% intervals are Wilson intervals at the effective sample size given by a jackknife over groups.",
        f"Differences from {scored[0].name} were paired by image, and their 95% intervals follow the corrected "
        "resampled t-test of Nadeau and Bengio (2003), which allows for the training images that folds share, and "
        "are at least as wide as those of a paired test over groups. They are not adjusted for the number of methods."
        * (len(scored) > 1),
    ]
    return " ".join(filter(None, sentences))


def next_step(comparison: Comparison) -> tuple[str, str]:
    """Advice, and the command that trains the candidate with the highest score on all the data."""
    best = max(_scored(comparison), key=lambda row: row["balanced_accuracy"])["candidate"]
    candidate, data = next(x for x in comparison.candidates if x.name == best), comparison.folds[0]
    flags = [*candidate.arguments, "--data.val_fraction=0"]
    if "test" in data.samples.given and not data.samples.folds:
        purpose = "train it on all the training images, and score it on the test split that the folds left alone"
    else:
        purpose, flags = "train it on all the images", [*flags, "--data.test_fraction=0", "--test=false"]
    return f"{best} has the highest score. To {purpose}:", shlex.join(["fracsrf", "fit", *flags])
