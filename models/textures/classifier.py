"""The LightningModule for the texture networks."""

from typing import Any

import torch
from torch import Tensor
from torch.distributed import GradBucket
from torch.nn.parallel import DistributedDataParallel

from fracsrf_pl.errors import UserError
from fracsrf_pl.hardware import in_full_precision
from fracsrf_pl.models.checkpoints import KEY, texture_network
from fracsrf_pl.models.scoring import ScoredModule
from fracsrf_pl.models.textures.joint_learning import JointLearner
from fracsrf_pl.models.textures.learning import Learner
from fracsrf_pl.models.textures.settings import TextureSettings
from fracsrf_pl.models.textures.stack_learning import StackLearner
from fracsrf_pl.spec import DataSpec

_LEARNERS: dict[str, Any] = {"joint": JointLearner, "stacks": StackLearner}


def _sum_gradients(state: None, bucket: GradBucket) -> torch.futures.Future[Tensor]:
    """DDP would average, but only one rank has each gradient."""
    work = torch.distributed.all_reduce(bucket.buffer(), async_op=True)
    return work.get_future().then(lambda done: done.value()[0])


class TextureClassifier(ScoredModule):
    """Learns texture filters by Fisher's criterion from one of this package's DataModules, whose `spec` it takes.

    It sets its own number of epochs, and the last also fits the classifier. Each rank sees all the data and does its
    own share of the work. Keywords are the `model.…` settings.
    """

    method, mixed_precision, shares_batches = "fisher", False, False
    summary_numbers = ("parameters", "layers", "learned_layers", "ridge")

    def __init__(self, spec: DataSpec, **settings: Any) -> None:
        if spec.get("views", 1) > 1:
            raise UserError("data.views does not apply to the texture model. Leave it at 1.")
        super().__init__(texture_network(spec, TextureSettings(**settings)))
        self.settings.refuse_unused()
        self.learner: Learner = _LEARNERS[self.settings.design](self, self.network)
        self.own_steps, self.epochs = self.learner.steps, self.learner.epochs

    def trainer_options(self, max_epochs: int | None, max_steps: int) -> dict[str, Any]:
        epochs = min(max_epochs, self.epochs) if max_epochs and max_epochs > 0 else self.epochs
        return {"max_epochs": epochs}

    def summary(self) -> dict[str, Any]:
        classifier = self.network.classifier
        return {**self.network.summary(), "ridge": float(classifier.ridge) if classifier.fitted else None}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.settings.lr)

    def setup(self, stage: str) -> None:
        if stage == "fit" and not hasattr(getattr(self.trainer, "datamodule", None), "split"):
            raise UserError("The texture model draws its own crops, so it needs a DataModule such as ImageFolder.")
        self.trainer.num_sanity_val_steps = 0

    def on_train_start(self) -> None:
        self.trainer.check_val_every_n_epoch = self.epochs + 1  # there is no classifier to validate until the end
        if isinstance(self.trainer.model, DistributedDataParallel):
            self.trainer.model.register_comm_hook(None, _sum_gradients)

    def on_train_batch_start(self, batch: int, batch_idx: int) -> None:
        self.learner.begin_step(batch)

    def training_step(self, batch: int, batch_idx: int) -> Tensor:
        # Every parameter gets a gradient, as DDP requires; that of another rank's share is zero here.
        zero = 0 * torch.stack([parameter.sum() for parameter in self.parameters()]).sum()
        with torch.autocast(self.device.type, enabled=False):
            return zero + self.learner.loss(batch)

    def on_train_epoch_end(self) -> None:
        trainer = self.trainer
        if self.current_epoch + 1 == self.epochs != trainer.max_epochs:
            trainer.should_stop = True  # there is no further layer to learn
        stopping = trainer.should_stop or trainer.global_step == trainer.max_steps
        with in_full_precision(self.device):
            self.learner.finish_layer()
            if stopping or self.current_epoch + 1 == trainer.max_epochs:
                self.learner.fit_classifier()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[KEY]["best"] = self.learner.best

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.learner.best = checkpoint[KEY]["best"]
