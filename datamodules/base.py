"""What every data set shares: subsets, the validation split and the loaders."""

import hashlib
import math
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from fracsrf_pl.datamodules.augment import Augmentation
from fracsrf_pl.datamodules.batches import EvaluationBatches, Split, Steps, TrainingBatches
from fracsrf_pl.datamodules.splits import hold_out, shuffled_classes, take_front
from fracsrf_pl.errors import UserError, check_range
from fracsrf_pl.spec import DataSpec

Stage = Literal["train", "val", "test"]
VAL_FRACTION = 0.1
MIN_EPOCH_STEPS = 10


@dataclass(eq=False, kw_only=True)
class ImageData(LightningDataModule):
    """Labelled images."""

    root: str = "data"
    """The folder that holds the data."""
    batch_size: int = 128
    """Images in a step, for each process."""
    fraction: float = 1.0
    """Train on this share of each class."""
    per_class: int | None = None
    """Train on this many images of each class."""
    val_fraction: float | None = None
    """The share of the training split kept for validation, 0.1 if unset. 0 trains on everything."""
    repeats: int | None = None
    """Passes over the training images in an epoch. If unset, small sets and subsets get several."""
    seed: int | None = None
    """Seeds splits, subsets, order and augmentation. If unset, it follows seed_everything."""
    translate: float = 0.125
    """The largest random shift, as a share of the side."""
    flip: bool = True
    """Mirror each image on alternate passes."""
    zoom: float = 0.0
    """Zoom in or out at random, by a factor of up to 1 + zoom."""
    rotate: float = 0.0
    """The largest random rotation, in degrees."""
    color: float = 0.0
    """The largest relative change of brightness, contrast and saturation."""
    cutout: float = 0.0
    """The side of a random blanked square, as a share of the image's."""
    stretch: float = 0.0
    """Change the aspect ratio at random, by a factor of up to 1 + stretch, and shear by up to half of stretch."""
    hue: float = 0.0
    """The largest random turn of the hue, in degrees."""
    effects: float = 0.0
    """The share of images that are made grey, negative, solarised, or blurred or sharpened."""
    mixup: float = 0.0
    """The share of images that are blended with another, along with their labels."""
    cutmix: float = 0.0
    """The share of images that have a square of another pasted in, along with its share of the label."""
    taper: float = 0.0
    """The last share of the epochs, over which all augmentation but shifts and mirroring fades out."""

    def __post_init__(self) -> None:
        super().__init__()
        check_range("data.", 1, batch_size=self.batch_size, per_class=self.per_class, repeats=self.repeats)
        check_range("data.", 0, 1, ends="(]", fraction=self.fraction)
        check_range("data.", 0, 1, ends="[)", val_fraction=self.val_fraction, translate=self.translate)
        shares = ("zoom", "color", "cutout", "stretch", "effects", "mixup", "cutmix", "taper")
        check_range("data.", 0, 1, **{name: getattr(self, name) for name in shares})
        check_range("data.", 0, 180, rotate=self.rotate, hue=self.hue)
        if self.mixup + self.cutmix > 1:
            raise UserError("data.mixup and data.cutmix are shares of the same images, so they add up to at most 1.")
        if self.per_class is not None and self.fraction != 1:
            raise UserError("Give data.fraction or data.per_class, not both.")
        self.folder = Path(self.root).expanduser()
        self.random_seed = int(os.environ.get("PL_GLOBAL_SEED", 0)) if self.seed is None else self.seed
        self._loaded: dict[Stage, Split] = {}

    @property
    def classes(self) -> list[str]:
        raise NotImplementedError

    @cached_property
    def spec(self) -> DataSpec:
        """Classes and shapes, known without downloading or decoding anything."""
        raise NotImplementedError

    def files(self) -> list[Path]:
        """The files that the data comes from."""
        return []

    def _read(self, split: Literal["train", "test"]) -> Split:
        """One of the two published splits, whole."""
        raise NotImplementedError

    def is_drawn(self, stage: Stage) -> bool:
        """Whether a split is drawn at random from the same images as the training set."""
        return stage != "test"

    @property
    def is_subset(self) -> bool:
        return self.per_class is not None or self.fraction < 1

    def fingerprint(self) -> str:
        """A digest of the classes and of the files' relative paths and sizes."""
        digest = hashlib.sha256(ascii(self.classes).encode())
        for path in self.files():
            digest.update(ascii((path.relative_to(self.folder).as_posix(), path.stat().st_size)).encode())
        return digest.hexdigest()[:16]

    def _subset(self, available: list[Tensor], published: list[Tensor]) -> Tensor:
        """The training images: the front of what is available, sized by the whole published split."""
        counts = [self.per_class or max(1, round(self.fraction * len(own))) for own in published]
        return take_front(available, counts, self.classes) if self.is_subset else torch.cat(available)

    def _load(self, stage: Stage) -> Split:
        if stage == "test":
            return self._read("test")
        whole = self._read("train")
        members = shuffled_classes(whole.labels, len(self.classes), self.random_seed)
        available, held = hold_out(members, VAL_FRACTION if self.val_fraction is None else self.val_fraction)
        # Kept now, so that asking for it after the training split does not read the files again.
        val = self._loaded.setdefault("val", Split(whole.images[held], whole.labels[held]))
        if stage == "val":
            return val
        chosen = self._subset(available, members)
        self.pool_size = len(whole)
        return Split(whole.images[chosen], whole.labels[chosen])

    def split(self, stage: Stage) -> Split:
        """A split, read and checked the first time that it is asked for."""
        if stage not in self._loaded:
            self._loaded[stage] = self._load(stage)
        return self._loaded[stage]

    def _place(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _position(self) -> tuple[int, int]:
        if self.trainer is None:
            return 0, 0
        return self.trainer.current_epoch, self.trainer.fit_loop.epoch_loop.batch_progress.current.ready

    def _passes(self, global_batch: int) -> int:
        """A hundredth of the data is seen ten times as often, and no epoch is only a few steps long."""
        count = len(self.split("train"))
        rarity = round(math.sqrt(self.pool_size / count)) if self.is_subset else 1
        return self.repeats or max(rarity, math.ceil(MIN_EPOCH_STEPS * global_batch / count))

    def _augmentation(self, epoch: int) -> Augmentation:
        how = Augmentation(*(getattr(self, name) for name in Augmentation._fields))
        if not self.taper or self.trainer is None:
            return how
        steps = math.ceil(self.trainer.num_training_batches / self.trainer.accumulate_grad_batches)
        epochs = math.ceil(self.trainer.estimated_stepping_batches / steps)
        return how.weakened(min(1, (1 - (epoch + 0.5) / epochs) / self.taper))

    def train_dataloader(self) -> TrainingBatches | Steps:
        if self.trainer and (steps := getattr(self.trainer.lightning_module, "own_steps", None)):
            return Steps(steps, self._position)
        rank, world_size = self._place()
        return TrainingBatches(
            self.split("train"),
            self.batch_size,
            self._passes(self.batch_size * world_size),
            len(self.classes),
            self._augmentation,
            self.random_seed,
            rank,
            world_size,
            self.trainer.strategy.root_device if self.trainer else torch.device("cpu"),
            self._position,
        )

    def val_dataloader(self) -> EvaluationBatches | list[EvaluationBatches]:
        return EvaluationBatches(self.split("val"), *self._place()) if len(self.split("val")) else []

    def test_dataloader(self) -> EvaluationBatches:
        return EvaluationBatches(self.split("test"), *self._place())
