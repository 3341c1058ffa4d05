"""One step ahead of LightningCLI: gathers settings from a checkpoint, configs and flags, in that order."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from fracsrf_pl.arguments import Parser, find_config, flag_names, flattened, user_path
from fracsrf_pl.errors import UserError
from fracsrf_pl.files import read_yaml
from fracsrf_pl.models import backbones
from fracsrf_pl.own_code import is_own
from fracsrf_pl.runs.roles import TRAINER_LEARNING

COMMAND_LINE = "the command line"
_COMMON_FLAGS = f"""
  --config FILE               a YAML file, or a shipped one: sinusoids (the default), cifar10,
                              cifar10_few, cifar10_few_long, cifar10_few_longer, cifar10_resnet32,
                              cifar100, stl10, folder, folder_nin, textures, paper/NAME.
                              Later ones win; flags win over all
  --model.backbone NAME       {backbones.CHOICES}
  --model.layer KIND          fracsrf, srf or conv
  --model.pretrained true     start a timm backbone from its published weights
  --model.optimizer NAME      adamw, muon or sgd
  --dataset module.Class      your own LightningDataModule; its arguments go under --data.…
  --data.root PATH            a folder, or with --config folder also a table or an .npz (default: data)
  --data.groups none          ignore the groups that subfolders or a column would give
  --data.folds K --data.fold I   test on fold I of K, counted from 0
  --data.fraction F           train on this share of each class
  --data.per_class N          train on this many images of each class
  --data.val_fraction F       the share kept for validation; 0 trains on everything
  --data.batch_size N         for each process
  --trainer.max_epochs N
  --trainer.devices N         default: 1. Several train with DDP
  --trainer.precision P       bf16-mixed where the hardware has it, or else 32-true
  --trainer.default_root_dir DIR   the run folder (default: under runs/, named from the settings)
  --seed_everything N         default: 0
  --test false                leave the test split unread, as when tuning
  --ckpt_path FILE            go on from this checkpoint, with its settings
"""
_SCORING_FLAGS = """
  --ckpt_path FILE            the checkpoint; it knows its network and its data
  --data.root PATH            where the data is now or, for `test`, other images to score
  --model.backbone NAME, --dataset NAME   your own code, if the checkpoint was made with it
  --trainer.devices N
  --trainer.default_root_dir DIR   where `test` writes its results, if there are none yet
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
    sources: list[tuple[str, dict[str, Any]]]  # the user's settings, with where they come from; later ones win
    flags: list[str]
    checkpoint: dict[str, Any] | None
    stored: dict[str, Any]  # the checkpoint's settings, which all of those overrule

    def choice(self, key: str, default: Any) -> Any:
        layers = [self.stored, *(settings for _, settings in self.sources)]
        return next((settings[key] for settings in reversed(layers) if key in settings), default)

    def has_flag(self, key: str) -> bool:
        return key in flag_names(self.flags) or key in self.sources[-1][1]

    def gives(self, key: str) -> bool:
        """Whether the user set this, by a flag or in a config."""
        return self.has_flag(key) or any(key in settings for _, settings in self.sources)

    def with_defaults(self, settings: dict[str, Any]) -> Self:
        return replace(self, sources=[("the run's own settings", settings), *self.sources])


def _stored_settings(checkpoint: dict[str, Any], command: str, path: Path) -> dict[str, Any]:
    """A checkpoint's settings, without the Trainer's that could name a class."""
    stored = checkpoint["fracsrf_pl"].get("settings")
    if not isinstance(stored, dict):
        raise UserError(f"{path} was not written by `fit`, so it does not say which data it was trained on.")
    allowed = {"method", "dataset", "seed_everything"}
    if command == "fit":
        allowed |= {"test", *(f"trainer.{name}" for name in TRAINER_LEARNING)}
    kept = {key: value for key, value in stored.items() if key in allowed or str(key).startswith(("model.", "data."))}
    is_downloaded = kept.get("dataset") != "folder" and not is_own(kept.get("dataset"))
    if is_downloaded and not Path(str(kept.get("data.root"))).is_dir():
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
    request = Request(command, [*configs, (COMMAND_LINE, typed)], flags, None, {})
    if path := request.choice("ckpt_path", None):
        from fracsrf_pl.models.checkpoints import read_checkpoint

        request.checkpoint = read_checkpoint(str(path))
        request.stored = _stored_settings(request.checkpoint, command, user_path(path))
    elif command in ("validate", "test"):
        raise UserError(f"`{command}` needs --ckpt_path FILE, such as a run's checkpoints/last.ckpt.")
    elif not configs and not is_own(known.dataset):
        default = find_config("textures" if known.method == "fisher" else known.dataset or "sinusoids")
        request.sources.insert(0, (str(default), dict(flattened(read_yaml(default)))))
    return request
