"""A user's own folder of images."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from fracsrf_pl.datamodules.base import VAL_FRACTION, ImageData, Stage
from fracsrf_pl.datamodules.batches import Split
from fracsrf_pl.datamodules.images import UnreadableImageError, read_each, read_header, read_image
from fracsrf_pl.datamodules.listing import Classes, list_folder
from fracsrf_pl.datamodules.splits import hold_out, shuffled_classes
from fracsrf_pl.errors import UserError, check_range
from fracsrf_pl.spec import DataSpec

T = TypeVar("T")
_CHUNK = 256
_MOST_NAMED = 20


def _read_all(read: Callable[[Path], T], paths: Sequence[Path], activity: str) -> Iterator[T]:
    """Read every file, and then name those that could not be read."""
    failures = []
    with tqdm(total=len(paths), desc=activity, unit="image", delay=2, leave=False, disable=None) as progress:
        for start in range(0, len(paths), _CHUNK):
            for result in read_each(read, paths[start : start + _CHUNK]):
                if isinstance(result, UnreadableImageError):
                    failures.append(str(result))
                else:
                    yield result
                progress.update()
    if failures:
        more = [f"and {len(failures) - _MOST_NAMED} more"] if len(failures) > _MOST_NAMED else []
        raise UserError("\n  ".join(["Repair or remove these images:", *failures[:_MOST_NAMED], *more]))


class ImageFiles:
    """Images that are decoded each time they are asked for."""

    def __init__(self, paths: list[Path], spec: DataSpec) -> None:
        self.paths, self.read = paths, partial(read_image, spec=spec)
        self.shape = torch.Size([len(paths), spec["height"], spec["width"], spec["channels"]])

    def __getitem__(self, indices: Tensor) -> Tensor:
        pixels = np.empty((len(indices), *self.shape[1:]), np.uint8)
        for i, image in enumerate(_read_all(self.read, [self.paths[i] for i in indices.tolist()], "Reading")):
            pixels[i] = image
        return torch.from_numpy(pixels)


@dataclass(eq=False, kw_only=True)
class ImageFolder(ImageData):
    """One folder for each class, or train/ with val/ or test/."""

    test_fraction: float = 0.2
    """The share kept for testing where there is no test/ folder."""
    max_side: int = 224
    """Images take the training set's median size, shrunk so that no side is longer than this."""
    keep_scale: bool = False
    """Resize every image by the same factor, then crop or mirror it, rather than fitting each to the size."""
    memory_mb: int = 1000
    """A split that would take more memory than this is read from disk in every epoch."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("data.", 0, 1, ends="[)", test_fraction=self.test_fraction)
        check_range("data.", 8, 2048, max_side=self.max_side)
        check_range("data.", 0, memory_mb=self.memory_mb)

    @cached_property
    def _listing(self) -> dict[str, Classes]:
        return list_folder(self.folder)

    @property
    def classes(self) -> list[str]:
        return list(self._listing["train"])

    def files(self) -> list[Path]:
        return [path for split in sorted(self._listing) for path in self._given(split)[0]]

    def is_drawn(self, stage: Stage) -> bool:
        return stage not in self._listing

    def _given(self, split: str) -> tuple[list[Path], Tensor]:
        groups = [self._listing[split].get(name, []) for name in self.classes]
        labels = torch.arange(len(groups)).repeat_interleave(torch.tensor([len(group) for group in groups]))
        return [path for group in groups for path in group], labels

    @cached_property
    def assignment(self) -> dict[str, tuple[list[Path], Tensor]]:
        """Each split's files and labels."""
        paths, labels = self._given("train")
        self.pool_size = len(paths)
        members = shuffled_classes(labels, len(self.classes), self.random_seed)
        rest_is_test = self.per_class is not None and len(self._listing) == 1
        val_fraction = (0 if rest_is_test else VAL_FRACTION) if self.val_fraction is None else self.val_fraction
        pool, test = hold_out(members, self.test_fraction if self.is_drawn("test") and not rest_is_test else 0)
        available, val = hold_out(pool, val_fraction if self.is_drawn("val") else 0)
        train = self._subset(available, pool)
        if rest_is_test:
            test = torch.cat([own[self.per_class :] for own in available])
        drawn = {"train": train, "val": val, "test": test}
        made = {split: ([paths[i] for i in chosen.tolist()], labels[chosen]) for split, chosen in drawn.items()}
        return made | {split: self._given(split) for split in self._listing if split != "train"}

    @cached_property
    def spec(self) -> DataSpec:
        """Grey if every training image is, and of their median size."""
        headers = list(_read_all(read_header, self.assignment["train"][0], "Measuring"))
        sides = [statistics.median_low(h.height for h in headers), statistics.median_low(h.width for h in headers)]
        scale = min(1.0, self.max_side / max(sides))
        height, width = (max(1, round(scale * side)) for side in sides)
        channels = 1 if all(header.grey for header in headers) else 3
        return DataSpec(
            classes=self.classes,
            channels=channels,
            height=height,
            width=width,
            scale=scale if self.keep_scale else None,
        )

    def _load(self, stage: Stage) -> Split:
        paths, labels = self.assignment[stage]
        files = ImageFiles(paths, self.spec)
        if files.shape.numel() <= self.memory_mb * 2**20:
            return Split(files[torch.arange(len(paths))], labels)
        for _ in _read_all(files.read, paths, "Checking"):
            pass  # so that a corrupt file is named now, and not hours into the run
        return Split(files, labels)
