"""One step ahead of LightningCLI: gathers settings from a checkpoint, configs and flags, in that order."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fracsrf_pl.commands.arguments import Parser, find_config, flattened, user_path
from fracsrf_pl.errors import UserError
from fracsrf_pl.files import read_yaml

# Trainer settings that change what is learned. They are plain values, so a checkpoint may carry them.
LEARNING_SETTINGS = (
    *("max_epochs", "min_epochs", "max_steps", "min_steps", "max_time", "limit_train_batches", "overfit_batches"),
    *("accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm", "sync_batchnorm", "fast_dev_run"),
)
_COMMON_FLAGS = """
  --config FILE               a YAML file, or a shipped one: sinusoids (the default), cifar10,
                              cifar10_few, cifar10_resnet32, cifar100, stl10, folder, textures.
                              Later ones win; flags win over all
  --model.backbone NAME       nin, resnet32, efficientnet_b0, two_layer or timm/NAME
  --model.layer KIND          fracsrf, srf or conv
  --model.pretrained true     start a timm backbone from its published weights
  --model.optimizer NAME      adamw, muon or sgd
  --data.root DIR             where the data is (default: data)
  --data.fraction F           train on this share of each class
  --data.per_class N          train on this many images of each class
  --data.val_fraction F       the share kept for validation; 0 trains on everything
  --data.batch_size N         for each process
  --trainer.max_epochs N
  --trainer.devices N         several train with DDP
  --trainer.precision P       bf16-mixed where the hardware has it, or else 32-true
  --trainer.default_root_dir DIR   the run folder (default: under runs/, named from the settings)
  --seed_everything N         default: 0
  --test false                leave the test split unread, as when tuning
  --ckpt_path FILE            go on from this checkpoint, with its settings
"""
_SCORING_FLAGS = """
  --ckpt_path FILE            the checkpoint; it knows its network and its data
  --data.root DIR             where the data is now, if it has moved
  --trainer.devices N
  --trainer.default_root_dir DIR   where `test` writes results.json, if there is none yet
"""
_MORE_FLAGS = """  --print_config              show every setting's value, and stop
  --help_all                  describe every setting of the chosen config"""


def show_help_if_asked(command: str, arguments: list[str]) -> None:
    """Answer `--help` at once with the flags that people use."""
    if {"-h", "--help"} & set(arguments):
        flags = _SCORING_FLAGS if command in ("validate", "test") else _COMMON_FLAGS
        print(f"usage: fracsrf {command} [flags]\n{flags}{_MORE_FLAGS}")
        sys.exit(0)


@dataclass
class Request:
    """What the user asked for, before it is checked."""

    command: str
    sources: list[tuple[str, dict[str, Any]]]  # where settings come from, and the settings; later ones win
    flags: list[str]
    checkpoint: dict[str, Any] | None

    def choice(self, key: str, default: Any) -> Any:
        return next((settings[key] for _, settings in reversed(self.sources) if key in settings), default)


def _stored_settings(checkpoint: dict[str, Any], command: str, path: Path) -> dict[str, Any]:
    """A checkpoint's settings, without any that could name a class."""
    stored = checkpoint["fracsrf_pl"].get("settings")
    if not isinstance(stored, dict):
        raise UserError(f"{path} was not written by `fit`, so it does not say which data it was trained on.")
    allowed = {"method", "dataset", "seed_everything"}
    if command == "fit":
        allowed |= {"test", *(f"trainer.{name}" for name in LEARNING_SETTINGS)}
    kept = {key: value for key, value in stored.items() if key in allowed or str(key).startswith(("model.", "data."))}
    if kept.get("dataset") != "folder" and not Path(str(kept.get("data.root"))).is_dir():
        kept.pop("data.root", None)  # another machine's path is no place to download to
    return kept


def read_request(command: str, arguments: list[str]) -> Request:
    parser = Parser(command, None, add_help=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    for name in ("method", "dataset", "ckpt_path"):
        parser.add_argument(f"--{name}")
    known, flags = parser.parse_known_args(arguments)
    typed = {key: value for key, value in vars(known).items() if key != "config" and value is not None}
    configs = [(str(path), dict(flattened(read_yaml(path)))) for path in map(find_config, known.config)]
    request = Request(command, [*configs, ("the command line", typed)], flags, None)
    if path := request.choice("ckpt_path", None):
        from fracsrf_pl.models.checkpoints import read_checkpoint

        request.checkpoint = read_checkpoint(str(path))
        request.sources.insert(0, (path, _stored_settings(request.checkpoint, command, user_path(path))))
    elif command in ("validate", "test"):
        raise UserError(f"`{command}` needs --ckpt_path FILE, such as a run's checkpoints/last.ckpt.")
    elif not configs:
        default = find_config("textures" if known.method == "fisher" else known.dataset or "sinusoids")
        request.sources.insert(0, (str(default), dict(flattened(read_yaml(default)))))
    return request
