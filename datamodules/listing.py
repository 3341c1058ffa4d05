"""Which images a folder holds, and of which class and split."""

import unicodedata
from pathlib import Path

from fracsrf_pl.datamodules.images import SUFFIXES, image_files, is_clutter
from fracsrf_pl.errors import UserError

Classes = dict[str, list[Path]]
_SPLIT_NAMES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_LAYOUTS = "one folder for each class, or train/ with val/ or test/, each with one folder for each class"


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_clutter(path.name))


def _classes(folder: Path) -> Classes:
    found: Classes = {}
    for path in _subfolders(folder):
        # macOS and Linux spell an accented letter with different code points.
        found.setdefault(unicodedata.normalize("NFC", path.name), []).extend(image_files(path))
    if not found and any(path.suffix.lower() in SUFFIXES for path in folder.iterdir() if not is_clutter(path.name)):
        raise UserError(f"The images in {folder} have no class. data.root must hold {_LAYOUTS}.")
    return dict(sorted(found.items()))


def _split_folders(root: Path) -> dict[str, Path]:
    folders = _subfolders(root)
    splits = {_SPLIT_NAMES[path.name.lower()]: path for path in folders if path.name.lower() in _SPLIT_NAMES}
    # "train" is also a vehicle: beside other classes, and with no folders of its own, it is one of them.
    if "train" not in splits or not (_subfolders(splits["train"]) or len(splits) == len(folders)):
        return {"train": root}
    for path in folders:
        if path not in splits.values() and next(image_files(path), None):
            raise UserError(f"{path} holds images but is not a split. data.root must hold {_LAYOUTS}.")
    return splits


def list_folder(root: Path) -> dict[str, Classes]:
    """The splits that the folder gives, each with its files by class. A folder with none gives "train"."""
    if not root.is_dir():
        raise UserError(f"There is no folder {root}. Point --data.root at {_LAYOUTS}.")
    try:
        folders = _split_folders(root)
        splits = {name: _classes(folder) for name, folder in folders.items()}
    except OSError as error:
        raise UserError(f"Cannot list {error.filename}: {error.strerror}.") from error
    if empty := [name for name, files in splits["train"].items() if not files]:
        raise UserError(f"These classes in {folders['train']} have no images: {', '.join(empty)}. Fill or remove them.")
    if len(splits["train"]) < 2:
        found = f"only the class {next(iter(splits['train']))!r}" if splits["train"] else "no classes"
        raise UserError(f"{folders['train']} has {found}, and two are needed. data.root must hold {_LAYOUTS}.")
    for split, classes in splits.items():
        if unknown := [name for name, files in classes.items() if files and name not in splits["train"]]:
            raise UserError(f"These classes are in {folders[split]} but not in training: {', '.join(unknown)}.")
    return {split: classes for split, classes in splits.items() if any(classes.values())}
