"""What the texture networks share: how an image is prepared, and a classifier over its descriptors."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from fracsrf_pl.errors import UserError
from fracsrf_pl.layers.fisher import TAPS
from fracsrf_pl.models.textures.kernel_ridge import KernelRidge
from fracsrf_pl.models.textures.settings import TextureSettings
from fracsrf_pl.spec import DataSpec, dark_and_span
from fracsrf_pl.views import view_of

MIN_SIDE = TAPS + 1
_CHUNK_PIXELS = 2**17  # images are encoded a few at a time, so that their maps stay in cache
_OPPONENTS = [[0.299, 0.587, 0.114], [0.5, -0.5, 0.0], [0.25, 0.25, -0.5]]  # luminance, red-green, yellow-blue


def _opponents(channels: int) -> Tensor:
    """Brightness comes first. Bands that are not colours each differ from it."""
    if channels in (1, 3):
        return torch.tensor(_OPPONENTS) if channels == 3 else torch.ones(1, 1)
    return torch.cat([torch.full((1, channels), 1 / channels), torch.eye(channels) - 1 / channels])


def zoomed(images: Tensor, zoom: float) -> Tensor:
    """A smaller copy of the images, or their centres enlarged to the same size."""
    height, width = images.shape[2:]
    if zoom > 1:
        top, left = (int(side * (1 - 1 / zoom) / 2) for side in (height, width))
        images = images[:, :, top : height - top, left : width - left]
    size = round(height * min(zoom, 1)), round(width * min(zoom, 1))
    return images if zoom == 1 else nn.functional.interpolate(images, size, mode="bicubic", antialias=True)


def in_chunks(images: Tensor) -> tuple[Tensor, ...]:
    return images.split(max(1, _CHUNK_PIXELS // (images.shape[2] * images.shape[3])))


class TextureNetwork(nn.Module):
    """Takes a batch of images, as `spec.Batch` describes them, and gives class scores."""

    smallest_view: ClassVar[int]  # in pixels; a zoom that gives less is left out
    classifier: KernelRidge
    opponents: Tensor
    levels: Tensor

    def __init__(self, spec: DataSpec, settings: TextureSettings) -> None:
        super().__init__()
        self.spec, self.settings = spec, settings
        side = min(spec["height"], spec["width"])
        if side < MIN_SIDE:
            size = f"{spec['height']}×{spec['width']}"
            raise UserError(
                f"Images of {size} are too small for the texture filters, which need {MIN_SIDE}×{MIN_SIDE}."
            )
        self.zooms = [1.0, *(zoom for zoom in settings.zooms if zoom > 1 or side * zoom >= self.smallest_view)]
        self.register_buffer("opponents", _opponents(spec["channels"]), False)
        self.register_buffer("levels", torch.stack(dark_and_span(spec)), False)

    def summary(self) -> dict[str, int]:
        """How many parameters, layers and learned layers are in use."""
        raise NotImplementedError

    def _descriptors(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def _zooms_and_turns(self) -> list[tuple[float, int]]:
        return [(zoom, 0) for zoom in self.zooms]

    def views(self, images: Tensor) -> list[Tensor]:
        """The images, and then the other ways in which training sees them."""
        return [view_of(zoomed(images, zoom), turn) for zoom, turn in self._zooms_and_turns()]

    def standardized(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The opponent channels, centred and in units of their joint contrast; and the tones so removed."""
        if "levels" in self.spec:
            dark, span = self.levels
            images = (images - dark) / span
        channels = (images.movedim(1, 3) @ self.opponents.T).movedim(3, 1).contiguous()
        mean = channels.mean((2, 3), keepdim=True)
        centred = channels - mean
        spread = centred.square().mean((2, 3), keepdim=True).sqrt() + 1 / 255
        contrast = spread.square().sum(1, keepdim=True).sqrt()
        return centred / contrast, torch.cat([mean, spread.log()], 1).flatten(1)

    def features(self, images: Tensor) -> Tensor:
        """The tones and every kept layer's descriptors, (batch, features), for use with any other classifier."""
        chunks = [images] if torch.compiler.is_compiling() else in_chunks(images)
        return torch.cat([self._descriptors(chunk) for chunk in chunks])

    def scores_and_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if not self.classifier.fitted:
            raise UserError("This texture model has no classifier yet. Repeat its `fit` command to finish it.")
        features = self.features(images)
        return self.classifier(features), features

    def forward(self, images: Tensor) -> Tensor:
        return self.scores_and_features(images)[0]
