"""Every use of a name that Lightning or its parser keeps private. A test checks that each still exists."""

from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.plugins import TorchSyncBatchNorm


def batches_done(trainer: Trainer) -> int:
    """How many batches of the current epoch have been trained on, those before a resume included."""
    return trainer.fit_loop.epoch_loop.batch_progress.current.ready


def has_begun_training(trainer: Trainer) -> bool:
    return trainer.fit_loop.epoch_progress.total.ready > 0


def is_accumulating(trainer: Trainer) -> bool:
    """Whether gradients are waiting for their optimiser step."""
    return trainer.fit_loop._should_accumulate()


def leave_signals_alone(trainer: Trainer) -> None:
    """Lightning's handlers would save in the middle of a step, and exit with status 0."""
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]


def training_loader(trainer: Trainer) -> Any:
    """What `fit` was given to train on, before Lightning has asked for it itself."""
    return trainer.fit_loop._data_source.dataloader()


def as_a_step_gets_it(module: LightningModule, batch: Any) -> Any:
    """A loader's batch after the DataModule's transfer hooks."""
    return module._apply_batch_transfer_handler(module._on_before_batch_transfer(batch))


def replace_layer_sync(trainer: Trainer, other: Any) -> None:
    """Where `sync_batchnorm` is on, have this convert the batch norms."""
    if isinstance(getattr(trainer.strategy, "_layer_sync", None), TorchSyncBatchNorm):
        trainer.strategy._layer_sync = other  # type: ignore[attr-defined]


def type_hints(parser: LightningArgumentParser) -> dict[str, Any]:
    """Every setting's name, and its type."""
    return {action.dest: action._typehint for action in parser._actions if hasattr(action, "_typehint")}


def parse_some(parser: LightningArgumentParser, settings: dict[str, Any], so_far: Any) -> Any:
    """Add settings to those so far, though a required one may be still to come."""
    return parser.parse_object(settings, so_far, defaults=False, _skip_required=True)


class CLIThatLoadsNoCheckpoint(LightningCLI):
    def _parse_ckpt_path(self) -> None:
        """Off: Lightning's would import the classes that a checkpoint names, and let it overrule flags."""
