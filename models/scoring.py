"""What the LightningModules share: a network, and how it is scored."""

import io
from dataclasses import asdict
from typing import Any, ClassVar, Self

import torch
from lightning_fabric.utilities.cloud_io import get_filesystem
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torchmetrics.functional.classification import multiclass_confusion_matrix

from fracsrf_pl.errors import RunError
from fracsrf_pl.hardware import in_full_precision
from fracsrf_pl.models.checkpoints import FORMAT, KEY, checkpoint_in, model_settings
from fracsrf_pl.models.loaders import images_and_labels, images_for_this_rank
from fracsrf_pl.scores import class_rates, macro_averages
from fracsrf_pl.spec import DataSpec, LabelledImages

MOST_CONFUSED_CLASSES = 200  # a confusion matrix grows with the square of the classes


class ScoredModule(LightningModule):
    """Accuracy is correct ÷ total. Precision and recall are macro averages: each class counts the same."""

    method: ClassVar[str]
    mixed_precision: ClassVar[bool]  # whether it trains in bfloat16 where the hardware has it
    shares_batches: ClassVar[bool]  # whether the ranks divide each batch among them
    summary_numbers: ClassVar[tuple[str, ...]]  # the entries of `summary` that a sweep can tabulate

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network, self.settings = network, network.settings
        self.spec: DataSpec = network.spec
        self._record_settings()
        self.initialized = False
        self.record: dict[str, Any] = {}  # what a run wants in every checkpoint
        self.scored: dict[str, tuple[Tensor, Tensor]] = {}  # the latest scores and labels of each split
        self.confusions: dict[str, Tensor] = {}  # and their (true class, predicted class) counts
        self._batches: list[tuple[tuple[int, int, int], Tensor, Tensor]] = []
        self._counts: dict[int, int] = {}  # of the images that each loader has given

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *arguments: Any, **options: Any) -> Self:
        """Lightning's own would load damaged weights, and give today's default to a setting newer than the file."""
        if hasattr(checkpoint_path, "read"):
            content = checkpoint_path.read()
        else:
            content = get_filesystem(checkpoint_path).cat_file(str(checkpoint_path))
        checkpoint = checkpoint_in(io.BytesIO(content), checkpoint_path, options.get("weights_only") is not False)
        newer = {k: v for k, v in model_settings(checkpoint).items() if k not in checkpoint["hyper_parameters"]}
        return super().load_from_checkpoint(io.BytesIO(content), *arguments, **newer | options)

    def _record_settings(self) -> None:
        self.save_hyperparameters({"spec": dict(self.spec), **asdict(self.settings)}, logger=False)

    def initialize(self, train: LabelledImages) -> None:
        """Whatever a new run, but not a resumed one, takes from its training images."""
        self.initialized = True

    def load_state_dict(self, *arguments: Any, **options: Any) -> Any:
        self.initialized = True
        return super().load_state_dict(*arguments, **options)

    def trainer_options(self, max_epochs: int | None, max_steps: int) -> dict[str, Any]:
        """The Trainer arguments that this model settles, given the length that was asked for."""
        raise NotImplementedError

    def summary(self) -> dict[str, Any]:
        """This model's entries in results.json."""
        return {"parameters": sum(p.numel() for p in self.parameters() if p.requires_grad)}

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def _exact_scores(self, images: Tensor) -> Tensor:
        """In full precision, so that a score is that of `predict` and `export` on any machine."""
        with in_full_precision(self.device):
            return self(images) if len(images) else images.new_zeros(0, len(self.spec["classes"]))

    def _score(self, batch: Any, batch_idx: int, loaders: Any, number: int) -> None:
        images, labels = images_and_labels(batch)
        own = images_for_this_rank(loaders[number] if isinstance(loaders, list | tuple) else loaders)
        done = self._counts.get(number, 0)
        self._counts[number] = done + len(labels)
        wanted = len(labels) if own is None else max(0, own - done)
        place = number, batch_idx, self.global_rank
        self._batches.append((place, self._exact_scores(images[:wanted]).cpu(), labels[:wanted].cpu()))

    def _gathered(self) -> tuple[Tensor, Tensor]:
        """All ranks' scores and labels, in the order in which one process would have met them."""
        shares: list[Any] = [self._batches] * self.trainer.world_size
        if self.trainer.world_size > 1:
            with torch.inference_mode(False):
                torch.distributed.all_gather_object(shares, self._batches)
        self._batches, self._counts = [], {}
        _, scores, labels = zip(*sorted((each for share in shares for each in share), key=lambda x: x[0]), strict=True)
        return torch.cat(scores), torch.cat(labels)

    def _report(self, split: str) -> None:
        scores, labels = self.scored[split] = self._gathered()
        loss, predicted, classes = nn.functional.cross_entropy(scores, labels), scores.argmax(1), scores.shape[1]
        if not loss.isfinite():
            raise RunError(f"The {split} loss is {loss.item()} at step {self.global_step}. Lower model.lr.")
        if classes <= MOST_CONFUSED_CLASSES:
            self.confusions[split] = multiclass_confusion_matrix(predicted, labels, classes, validate_args=False)
        values = {**macro_averages(class_rates(labels.numpy(), predicted.numpy(), classes)), "loss": loss.item()}
        for name, value in values.items():
            self.log(f"{split}_{name}", value, prog_bar=name == "accuracy", sync_dist=True)

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._score(batch, batch_idx, self.trainer.val_dataloaders, dataloader_idx)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._score(batch, batch_idx, self.trainer.test_dataloaders, dataloader_idx)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """Each class's probability, for a batch of images with labels or without."""
        return self._exact_scores(batch if isinstance(batch, Tensor) else batch[0]).softmax(1)

    def on_validation_epoch_end(self) -> None:
        self._report("val")

    def on_test_epoch_end(self) -> None:
        self._report("test")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        own = checkpoint.setdefault(KEY, {})
        own.update(self.record, format=FORMAT, method=self.method, confusions=dict(self.confusions))
