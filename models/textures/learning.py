"""What the texture designs' ways of learning share: their place in a Trainer, and the fitting of the classifier."""

from collections.abc import Callable

import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor

from fracsrf_pl.models.balance import class_weights, is_uneven
from fracsrf_pl.models.textures.network import TextureNetwork
from fracsrf_pl.spec import LabelledImages

READ_AT_ONCE = 16


class Learner[Network: TextureNetwork]:
    """Learns one layer of the network in each epoch of `steps` steps."""

    def __init__(self, module: LightningModule, network: Network, epochs: int) -> None:
        self.module, self.network, self.settings = module, network, network.settings
        self.epochs, self.steps = epochs, 1
        self.best: dict[str, Tensor] = {}  # an unfinished layer's best parameters so far, by name

    @property
    def trainer(self) -> Trainer:
        return self.module.trainer

    @property
    def device(self) -> torch.device:
        return self.network.opponents.device

    @property
    def layer(self) -> int:
        return self.trainer.current_epoch

    @property
    def train(self) -> LabelledImages:
        return self.trainer.datamodule.split("train")  # type: ignore[attr-defined]

    @property
    def seed(self) -> int:
        return self.trainer.datamodule.random_seed  # type: ignore[attr-defined]

    def summed(self, share: Tensor) -> Tensor:
        """Over the ranks. Where all but one hold zeros, the sum is what one process would have."""
        return self.trainer.strategy.reduce(share, reduce_op="sum")

    def read(self, indices: Tensor) -> Tensor:
        return self.train.batch(indices)[0].to(self.network.opponents)

    def described(self, indices: Tensor, describe: Callable[[Tensor], Tensor]) -> Tensor:
        """A row for each of these training images. The ranks share the work."""
        rows = self.network.opponents.new_zeros(len(indices), *describe(self.read(indices[:1])).shape[1:])
        shares = torch.arange(len(indices)).split(READ_AT_ONCE)
        for share in shares[self.trainer.global_rank :: self.trainer.world_size]:
            rows[share] = describe(self.read(indices[share]))
        return self.summed(rows)

    def begin_step(self, batch: int) -> None:
        pass

    def loss(self, batch: int) -> Tensor:
        return torch.zeros((), device=self.device)

    def finish_layer(self) -> None:
        raise NotImplementedError

    @torch.no_grad()
    def fit_classifier(self) -> None:
        network, labels = self.network, self.train.labels.to(self.device)
        features = self.described(
            torch.arange(len(labels)), lambda x: torch.stack([network.features(view) for view in network.views(x)], 1)
        )
        counts = labels.bincount(minlength=len(network.spec["classes"])).double()
        balances = self.settings.balance != "none" and is_uneven(counts)
        network.classifier.fit(features, labels, len(counts), class_weights(counts) if balances else None)
