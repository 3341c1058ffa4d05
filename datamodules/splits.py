"""Stratified, seeded splits. Each class is shuffled once: subsets are its front, held-out images its back."""

import torch
from torch import Tensor

from fracsrf_pl.errors import UserError
from fracsrf_pl.seeds import generator


def shuffled_classes(labels: Tensor, classes: int, seed: int) -> list[Tensor]:
    """For each class, the indices of its images in a random order."""
    members = labels.argsort(stable=True).split(labels.bincount(minlength=classes).tolist())
    return [own[torch.randperm(len(own), generator=generator(seed, "split", c))] for c, own in enumerate(members)]


def hold_out(members: list[Tensor], fraction: float) -> tuple[list[Tensor], Tensor]:
    """Take a share off the back of each class: at least one image, but never its last."""
    counts = [min(max(1, round(fraction * len(own))), len(own) - 1) if fraction else 0 for own in members]
    kept = [own[: len(own) - count] for own, count in zip(members, counts, strict=True)]
    return kept, torch.cat([own[len(front) :] for own, front in zip(members, kept, strict=True)])


def take_front(members: list[Tensor], counts: list[int], names: list[str]) -> Tensor:
    for own, count, name in zip(members, counts, names, strict=True):
        if count > len(own):
            raise UserError(
                f"The subset needs {count} images of class {name!r}, but {len(own)} are left for training. "
                "Lower data.per_class or data.fraction, or hold out less with data.val_fraction."
            )
    return torch.cat([own[:count] for own, count in zip(members, counts, strict=True)])
