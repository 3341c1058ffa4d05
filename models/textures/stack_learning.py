"""How the `stacks` design learns: by Adam, with held-out images to judge each layer."""

from functools import cached_property

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from fracsrf_pl.filters.fisher import separability
from fracsrf_pl.models.optimization import rate_factor
from fracsrf_pl.models.textures.learning import Learner
from fracsrf_pl.models.textures.samples import LayerInputs, TextureSample
from fracsrf_pl.models.textures.stacks import StackNetwork
from fracsrf_pl.seeds import generator

_GAIN_TO_KEEP = 1.05  # by how much learned filters must beat the best so far on held-out images


class StackLearner(Learner[StackNetwork]):
    """An epoch learns one more layer of every stack that is still growing. Each rank takes some of the banks."""

    def __init__(self, module: LightningModule, network: StackNetwork) -> None:
        super().__init__(module, network, max(bank.depth for bank in network.banks))
        self.steps = self.settings.steps if self.settings.learn else 1
        self.inputs: list[LayerInputs] | None = None

    @cached_property
    def _sample(self) -> TextureSample:
        return TextureSample(self.train, self.network, self.seed)

    def _owned(self) -> Tensor:
        """Which stacks are this rank's. A bank's stay together, so that they round as they do in one process."""
        numbers = torch.arange(len(self.network.banks), device=self.device)[:, None]
        return numbers % self.trainer.world_size == self.trainer.global_rank

    def _growing(self) -> Tensor:
        room = torch.tensor([bank.depth > self.layer for bank in self.network.banks], device=self.device)
        return (self.network.depth == self.layer) & room[:, None]

    def _layer_inputs(self) -> list[LayerInputs]:
        if self.inputs is None:
            mine = [row.nonzero()[:, 0].tolist() for row in self._growing() & self._owned()]
            self.inputs = [
                LayerInputs(self._sample, self.network, bank, self.layer, stacks)
                for bank, stacks in enumerate(mine)
                if stacks
            ]
        return self.inputs

    def _layer_parameters(self) -> list[tuple[int, str, Tensor]]:
        """The growing layer's parameters in each bank, with the bank's number and a name."""
        layer = self.layer
        banks = [(i, layers[layer]) for i, layers in enumerate(self.network.layers) if layer < len(layers)]
        return [(i, f"{i}.{name}", value) for i, encoder in banks for name, value in encoder.named_parameters()]

    @torch.no_grad()
    def _judge(self, starting: bool) -> None:
        """Score the growing layer on the held-out images, and remember its parameters where they are the best yet."""
        network, sample, layer = self.network, self._sample, self.layer
        scores = torch.zeros_like(network.separability[..., layer])
        labels, held_out = (values.repeat(len(sample.views)) for values in (sample.labels, sample.held_out))
        with torch.autocast(self.device.type, enabled=False):
            for inputs in self._layer_inputs() if held_out.any() else []:
                scores[inputs.bank, inputs.stacks] = separability(inputs.descriptors(), labels, held_out).to(scores)
        scores = self.summed(scores)
        better = self._growing() & (starting | (scores > _GAIN_TO_KEEP * network.separability[..., layer]))
        network.separability[..., layer][better] = scores[better]
        network.learned[..., layer][better] = not starting
        for bank, name, value in self._layer_parameters():
            kept = value if starting else self.best[name].to(value)
            self.best[name] = torch.where(better[bank, :, None, None], value, kept)

    def begin_step(self, batch: int) -> None:
        optimizer = self.trainer.optimizers[0]
        optimizer.param_groups[0]["lr"] = self.settings.lr * rate_factor(batch, self.steps, "cosine", 0)
        if batch == 0:
            optimizer.state.clear()  # or momentum would go on moving the finished layers
            self._judge(starting=True)
        elif batch == self.steps // 4:
            self._judge(starting=False)  # an early stop, for stacks that go on to overfit

    def loss(self, batch: int) -> Tensor:
        loss = torch.zeros((), device=self.device)
        for inputs in self._layer_inputs() if self.settings.learn else []:
            crops, labels = inputs.crops(generator(self.seed, "crops", inputs.layer, inputs.bank, batch))
            loss = loss + inputs.autoencoder.loss(crops, labels, inputs.stacks).sum()
        mean = loss.detach() * self.trainer.world_size / self._growing().sum().clamp_min(1)
        self.module.log("train_loss", mean, prog_bar=True, sync_dist=True, batch_size=1)
        return loss

    @torch.no_grad()
    def finish_layer(self) -> None:
        """Settle the layer on its best parameters, and keep it in the stacks that it helps."""
        network, layer = self.network, self.layer
        if self.settings.learn:
            self._judge(starting=False)
        for _, name, value in self._layer_parameters():
            value.copy_(self.best[name])
        keep = self._growing()
        if layer and self.settings.growth and self._sample.held_out.any():
            keep &= network.separability[..., layer] > self.settings.growth * network.separability[..., layer - 1]
        network.learned[..., layer] &= keep
        network.set_depth(network.depth + keep)
        self.inputs, self.best = None, {}
        if layer + 1 == self.epochs:
            vars(self).pop("_sample", None)  # to make room for the classifier
        for bank, depths, scores in zip(network.banks, network.depths, network.separability, strict=True):
            for stack, depth in enumerate(depths):
                self.module.log(f"depth/{bank.name}_{stack}", float(depth))
                self.module.log(f"separability/{bank.name}_{stack}", scores[stack, depth - 1])
