"""The folder that a run writes, and the rule that one folder holds one run."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fracsrf_pl.commands.arguments import check_output
from fracsrf_pl.commands.settings import LEARNING_SETTINGS
from fracsrf_pl.errors import UserError
from fracsrf_pl.files import read_json, write_json, write_text
from fracsrf_pl.models.checkpoints import FORMAT, check_format

Identity = dict[str, Any]

_WHERE_AND_HOW = ("data.root", "data.batch_size", "data.memory_mb", "model.engine", "model.compile")
# Earlier formats lack these. They count only when on, so that those runs keep their identities and their folders.
_ONLY_WHEN_ON = (
    *("data.stretch", "data.hue", "data.effects", "data.mixup", "data.cutmix", "data.taper"),
    "model.branch_scale",
)
_SCORING_SETTINGS = ("limit_val_batches", "limit_test_batches")
_LOCK_SECONDS = 3  # a job that was just killed needs a moment to let go


def identity_of(settings: dict[str, Any], global_batch: int | None, fingerprint: str) -> Identity:
    """What makes a run the run that it is: not where it runs, or on how many devices."""
    named = {"method", "dataset", "seed_everything", "test"}
    named |= {f"trainer.{name}" for name in (*LEARNING_SETTINGS, *_SCORING_SETTINGS, "callbacks")}
    kept = {key: value for key, value in settings.items() if key in named or key.startswith(("model.", "data."))}
    kept = {
        key: value for key, value in kept.items() if key not in _WHERE_AND_HOW and (value or key not in _ONLY_WHEN_ON)
    }
    return {**kept, "global batch size": global_batch, "data fingerprint": fingerprint}


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def differences(old: Identity, new: Identity, keys: Iterable[str] = ()) -> str:
    """A line for each of the keys, or of all, on which the two differ."""
    changed = [key for key in keys or {**old, **new} if old.get(key) != new.get(key)]
    return "".join(f"\n  {key}: {old.get(key)} there, {new.get(key)} now" for key in changed)


def default_folder(identity: Identity, settings: dict[str, Any]) -> Path:
    data = Path(settings["data.root"]).name if identity["dataset"] == "folder" else identity["dataset"]
    network = [identity[key] for key in ("model.backbone", "model.layer") if key in identity] or [identity["method"]]
    stem = "-".join([*network, f"seed{identity['seed_everything']}", digest([identity, settings["trainer.precision"]])])
    stem = re.sub(r"[^\w.-]+", "_", stem)
    # The data folder's name is only a label: the same data under another name finds the same run.
    return next(Path("runs").glob(f"*-{stem}"), Path("runs", re.sub(r"[^\w.-]+", "_", data) + f"-{stem}"))


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record, self.config, self.results = path / "run.json", path / "config.yaml", path / "results.json"
        self.checkpoint = path / "checkpoints" / "last.ckpt"

    def check(self, identity: Identity) -> None:
        """Refuse a folder that holds anything but this run."""
        check_output(self.path)
        advice = "\nGive another --trainer.default_root_dir, or leave it out."
        taken = [path for path in (self.config, self.results, self.checkpoint) if path.exists()]
        if self.record.exists():
            record = read_json(self.record)
            check_format(record.get("format"), self.record)
            if changed := differences(record.get("identity", {}), identity):
                raise UserError(f"{self.path} holds a different run:{changed}{advice}")
        elif taken:
            raise UserError(f"{taken[0]} exists and is not this run's, so it would be overwritten.{advice}")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder. The system drops the lock when its process dies, however it dies."""
        new = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        lock = FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=_LOCK_SECONDS)
        except Timeout:
            raise UserError(f"Another live job is using {self.path}. Wait for it, or give another folder.") from None
        except OSError as error:
            raise UserError(f"Cannot create {self.path}: {error.strerror}.") from error
        try:
            yield
        except UserError:
            if new and not self.checkpoint.exists():
                shutil.rmtree(self.path)
                for parent in new[1:]:
                    if not any(parent.iterdir()):
                        parent.rmdir()
            raise
        finally:
            lock.release()

    def start(self, identity: Identity, config: str) -> None:
        self.check(identity)
        if not self.record.exists():
            write_json(self.record, {"format": FORMAT, "identity": identity})
        if not self.config.exists():
            write_text(self.config, config)
