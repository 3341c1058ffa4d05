"""Finding images that are the same picture: identical, or saved again, resized, mirrored or turned by quarters.

An image's sketch is its lowest 12 × 12 cosine coefficients, weighted by frequency and of unit length. Two images are
copies if their sketches are close, and also far closer than either is to the other images. The second test keeps
apart images that all look alike, such as X-rays of the same organ.
"""

import hashlib
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fracsrf_pl.datamodules.groups import first_alike, linked
from fracsrf_pl.datamodules.readers import Decoded
from fracsrf_pl.datamodules.resizing import LUMA
from fracsrf_pl.seeds import generator

SIDE = 12
# What is known of an image's looks. `encoding` is equal for lossless images of one size, and 0 for lossy ones.
MARK = np.dtype([("digest", np.int64), ("encoding", np.int64), ("sketch", np.float16, (SIDE, SIDE))])

_FREQUENCY = np.hypot(*np.mgrid[:SIDE, :SIDE]).astype(np.float32)
_EXACT = 0.003  # the distance that rounding leaves between identical sketches
_NEIGHBOUR, _STANDS_OUT = 12, 0.3  # a copy is nearer than this share of the way to the twelfth nearest image
_COMPARE_ALL, _LEAF, _TREES = 2048, 256, 8


class _Level(NamedTuple):
    """How far apart copies may be, in the sketches' lowest `side` × `side` coefficients."""

    side: int
    limit: float
    least_detail: float  # a pattern with fewer coefficients that matter is plain, and can match another by chance
    plain_limit: float
    is_for_any_pair: bool  # or only for those that resizing or a lossy format can have set apart


# The coarse level finds copies that have lost the finer coefficients.
_LEVELS = _Level(SIDE, 0.25, 14, 0.08, True), _Level(SIDE // 2, 0.17, 6, 0.04, False)


def number_of(content: bytes | memoryview) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


def digest_of(pixels: np.ndarray) -> int:
    """Equal for identical pixels. It is 0 for a blank image, which is nobody's copy: empty tiles are common."""
    flat = np.ascontiguousarray(pixels).reshape(-1, pixels.shape[2])
    is_blank = (flat[0] == flat[-1]).all() and np.array_equal(flat[1:], flat[:-1])
    return 0 if is_blank else number_of(flat.data)


@lru_cache(maxsize=256)
def _cosines(size: int) -> np.ndarray:
    waves = np.cos(np.pi * np.arange(SIDE)[:, None] * (np.arange(size) + 0.5) / size) / size
    waves[size:] = 0
    return waves.astype(np.float32)


def mark_of(image: Decoded) -> tuple[int, int, np.ndarray]:
    height, width, channels = image.pixels.shape
    weights = LUMA if channels == 3 else np.full(channels, 1 / channels, np.float32)
    grey = (image.pixels.astype(np.float32).reshape(-1, channels) @ weights).reshape(height, width)
    grey -= grey.mean()
    sketch = _cosines(height) @ grey @ _cosines(width).T * _FREQUENCY
    digest, length = digest_of(image.pixels), np.linalg.norm(sketch)
    is_visible = digest and length > 1e-3 * np.abs(grey).max()  # and not just rounding, as a checkerboard's is
    return digest, 0 if image.lossy else height * width, sketch / length if is_visible else 0 * sketch


def _views(sketches: Tensor) -> Iterator[Tensor]:
    """The sketches of all eight mirrors and quarter turns. Mirroring negates the odd coefficients."""
    signs = (-1.0) ** torch.arange(sketches.shape[1])
    for turned in (sketches, sketches.mT):
        for flipped in (turned, turned * signs[:, None]):
            yield from (flipped.flatten(1), (flipped * signs).flatten(1))


def _leaves(rows: Tensor, keys: Tensor, random: torch.Generator) -> Iterator[Tensor]:
    """Halve the rows along random directions until few are left. Close keys usually stay together."""
    if len(rows) <= _LEAF:
        yield rows
        return
    order = (keys[rows] @ torch.randn(keys.shape[1], generator=random)).argsort(stable=True)
    for half in rows[order].chunk(2):
        yield from _leaves(half, keys, random)


def _neighbourhoods(sketches: Tensor) -> Iterator[Tensor]:
    rows = torch.arange(len(sketches))
    if len(rows) <= _COMPARE_ALL:
        yield rows
        return
    keys = (sketches.abs() + sketches.abs().mT).flatten(1)  # the same for every view
    for tree in range(_TREES):
        yield from _leaves(rows, keys, generator("copies", tree))


def _near_pairs(marks: np.ndarray, level: _Level) -> np.ndarray:
    """The (2, pairs) indices of copies."""
    sketches = torch.from_numpy(marks["sketch"][:, : level.side, : level.side].astype(np.float32))
    sketches /= sketches.norm(dim=(1, 2), keepdim=True).clamp_min(1e-6)
    background, found = torch.full((len(marks),), 2.0), []
    for rows in _neighbourhoods(sketches):
        own = sketches[rows]
        likeness = torch.full((len(rows), len(rows)), -1.0)
        for view in _views(own):
            torch.maximum(likeness, own.flatten(1) @ view.T, out=likeness)
        distances = (2 - 2 * likeness).clamp_(min=0).sqrt_()
        rank = min(_NEIGHBOUR, len(rows) - 1)
        if rank > 1:
            nearest = distances.topk(rank + 1, largest=False).values  # each image is its own nearest
            background[rows] = background[rows].minimum(nearest[:, -1])
        first, second = (distances < level.limit).triu_(1).nonzero().T
        close = distances[first, second]
        stands_out = close < (_STANDS_OUT * background[rows[first]]).clamp_min(_EXACT)
        found.append((rows[first][stands_out], rows[second][stands_out], close[stands_out]))
    first, second, distance = map(torch.cat, zip(*found, strict=True))
    detail, encoding = 1 / sketches.pow(4).sum((1, 2)), torch.from_numpy(marks["encoding"].copy())
    alike = (encoding[first] == encoding[second]) & (encoding[first] != 0)
    is_plain = detail[first].minimum(detail[second]) < level.least_detail
    limit = torch.where(is_plain, level.plain_limit * ~alike, level.limit)
    limit = limit.minimum(_STANDS_OUT * background[first].minimum(background[second])).clamp_min(_EXACT)
    return torch.stack([first, second])[:, (distance < limit) & (~alike | level.is_for_any_pair)].numpy()


def copy_numbers(marks: np.ndarray) -> np.ndarray:
    """For each image, a number that it shares only with its copies."""
    return _copy_numbers(marks.tobytes()).copy()


@lru_cache(maxsize=1)  # every fold of a comparison has the same images
def _copy_numbers(packed_marks: bytes) -> np.ndarray:
    marks = np.frombuffer(packed_marks, MARK)
    rows = np.arange(len(marks))
    originals = np.where(marks["digest"] == 0, rows, first_alike(marks["digest"]))
    distinct = rows[(originals == rows) & marks["sketch"].any((1, 2))]
    near = [distinct[_near_pairs(marks[distinct], level)] for level in _LEVELS if len(distinct) > 1]
    return linked(len(rows), *np.hstack([np.stack([rows, originals]), *near]))
