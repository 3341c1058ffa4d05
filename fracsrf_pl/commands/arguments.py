"""Argument parsing that needs neither torch nor Lightning."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from fracsrf_pl.errors import UserError, suggestion

CONFIGS = Path(__file__).parent.parent / "configs"


class Parser(argparse.ArgumentParser):
    """Reports a mistake as the other commands do."""

    def __init__(self, command: str, description: str | None, **options: Any) -> None:
        layout = argparse.RawDescriptionHelpFormatter
        super().__init__(f"fracsrf {command}", None, description, formatter_class=layout, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help.")


def user_path(text: str) -> Path:
    return Path(text).expanduser()


def check_output(path: Path, *suffixes: str) -> None:
    """Refuse, before any work is done, a place where the output cannot go. No suffixes means a folder."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise UserError(f"--output must end in {' or '.join(suffixes)}, and {path} does not.")
    if suffixes and path.is_dir():
        raise UserError(f"--output must be a file, and {path} is a folder.")
    nearest = next(
        place for place in (path.absolute().parents if suffixes else (path, *path.absolute().parents)) if place.exists()
    )
    if not nearest.is_dir():
        raise UserError(f"Cannot write to {path}: {nearest} is a file.")


def find_config(name: str, beside: Path = Path()) -> Path:
    """A file, or else the shipped config of that name: `stl10`, `stl10.yaml` and `configs/stl10.yaml` are one."""
    path = beside / user_path(name)
    shipped = {file.relative_to(CONFIGS).as_posix().removesuffix(".yaml"): file for file in CONFIGS.rglob("*.yaml")}
    short = Path(name).as_posix().removeprefix("configs/").removesuffix(".yaml")
    if path.exists() and not path.is_dir():
        return path
    if short in shipped:
        return shipped[short]
    names = ", ".join(sorted(name for name in shipped if "/" not in name))
    raise UserError(f"There is no config {name!r}.{suggestion(short, shipped)} Give a file, or one of: {names}.")


def flattened(settings: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """{"model": {"lr": 1}} as ("model.lr", 1). Deeper mappings, such as a logger's, stay whole."""
    for key, value in settings.items():
        if not prefix and key in ("model", "data", "trainer") and isinstance(value, dict | None):
            yield from flattened(value or {}, f"{key}.")
        else:
            yield f"{prefix}{key}", value


def flags_of(settings: dict[str, Any]) -> list[str]:
    return [f"--{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in settings.items()]
