"""What the LightningModules share: a network, and how it is scored."""

from dataclasses import asdict
from typing import Any, ClassVar

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torchmetrics import MeanMetric, MetricCollection
from torchmetrics.classification import (
    MulticlassAccuracy,
    MulticlassConfusionMatrix,
    MulticlassPrecision,
    MulticlassRecall,
)

from fracsrf_pl.datamodules.batches import Batch, Split
from fracsrf_pl.errors import RunError
from fracsrf_pl.models.checkpoints import FORMAT, KEY, METHODS
from fracsrf_pl.spec import DataSpec


class ScoredModule(LightningModule):
    """Accuracy is correct ÷ total. Precision and recall are macro averages: each class counts the same."""

    method: ClassVar[str]
    mixed_precision: ClassVar[bool]  # whether it trains in bfloat16 where the hardware has it
    shares_batches: ClassVar[bool]  # whether the ranks divide each batch among them

    def __init__(self, spec: DataSpec, **settings: Any) -> None:
        super().__init__()
        settings_class, network_class = METHODS[self.method]
        self.spec, self.settings = spec, settings_class(**settings)
        self.save_hyperparameters({"spec": dict(spec), **asdict(self.settings)}, logger=False)
        self.network = network_class(spec, self.settings)
        self.initialized = False
        self.confusions: dict[str, Tensor] = {}  # the latest for each split: (true class, predicted class)
        shared: dict[str, Any] = {"num_classes": len(spec["classes"]), "validate_args": False}
        self.mean_loss = MeanMetric(nan_strategy="disable")
        self.metrics = MetricCollection(
            {
                "accuracy": MulticlassAccuracy(average="micro", **shared),
                "precision": MulticlassPrecision(average="macro", **shared),
                "recall": MulticlassRecall(average="macro", **shared),
                "confusion": MulticlassConfusionMatrix(**shared),
            },
            compute_groups=False,
        )

    def initialize(self, train: Split) -> None:
        """Whatever a new run, but not a resumed one, takes from its training images."""
        self.initialized = True

    def trainer_options(self, max_epochs: int | None, max_steps: int) -> dict[str, Any]:
        """The Trainer arguments that this model settles, given the length that was asked for."""
        raise NotImplementedError

    def summary(self) -> dict[str, Any]:
        """This model's entries in results.json."""
        return {"parameters": sum(p.numel() for p in self.parameters() if p.requires_grad)}

    def on_fit_start(self) -> None:
        data = getattr(self.trainer, "datamodule", None)
        if not self.initialized and hasattr(data, "split"):
            self.initialize(data.split("train"))  # type: ignore[union-attr]

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def _score(self, batch: Batch) -> None:
        images, labels = batch
        if len(labels):
            # Always in full precision, so that a score is that of `predict` and `export` on any machine.
            with torch.autocast(self.device.type, enabled=False):
                scores = self(images)
                self.mean_loss.update(nn.functional.cross_entropy(scores, labels, reduction="none"))
            self.metrics.update(scores.argmax(1), labels)

    def _report(self, split: str) -> None:
        values = {**self.metrics.compute(), "loss": self.mean_loss.compute()}
        self.metrics.reset()
        self.mean_loss.reset()
        if not values["loss"].isfinite():
            raise RunError(f"The {split} loss is {values['loss'].item()} at step {self.global_step}. Lower model.lr.")
        self.confusions[split] = values.pop("confusion").cpu()
        for name, value in values.items():
            self.log(f"{split}_{name}", value, prog_bar=name == "accuracy")

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._score(batch)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self._score(batch)

    def on_validation_epoch_end(self) -> None:
        self._report("val")

    def on_test_epoch_end(self) -> None:
        self._report("test")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault(KEY, {}).update(format=FORMAT, method=self.method, confusions=dict(self.confusions))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.initialized = True
