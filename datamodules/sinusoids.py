"""Generated gratings whose class is their frequency."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import torch

from fracsrf_pl.datamodules.base import ImageData
from fracsrf_pl.datamodules.batches import Split
from fracsrf_pl.errors import UserError, check_range
from fracsrf_pl.seeds import generator
from fracsrf_pl.spec import DataSpec

MAX_PIXELS = 2_000_000_000


@dataclass(eq=False, kw_only=True)
class Sinusoids(ImageData):
    """Grey sinusoids of random orientation and phase."""

    size: int = 32
    """The side of an image, in pixels."""
    frequencies: list[float] = field(default_factory=lambda: [0.01, 0.1, 0.2, 0.3, 0.4])
    """One class for each, in cycles a pixel."""
    noise: float = 0.0
    """The deviation of added Gaussian noise, relative to the sinusoid's amplitude."""
    train_per_class: int = 600
    """Training images of each class, validation included."""
    test_per_class: int = 200
    """Test images of each class."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("data.", 1, train_per_class=self.train_per_class, test_per_class=self.test_per_class)
        check_range("data.", 4, 1024, size=self.size)
        check_range("data.", 0, noise=self.noise)
        for frequency in self.frequencies:
            check_range("data.", 0, 0.5, frequencies=frequency)
        if len(set(self.classes)) < max(2, len(self.frequencies)):
            raise UserError(f"data.frequencies must be two or more different numbers, not {self.frequencies}.")
        if (self.train_per_class + self.test_per_class) * len(self.classes) * self.size**2 > MAX_PIXELS:
            raise UserError("Sinusoids are limited to 2 GB. Lower data.size, train_per_class or test_per_class.")

    @property
    def classes(self) -> list[str]:
        return [f"{frequency:g}" for frequency in self.frequencies]

    @cached_property
    def spec(self) -> DataSpec:
        return DataSpec(classes=self.classes, channels=1, height=self.size, width=self.size, scale=None)

    def _read(self, split: Literal["train", "test"]) -> Split:
        count = self.train_per_class if split == "train" else self.test_per_class
        labels = torch.arange(len(self.frequencies)).repeat_interleave(count)
        random, steps = generator("sinusoids", split), torch.arange(self.size)
        parts = []
        for frequency in torch.tensor(self.frequencies)[labels].split(max(1, 2**22 // self.size**2)):
            angle, phase = 2 * math.pi * torch.rand(2, len(frequency), 1, 1, generator=random)
            distance = angle.cos() * steps + angle.sin() * steps[:, None]
            wave = torch.sin(2 * math.pi * frequency[:, None, None] * distance + phase)
            wave += self.noise * torch.randn(wave.shape, generator=random)
            parts.append((127.5 + 127.5 * wave / (1 + 3 * self.noise)).round().clamp(0, 255).byte())
        return Split(torch.cat(parts)[..., None], labels)
