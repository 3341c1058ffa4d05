"""The checkpoint format. Nothing here needs Lightning, so commands that only read start quickly."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import torch

from fracsrf_pl.errors import UserError
from fracsrf_pl.files import replacing
from fracsrf_pl.models.cnn import CNN, OwnBackbone
from fracsrf_pl.models.cnn_settings import CNNSettings
from fracsrf_pl.models.textures.joint import JointNetwork
from fracsrf_pl.models.textures.network import TextureNetwork
from fracsrf_pl.models.textures.settings import TextureSettings
from fracsrf_pl.models.textures.stacks import StackNetwork
from fracsrf_pl.own_code import import_own, is_own
from fracsrf_pl.settings import declarations
from fracsrf_pl.spec import DataSpec


def texture_network(spec: DataSpec, settings: TextureSettings) -> TextureNetwork:
    return (JointNetwork if settings.design == "joint" else StackNetwork)(spec, settings)


FORMAT = 5
KEY = "fracsrf_pl"  # our part of Lightning's dictionary
METHODS: dict[str, tuple[type, Any]] = {"cnn": (CNNSettings, CNN), "fisher": (TextureSettings, texture_network)}

Checkpoint = dict[str, Any]
Network = CNN | TextureNetwork


def check_format(found: object, path: object) -> None:
    if not isinstance(found, int) or found > FORMAT:
        raise UserError(f"{path} has format {found}, and this release reads up to {FORMAT}. Upgrade fracsrf_pl.")


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    content = io.BytesIO()
    torch.save(checkpoint, content)  # torch's own writer hides why a write failed
    with replacing(path) as partial:
        partial.write_bytes(content.getbuffer())


def read_checkpoint(path: str | Path) -> Checkpoint:
    """Load tensors and plain values. No code is run, and nothing that the file names is imported."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise UserError(f"There is no checkpoint file {path}. A run keeps its own in checkpoints/last.ckpt.")
    try:
        with path.open("rb") as stream:
            return checkpoint_in(stream, path)
    except PermissionError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def checkpoint_in(stream: BinaryIO, path: object, weights_only: bool = True) -> Checkpoint:
    """The checkpoint that an open file holds, if it is whole and ours. `path` names it in an error."""
    try:
        with zipfile.ZipFile(stream) as archive:
            if archive.testzip():  # torch does not check the sums that it writes
                raise zipfile.BadZipFile
        stream.seek(0)
        checkpoint = torch.load(stream, map_location="cpu", weights_only=weights_only)
    except pickle.UnpicklingError as error:
        raise UserError(f"{path} names code to run, so it was not loaded. fracsrf_pl did not write it.") from error
    except Exception as error:
        raise UserError(f"{path} is truncated, damaged or not a checkpoint. Restore it from a copy.") from error
    own = checkpoint.get(KEY) if isinstance(checkpoint, dict) else None
    if isinstance(own, dict):
        check_format(own.get("format"), path)
    complete = isinstance(own, dict) and all(
        isinstance(checkpoint.get(k), dict) for k in ("state_dict", "hyper_parameters")
    )
    if not complete or checkpoint[KEY].get("method") not in list(METHODS):
        raise UserError(f"{path} is not a fracsrf_pl checkpoint. Give a run's checkpoints/last.ckpt.")
    return checkpoint


def model_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """Its model's keywords. A setting that is newer than the checkpoint has the value that describes those runs."""
    declared = declarations(METHODS[checkpoint[KEY]["method"]][0])
    return {name: each.before for name, each in declared.items()} | checkpoint["hyper_parameters"]


def network_from(checkpoint: Checkpoint, backbone: OwnBackbone | str | None = None) -> Network:
    settings_class, network_class = METHODS[checkpoint[KEY]["method"]]
    settings = model_settings(checkpoint)
    stored = settings.get("backbone")
    if not is_own(stored) and backbone not in (None, stored):
        raise UserError(f"The checkpoint has model.backbone {stored}, which cannot become {backbone}.")
    own = {}
    if is_own(stored):
        own["own"] = import_own("model.backbone", backbone) if isinstance(backbone, str) else backbone
    try:
        with torch.random.fork_rng([]):
            network = network_class(settings.pop("spec"), settings_class(**settings), **own)
        network.load_state_dict({k.removeprefix("network."): v for k, v in checkpoint["state_dict"].items()})
    except (KeyError, RuntimeError, TypeError) as error:
        raise UserError(f"The checkpoint's weights and settings do not fit together: {str(error)[:300]}") from error
    return network.eval()


def open_checkpoint(
    path: Path, backbone: str | None, dataset: str | None, one_view: bool = False
) -> tuple[Checkpoint, Network]:
    """For a command that reads no data set, and so needs `--dataset` only to be the checkpoint's, if it is given."""
    checkpoint = read_checkpoint(path)
    if dataset not in (None, stored := checkpoint[KEY].get("settings", {}).get("dataset")):
        raise UserError(f"The checkpoint has dataset {stored}, which cannot become {dataset}.")
    network = network_from(checkpoint, backbone)
    if isinstance(network, CNN):
        network.averages_views = not one_view
    return checkpoint, network


def load_network(path: str | Path, backbone: OwnBackbone | str | None = None) -> Network:
    """A checkpoint's network, as an `nn.Module` that gives class scores. Its `spec` has the classes and image size.

    It takes float32 images of shape (batch, channels, height, width), such as `read_image` prepares. For a checkpoint
    that was made with your own backbone, give that again: as a module, its class, or the class's import path.
    """
    return network_from(read_checkpoint(path), backbone)
