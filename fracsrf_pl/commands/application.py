"""The LightningCLI that checks a request, and builds its data, model and trainer."""

import logging
import re
import warnings
from dataclasses import asdict
from types import NoneType
from typing import Any, Literal, get_args

import yaml
from jsonargparse import ArgumentError, set_parsing_settings
from lightning_fabric.plugins.environments import LightningEnvironment
from lightning_fabric.utilities.warnings import PossibleUserWarning
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.plugins import CheckpointIO
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from fracsrf_pl.callbacks.checkpointing import SafeCheckpointIO
from fracsrf_pl.callbacks.progress import progress_bar
from fracsrf_pl.cluster import allocation
from fracsrf_pl.commands.arguments import flattened
from fracsrf_pl.commands.settings import Request
from fracsrf_pl.datamodules.base import ImageData
from fracsrf_pl.datamodules.cifar import CIFAR10, CIFAR100
from fracsrf_pl.datamodules.folder import ImageFolder
from fracsrf_pl.datamodules.sinusoids import Sinusoids
from fracsrf_pl.datamodules.stl10 import STL10
from fracsrf_pl.errors import UserError, check_range, suggestion
from fracsrf_pl.models.checkpoints import METHODS
from fracsrf_pl.models.classifier import ImageClassifier
from fracsrf_pl.models.scoring import ScoredModule
from fracsrf_pl.models.texture_classifier import TextureClassifier
from fracsrf_pl.spec import DataSpec

MODULES: dict[str, type[ScoredModule]] = {module.method: module for module in (ImageClassifier, TextureClassifier)}
DATASETS: dict[str, type[ImageData]] = {
    "sinusoids": Sinusoids,
    "cifar10": CIFAR10,
    "cifar100": CIFAR100,
    "stl10": STL10,
    "folder": ImageFolder,
}
_TRAINER_DEFAULTS = {"num_sanity_val_steps": 0, "log_every_n_steps": 10, "enable_model_summary": False}


