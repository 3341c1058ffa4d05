"""One run of `fit`, from checked settings to results."""

import re
import shlex
import time
from contextlib import nullcontext
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from fracsrf_pl import hardware
from fracsrf_pl.callbacks.checkpointing import LastCheckpoint
from fracsrf_pl.callbacks.clipping import ClipOrders
from fracsrf_pl.callbacks.statistics import ConfusionPicture, FilterStatistics
from fracsrf_pl.cluster import is_first_process
from fracsrf_pl.commands.application import MODULES, Application
from fracsrf_pl.commands.arguments import user_path
from fracsrf_pl.commands.results import UNSCORED, circumstances, print_scores, score
from fracsrf_pl.commands.run_folder import RunFolder, default_folder, differences, digest, identity_of
from fracsrf_pl.errors import RunError, UserError
from fracsrf_pl.files import read_json, write_json
from fracsrf_pl.models.checkpoints import KEY, Checkpoint, read_checkpoint, write_checkpoint
from fracsrf_pl.models.scoring import ScoredModule

_LOST_PEER = re.compile(r"Connection (closed|reset)|Broken pipe|NCCL (communicator|error)|remote process exited", re.I)
_PLACE_IN_THE_DATA = ("dataset", "global batch size", "data fingerprint", "seed_everything")


