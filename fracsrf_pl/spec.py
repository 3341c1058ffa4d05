"""What a network must know about its data. A checkpoint stores it as plain values."""

from typing import TypedDict


class DataSpec(TypedDict):
    classes: list[str]
    channels: int
    height: int
    width: int
    # How a file becomes height × width. None: resized to cover it, then cropped.
    # A number: resized by that factor, whatever its size, then cropped or mirrored outwards.
    scale: float | None