def _quieten_lightning() -> None:
    """Drop its banners, and advice that does not apply to these loaders and metrics."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    for message in ("The ``compute`` method of metric", ".*LeafSpec", "Total length of `list` across ranks is zero"):
        warnings.filterwarnings("ignore", message)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _choose(request: Request, key: str, options: dict[str, Any]) -> str:
    name = request.choice(key, next(iter(options)))
    if name not in list(options):
        raise UserError(f"Unknown {key} {name!r}. Choose one of: {', '.join(options)}.")
    return name


class Application(LightningCLI):
    """Every setting is checked on construction; no data is read until it is asked for."""

    datamodule: ImageData

    def __init__(self, request: Request) -> None:
        _quieten_lightning()
        set_parsing_settings(docstring_parse_attribute_docstrings=True)
        self.request = request
        self.method, self.dataset = _choose(request, "method", MODULES), _choose(request, "dataset", DATASETS)
        super().__init__(
            MODULES[self.method],
            DATASETS[self.dataset],
            save_config_callback=None,
            seed_everything_default=0,
            parser_kwargs={"prog": f"fracsrf {request.command}", "exit_on_error": False, "allow_abbrev": False},
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--method", type=Literal[tuple(MODULES)], default=self.method, help="Which kind of model.")
        parser.add_argument("--dataset", type=Literal[tuple(DATASETS)], default=self.dataset, help="Which data.")
        parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint, whose settings become the defaults.")
        parser.add_argument("--test", type=bool, default=True, help="Score the final weights on the test split.")
        parser.add_argument("--save_seconds", type=float, default=300.0, help="Save at least this often.")
        parser.add_class_arguments(METHODS[self.method][0], "model")
        parser.add_class_arguments(DATASETS[self.dataset], "data", instantiate=False)
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{key}": value for key, value in _TRAINER_DEFAULTS.items()})

    def _check_known(self, keys: list[str], source: str) -> None:
        known = list(self.parser.get_defaults().keys())
        for key in keys:
            if ".".join(key.removesuffix("+").split(".")[:2]) not in (*known, "print_config"):
                raise UserError(f"Unknown setting {key!r} in {source}.{suggestion(key, known)} See --help_all.")

    def _check_filled(self, settings: dict[str, Any], source: str) -> None:
        """jsonargparse lets a file's null through, whatever the type, and it would then read as false."""
        for action in self.parser._actions:
            hint = getattr(action, "_typehint", None)
            if hint and settings.get(action.dest, ...) is None and NoneType not in get_args(hint):
                raise UserError(f"{action.dest} has no value in {source}. Give it one, or leave it out.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        if "--help_all" in self.request.flags:
            parser.print_help()
            parser.exit()
        source = "the command line"
        self._check_known([f[2:].partition("=")[0] for f in self.request.flags if f.startswith("--")], source)
        try:
            config = parser.get_defaults()
            for source, settings in self.request.sources:
                self._check_known(list(settings), source)
                if source != self.request.choice("ckpt_path", None):  # a checkpoint opens as it was written
                    self._check_filled(settings, source)
                if settings:
                    config = parser.parse_object(settings, config, defaults=False)
            self.config = parser.parse_args(self.request.flags, config, defaults=False)
        except ArgumentError as error:
            lines = [re.sub(r"^Parser key ", "", line.strip()) for line in str(error).splitlines()]
            raise UserError(f"Bad setting in {source}: " + "\n  ".join(lines[:7])) from error
        if self.config.seed_everything is False:
            raise UserError("seed_everything cannot be false: splits and resuming depend on the seed. Give a number.")
        check_range("", 0, 2**32 - 1, seed_everything=self.config.seed_everything)
        check_range("", 0, save_seconds=self.config.save_seconds)

    def _parse_ckpt_path(self) -> None:
        """Off: Lightning's would import the classes that a checkpoint names, and let it overrule flags."""

    def instantiate_classes(self) -> None:
        try:
            self.config_init = self.parser.instantiate(self.config)
        except (TypeError, ValueError, MisconfigurationException) as error:
            raise UserError(str(error)) from error
        self.datamodule = DATASETS[self.dataset](**self.config.data.as_dict())
        self.settings = dict(flattened(yaml.safe_load(self.dump())))
        self._check_trainer(self.config.trainer)
        if self.request.checkpoint:
            stored = self.request.checkpoint["hyper_parameters"]
            for key in self.config_init.model.structure:
                if (asked := getattr(self.config_init.model, key)) != stored.get(key):
                    raise UserError(f"The checkpoint has model.{key} {stored.get(key)}, which cannot become {asked}.")

    def _check_trainer(self, trainer: Any) -> None:
        check_range("trainer.", 1, accumulate_grad_batches=trainer.accumulate_grad_batches)
        check_range("trainer.", 0, ends="(]", limit_train_batches=trainer.limit_train_batches)
        if trainer.max_steps != -1:
            check_range("trainer.", 1, max_steps=trainer.max_steps)
        if trainer.max_steps == -1 or trainer.max_epochs != -1:
            check_range("trainer.", 1, max_epochs=trainer.max_epochs)
        if str(trainer.precision) in ("16-true", "bf16-true"):
            raise UserError(f"{trainer.precision} would round away the updates of orders and σ. Use bf16-mixed.")
        if re.search("spawn|fork|notebook", str(trainer.strategy)):
            raise UserError("Each process must start from the command line: use --trainer.strategy ddp.")
        if trainer.enable_checkpointing is False or trainer.barebones:
            raise UserError("A run always keeps its checkpoint: unset trainer.enable_checkpointing and barebones.")

    def dump(self) -> str:
        return self.parser.dump(self.config, skip_unset=False)

    def build_model(self, spec: DataSpec) -> ScoredModule:
        return MODULES[self.method](spec, **asdict(self.config_init.model))

    def build_trainer(self, callbacks: list[Callback], **overrides: Any) -> Trainer:
        """The trainer of the settings, with `callbacks` beside the user's own, and the launcher's devices."""
        options = {**self.config_init.trainer.as_dict(), "use_distributed_sampler": False, **overrides}
        options["callbacks"] = [*_as_list(options["callbacks"]), *callbacks]
        shown = any(isinstance(callback, ProgressBar) for callback in options["callbacks"])
        if options["enable_progress_bar"] is not False and not shown:
            options["callbacks"].append(progress_bar())
        plugins = options["plugins"] = _as_list(options["plugins"]).copy()
        if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
            plugins.append(SafeCheckpointIO())
        if launched := allocation():
            options["num_nodes"] = launched[0]
            if options["devices"] == "auto":
                options["devices"] = launched[1]
        elif len(plugins) == 1:
            plugins.append(LightningEnvironment())  # inside a SLURM job, but not one of srun's tasks
        try:
            trainer = Trainer(**options)
            if launched and trainer.num_devices != launched[1]:
                raise ValueError(f"{launched[1]} processes were started on each node. Leave trainer.devices unset.")
        except (TypeError, ValueError, RuntimeError, MisconfigurationException) as error:
            raise UserError(f"Bad trainer setting: {error}") from error
        # Lightning's handlers would save in the middle of a step, and exit with status 0.
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
        return trainer
