"""The LightningModule for convolutional networks."""

from typing import Any

import torch
from torch import Tensor, nn

from fracsrf_pl.datamodules.batches import Batch, Split
from fracsrf_pl.errors import UserError
from fracsrf_pl.layers import structured_layers
from fracsrf_pl.models.optimization import build_optimizer, rate_factor
from fracsrf_pl.models.scoring import ScoredModule
from fracsrf_pl.seeds import derive_seed
from fracsrf_pl.spec import DataSpec

EPOCHS = 30
_SAMPLE_PIXELS = 2**23


class ImageClassifier(ScoredModule):
    """Trains any backbone as `conv`, `srf` or `fracsrf`. The settings are `CNNSettings`'s."""

    method, mixed_precision, shares_batches = "cnn", True, True

    def __init__(self, spec: DataSpec, **settings: Any) -> None:
        super().__init__(spec, **settings)
        self.seed = torch.initial_seed()

    def initialize(self, train: Split) -> None:
        images, labels = train.sample(min(512, max(2, _SAMPLE_PIXELS // (self.spec["height"] * self.spec["width"]))))
        images = images.to(next(self.parameters()))
        try:
            with torch.no_grad():
                self.eval()(images[:2])
        except (AssertionError, RuntimeError, ValueError) as error:
            size = f"{self.spec['height']}×{self.spec['width']}"
            raise UserError(f"{self.settings.backbone} cannot take images of {size}: {error}") from error
        self.train().network.initialize(images, labels.to(self.device))
        super().initialize(train)

    def trainer_options(self, max_epochs: int | None, max_steps: int) -> dict[str, Any]:
        return {"max_epochs": max_epochs or (EPOCHS if max_steps == -1 else -1)}

    def summary(self) -> dict[str, Any]:
        terms = self._alpha_entropy().exp().item() if self.settings.layer != "conv" else None
        return super().summary() | {
            "backbone": self.settings.backbone,
            "layer": self.settings.layer,
            "alpha_terms": terms,
        }

    def _alpha_entropy(self) -> Tensor:
        return torch.stack([layer.alpha_entropy() for layer in structured_layers(self).values()]).mean()

    def setup(self, stage: str) -> None:
        if stage == "fit" and self.settings.compile:
            self.network.backbone.compile(dynamic=False)  # in place, so the checkpoint's keys stay the same

    def forward(self, images: Tensor) -> Tensor:
        if self.training or not self.settings.compile:
            return self.network(images)
        with torch.compiler.set_stance("force_eager"):  # evaluation is too short to repay compiling it
            return self.network(images)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self.steps = max(1, int(self.trainer.estimated_stepping_batches))
        optimizer = build_optimizer(self.network, self.settings, self.steps)
        self.peaks = [{k: v for k, v in group.items() if k != "params"} for group in optimizer.param_groups]
        return optimizer

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        if gradient_clip_val:  # Lightning refuses to clip for a fused optimiser in mixed precision
            if getattr(self.trainer.precision_plugin, "scaler", None):
                raise UserError("trainer.gradient_clip_val does not work with 16-mixed. Use bf16-mixed or 32-true.")
            clip = nn.utils.clip_grad_value_ if gradient_clip_algorithm == "value" else nn.utils.clip_grad_norm_
            clip(self.parameters(), gradient_clip_val)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        # Rates and dropout follow from the settings and the position alone: a checkpoint need not hold them,
        # and cannot overrule a flag.
        factor = rate_factor(self.global_step, self.steps, self.settings.schedule, self.settings.warmup)
        for group, peak in zip(self.trainer.optimizers[0].param_groups, self.peaks, strict=True):
            group.update(peak, lr=peak["lr"] * factor)
        seed = derive_seed(self.seed, self.global_rank, self.current_epoch, batch_idx)
        (torch.default_generator if self.device.type == "cpu" else torch).manual_seed(seed)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        images, labels = batch
        # First, since copying a number to a GPU waits for all the work that is queued there.
        self.log("lr", self.trainer.optimizers[0].param_groups[0]["lr"])
        scores = self(images).float()
        loss = nn.functional.cross_entropy(scores, labels, label_smoothing=self.settings.label_smoothing)
        if self.settings.entropy_penalty:
            loss = loss + self.settings.entropy_penalty * self._alpha_entropy()
        self.log("train_loss", loss, prog_bar=True)
        self.log(
            "train_accuracy", (scores.argmax(1) == (labels.argmax(1) if labels.dim() > 1 else labels)).float().mean()
        )
        return loss
