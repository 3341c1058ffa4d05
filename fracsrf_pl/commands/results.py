"""Scores, as they are stored and printed."""

import platform
from importlib.metadata import version
from typing import Any

from pytorch_lightning import Trainer

from fracsrf_pl import __version__, hardware
from fracsrf_pl.datamodules.base import ImageData
from fracsrf_pl.models.checkpoints import FORMAT
from fracsrf_pl.models.scoring import ScoredModule

Results = dict[str, Any]
_SCORES = ("accuracy", "precision", "recall", "loss")
UNSCORED: Results = {
    f"{split}_{name}": 0 if name == "samples" else None for split in ("test", "val") for name in (*_SCORES, "samples")
}


def score(trainer: Trainer, model: ScoredModule, data: ImageData, split: str, ckpt_path: str | None = None) -> Results:
    run = trainer.test if split == "test" else trainer.validate
    logged = run(model, datamodule=data, ckpt_path=ckpt_path, verbose=False)
    if not logged:
        return {}
    counts = model.confusions[split]
    samples = int(counts.sum())
    return {**logged[0], f"{split}_accuracy": int(counts.trace()) / samples, f"{split}_samples": samples}


def circumstances(trainer: Trainer) -> Results:
    return {
        "world_size": trainer.world_size,
        "hardware": hardware.describe(trainer.strategy.root_device),
        "format": FORMAT,
        "fracsrf_pl_version": __version__,
        "python_version": platform.python_version(),
        **{f"{name}_version": version(name) for name in ("torch", "pytorch_lightning", "timm")},
    }


def print_scores(results: Results) -> None:
    for split in ("val", "test"):
        if results.get(f"{split}_samples"):
            values = "  ".join(f"{split}_{name} {results[f'{split}_{name}']:.4f}" for name in _SCORES)
            print(f"{values}  ({results[f'{split}_samples']} images; precision and recall are macro averages)")
