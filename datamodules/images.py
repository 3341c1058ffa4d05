"""From image files to a network's input. Training, testing and `predict` all come through here."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from fracsrf_pl.errors import UserError
from fracsrf_pl.spec import DataSpec

T = TypeVar("T")

MAX_PIXELS = 64_000_000
SUFFIXES = {".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm"}
SUFFIXES |= {".tga", ".tif", ".tiff", ".webp", ".heic", ".heif"}  # the last two are reported, rather than overlooked
_TOO_LARGE = f"it has more than {MAX_PIXELS:,} pixels"
_BACKGROUND = (255, 255, 255, 255)

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS refuses these sooner


class UnreadableImageError(UserError):
    pass


class Header(NamedTuple):
    height: int
    width: int
    grey: bool


def is_clutter(name: str) -> bool:
    """What operating systems and editors leave in folders."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


def image_files(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The images in and below a folder, in sorted order. Links are followed, but not in circles."""
    if (real := folder.resolve()) in _above:
        return
    with os.scandir(folder) as listing:
        entries = sorted((entry.name, entry.is_dir()) for entry in listing if not is_clutter(entry.name))
    for name, is_folder in entries:
        if is_folder:
            yield from image_files(folder / name, _above | {real})
        elif os.path.splitext(name)[1].lower() in SUFFIXES:
            yield folder / name


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        # Given a path, Pillow maps the file, and then scrambles a rotated TIFF.
        with path.open("rb") as stream, Image.open(stream) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(_TOO_LARGE)
            yield image
    except Exception as error:  # Pillow's decoders raise many kinds
        known = {Image.DecompressionBombError: _TOO_LARGE, Image.UnidentifiedImageError: "it is not a readable image"}
        raise UnreadableImageError(f"{path}: {known.get(type(error), error)}") from error


def read_header(path: Path) -> Header:
    with _opened(path) as image:
        # The base class's method: PNG's own decodes the whole image, and TIFF's size is already upright.
        turned = image.format != "TIFF" and Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return Header(*(image.size if turned else image.size[::-1]), Image.getmodebase(image.mode) == "L")


def _eight_bit(image: Image.Image, mode: str) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        pixels, white = np.asarray(image, dtype=np.float32), 1 if image.mode == "F" else 65535
        if not 0 <= pixels.min() <= pixels.max() <= white:
            raise ValueError(f"its values lie outside [0, {white}]; save it with 8 or 16 bits a channel")
        image = Image.fromarray(np.rint(pixels * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, _BACKGROUND), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def read_image(path: Path, spec: DataSpec) -> np.ndarray:
    """A file as upright uint8 pixels of shape (height, width, channels)."""
    height, width, scale = spec["height"], spec["width"], spec["scale"]
    with _opened(path) as file:
        if scale is None:
            file.draft(None, (2 * max(height, width),) * 2)  # a large JPEG decodes much faster at a fraction
        ImageOps.exif_transpose(file, in_place=True)
        image = _eight_bit(file, "L" if spec["channels"] == 1 else "RGB")
        if scale is None:
            image = ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)
        elif scale != 1:
            image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
        top, left = max(0, (image.height - height) // 2), max(0, (image.width - width) // 2)
        pixels = np.atleast_3d(np.asarray(image))[top : top + height, left : left + width]
    missing = height - pixels.shape[0], width - pixels.shape[1], 0
    return np.pad(pixels, [(m // 2, m - m // 2) for m in missing], "reflect") if any(missing) else pixels.copy()


def read_each(read: Callable[[Path], T], paths: Sequence[Path]) -> list[T | UnreadableImageError]:
    """Read files on several threads. A file that cannot be read gives its error in place of a result."""

    def attempt(path: Path) -> T | UnreadableImageError:
        try:
            return read(path)
        except UnreadableImageError as error:
            return error

    threads = min(torch.get_num_threads(), 8)
    share = max(1, -(-len(paths) // threads))
    with ThreadPoolExecutor(threads) as pool:
        parts = pool.map(lambda i: [attempt(path) for path in paths[i : i + share]], range(0, len(paths), share))
        return list(chain.from_iterable(parts))


def to_floats(images: Tensor) -> Tensor:
    """uint8 (batch, y, x, channels) as floats in [0, 1] of shape (batch, channels, y, x), channels-last."""
    return images.float().div_(255).permute(0, 3, 1, 2)


def evaluation_batch(height: int, width: int) -> int:
    """Set by the image size alone, so that no setting can change a score by changing the rounding."""
    return min(max(8, 2**17 // (height * width)), 128)