class Run:
    """Knows its identity and its folder once it is constructed, and writes nothing until `execute`."""

    def __init__(self, app: Application) -> None:
        self.started = time.monotonic()
        self.app, self.data = app, app.datamodule
        trial = app.build_trainer([], logger=False, enable_checkpointing=False)
        if self.data.is_subset and trial.early_stopping_callbacks:
            raise UserError("A few-sample run cannot stop early: that would use labels from outside its subset.")
        self.settings = {
            **app.settings,
            "data.root": str(self.data.folder.resolve()),
            "data.seed": self.data.random_seed,
        }
        batch = self.data.batch_size * trial.world_size if MODULES[app.method].shares_batches else None
        self.identity = identity_of(self.settings, batch, self.data.fingerprint())
        if app.request.checkpoint:
            self._adopt(app.request.checkpoint)
        given = app.config.trainer.default_root_dir
        self.folder = RunFolder(user_path(str(given)) if given else default_folder(self.identity, self.settings))
        self.folder.check(self.identity)

    def _adopt(self, checkpoint: Checkpoint) -> None:
        """Going on from --ckpt_path is the same run if the settings are, and otherwise a run of its own."""
        stored = checkpoint[KEY]["identity"]
        if changed := differences(stored, self.identity, _PLACE_IN_THE_DATA):
            raise UserError(f"Training cannot go on from this checkpoint with other data or batches:{changed}")
        if "continues" in stored:
            self.identity["continues"] = stored["continues"]
        if differences(stored, self.identity):
            self.identity["continues"] = f"step {checkpoint['global_step']} of run {digest(stored)}"

    def _resume_point(self) -> tuple[str | None, Checkpoint | None]:
        if not self.folder.checkpoint.exists():
            return self.app.config.ckpt_path, self.app.request.checkpoint
        checkpoint = read_checkpoint(self.folder.checkpoint)
        if changed := differences(checkpoint[KEY].get("identity", {}), self.identity):
            raise UserError(f"{self.folder.checkpoint} belongs to a different run:{changed}")
        return str(self.folder.checkpoint), checkpoint

    def _trainer(self, model: ScoredModule, saver: LastCheckpoint, step: int) -> Trainer:
        asked = self.app.config.trainer
        options: dict[str, Any] = model.trainer_options(asked.max_epochs, asked.max_steps)
        if asked.precision is None and model.mixed_precision and hardware.has_fast_bfloat16(str(asked.accelerator)):
            options["precision"] = "bf16-mixed"
        if asked.logger in (None, True):
            # purge_step hides what an interrupted attempt logged after its last save.
            options["logger"] = TensorBoardLogger(self.folder.path, "", "", default_hp_metric=False, purge_step=step)
        callbacks = [ClipOrders(), FilterStatistics(), ConfusionPicture(), saver]
        # Under SLURM, Lightning resumes any hpc_ckpt in its root folder, so it is given one that has none.
        return self.app.build_trainer(callbacks, default_root_dir=self.folder.checkpoint.parent, **options)

    def _announce(self, model: ScoredModule, trainer: Trainer, step: int) -> None:
        train, val = (len(self.data.split(split)) for split in ("train", "val"))
        size = "{channels}×{height}×{width}".format(**model.spec)
        parameters = sum(parameter.numel() for parameter in model.parameters())
        counts = f"{train:,} training and {val:,} validation images of {size}, {len(self.data.classes)} classes"
        print(f"{self.app.dataset}: {counts}")
        print(f"{parameters:,} parameters, {trainer.precision}, world size {trainer.world_size}")
        print(f"{f'Resuming at step {step} in' if step else 'Writing to'} {self.folder.path}", flush=True)

    def _train(self) -> tuple[Trainer, ScoredModule, LastCheckpoint]:
        data = self.data
        path, checkpoint = self._resume_point()
        train, _ = data.split("train"), data.split("val")  # a bad file in any split is named before training
        if self.app.config.test and not len(data.split("test")):
            raise UserError("No image is left for testing. Train on fewer, or pass --test false.")
        model = self.app.build_model(data.spec)
        if not checkpoint:
            model.initialize(train)
        record = {"settings": self.settings, "identity": self.identity, "train_samples": len(train)}
        saver = LastCheckpoint(self.folder.checkpoint, record, self.app.config.save_seconds, self.started)
        step = checkpoint["global_step"] if checkpoint else 0
        trainer = self._trainer(model, saver, step)
        if is_first_process():
            self.folder.start(self.identity, self.app.dump())
            self._announce(model, trainer, step)
        try:
            trainer.fit(model, datamodule=data, ckpt_path=path and str(user_path(path)))
        except ValueError as error:
            if trainer.fit_loop.epoch_progress.total.ready or isinstance(error, UserError):
                raise
            raise UserError(f"Training cannot start: {error}") from error  # Lightning checks some settings late
        if saver.saved_step is None and path != str(self.folder.checkpoint):
            saver.save(trainer)  # --ckpt_path named a finished run, so there was nothing to train
        return trainer, model, saver

    def _finish(self, trainer: Trainer, model: ScoredModule, saver: LastCheckpoint) -> None:
        data, results = self.data, UNSCORED.copy()
        for split in ["val"] * bool(len(data.split("val"))) + ["test"] * self.app.config.test:
            results |= score(trainer, model, data, split)
        if not trainer.is_global_zero:
            return
        results |= {
            "train_samples": len(data.split("train")),
            **model.summary(),
            "dataset": self.app.dataset,
            "epochs": trainer.current_epoch,
            "steps": trainer.global_step,
            "seconds": round(saver.seconds, 1),
            "seed": self.app.config.seed_everything,
            "precision": trainer.precision,
            **circumstances(trainer),
        }
        checkpoint = read_checkpoint(self.folder.checkpoint)
        checkpoint[KEY].update(confusions=model.confusions, results=results)
        write_checkpoint(checkpoint, self.folder.checkpoint)
        write_json(self.folder.results, results)  # last, since it is what marks the run as finished

    def execute(self) -> None:
        first, finished = is_first_process(), self.folder.results.exists()
        if not finished:
            with self.folder.claimed() if first else nullcontext():
                try:
                    if not self.folder.results.exists():  # another job may have finished while this one waited
                        self._finish(*self._train())
                except MisconfigurationException as error:
                    raise UserError(f"Bad trainer setting: {error}") from error
                except RuntimeError as error:
                    if _LOST_PEER.search(str(error)):
                        raise RunError("Another process of this run died. The same command resumes it.") from error
                    raise
        if first:
            if finished:
                print("This run has already finished.")
            print_scores(read_json(self.folder.results))
            print(f"Run folder: {self.folder.path}")
            print(f"TensorBoard: tensorboard --logdir {shlex.quote(str(self.folder.path))}")
