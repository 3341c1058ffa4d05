"""Failures that are reported in a few lines, with no traceback."""

import difflib
import math
from collections.abc import Iterable


class RunError(Exception):
    """The run could not go on. The message says why, and what survives."""

    status = 1


class UserError(RunError, ValueError):
    """A flag, path, file or setting is wrong. The message says which, and what to do."""

    status = 2


def suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), n=3)
    return f" Did you mean {' or '.join(close)}?" if close else ""


def check_range(section: str, low: float, high: float = math.inf, *, ends: str = "[]", **values: float | None) -> None:
    """Name the first of the settings that lies outside the interval; `ends` says which ends belong to it."""
    for name, value in values.items():
        if value is None:
            continue
        above = value >= low if ends[0] == "[" else value > low
        below = value <= high if ends[1] == "]" else value < high
        if not (above and below and math.isfinite(value)):
            wanted = f"in {ends[0]}{low}, {high}{ends[1]}"
            if high == math.inf:
                wanted = f"at least {low}" if ends[0] == "[" else f"above {low}"
            raise UserError(f"{section}{name} must be {wanted}, not {value}.")
