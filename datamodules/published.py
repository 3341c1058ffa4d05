"""Data sets that come as one archive from their publisher."""

import shutil
import socket
import tarfile
from dataclasses import dataclass
from functools import cached_property
from http.client import HTTPException
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from filelock import FileLock
from torchvision.datasets.utils import check_integrity, download_url

from fracsrf_pl.datamodules.base import ImageData
from fracsrf_pl.datamodules.batches import Split
from fracsrf_pl.errors import UserError
from fracsrf_pl.spec import DataSpec

Layout = tuple[str, list[str], list[str]]  # a folder, its training files and its test files
DOWNLOAD_TIMEOUT = 30


@dataclass(eq=False, kw_only=True)
class PublishedData(ImageData):
    """A data set that is downloaded when it is missing."""

    names: ClassVar[str]
    side: ClassVar[int]
    url: ClassVar[str]
    md5: ClassVar[str]
    layouts: ClassVar[list[Layout]]  # the archive at `url` holds the first

    @property
    def classes(self) -> list[str]:
        return self.names.split()

    @cached_property
    def spec(self) -> DataSpec:
        return DataSpec(classes=self.classes, channels=3, height=self.side, width=self.side, scale=None)

    def _layout(self) -> Layout | None:
        return next((layout for layout in self.layouts if (self.folder / layout[0]).is_dir()), None)

    def paths(self, split: str) -> list[Path]:
        self.prepare_data()
        name, train, test = self._layout() or self.layouts[0]
        paths = [self.folder / name / file for file in (train if split == "train" else test)]
        for path in paths:
            if not path.is_file():
                raise self.damaged(path, "is missing")
        return paths

    def files(self) -> list[Path]:
        return self.paths("train")  # the test split may be absent from a run that never reads it

    def damaged(self, path: Path, problem: str) -> UserError:
        return UserError(f"{path} {problem}. Restore it, or remove {path.parent} to have it fetched again.")

    def records(self, path: Path, width: int) -> np.ndarray:
        """A file of records of `width` bytes, as (records, width)."""
        size = path.stat().st_size
        if size == 0 or size % width:
            raise self.damaged(path, f"is truncated: its {size:,} bytes are not whole records of {width:,}")
        return np.fromfile(path, np.uint8).reshape(-1, width)

    def checked(self, path: Path, images: np.ndarray, labels: np.ndarray) -> Split:
        if len(images) != len(labels):
            raise self.damaged(path, f"has {len(images):,} images for {len(labels):,} labels, so a file is truncated")
        if labels.min() < 0 or labels.max() >= len(self.classes):
            raise self.damaged(path, "has labels that this data set does not have")
        return Split(torch.from_numpy(np.ascontiguousarray(images)), torch.from_numpy(labels.astype(np.int64)))

    def prepare_data(self) -> None:
        """Download and unpack. Jobs that start together take turns, and the folder appears whole or not at all."""
        if self._layout():
            return
        archive = self.folder / self.url.rpartition("/")[2]
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / f".{archive.name}.lock"):
                if not self._layout():
                    self._fetch(archive)
        except (OSError, RuntimeError, HTTPException, tarfile.TarError) as error:
            raise UserError(
                f"{type(self).__name__} is not in {self.folder}, and could not be fetched ({error}).\n"
                f"Download {self.url} and put it at {archive}, or point --data.root at the folder that holds "
                f"{self.layouts[0][0]}."
            ) from error

    def _fetch(self, archive: Path) -> None:
        staging = self.folder / f".{archive.name}.partial"
        shutil.rmtree(staging, ignore_errors=True)
        timeout = socket.getdefaulttimeout()
        try:
            if not archive.exists():
                socket.setdefaulttimeout(DOWNLOAD_TIMEOUT)  # a firewalled node would otherwise wait for ever
                download_url(self.url, staging, archive.name, self.md5)
                (staging / archive.name).rename(archive)
            elif not check_integrity(archive, self.md5):
                raise UserError(f"{archive} is incomplete or damaged. Remove it, or replace it with {self.url}.")
            name, train, test = self.layouts[0]
            with tarfile.open(archive) as tar:
                for member in tar:
                    if member.name in [f"{name}/{file}" for file in train + test]:
                        tar.extract(member, staging, filter="data")
            (staging / name).rename(self.folder / name)
        finally:
            socket.setdefaulttimeout(timeout)
            shutil.rmtree(staging, ignore_errors=True)
