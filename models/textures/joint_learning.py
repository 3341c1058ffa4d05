"""How the `joint` design learns: in closed form, from one pass over a sample of the images."""

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from fracsrf_pl.models.textures.joint import JointNetwork
from fracsrf_pl.models.textures.learning import READ_AT_ONCE, Learner
from fracsrf_pl.models.textures.network import in_chunks
from fracsrf_pl.models.textures.samples import sampled_classes
from fracsrf_pl.models.textures.symmetries import JUDGED_VIEWS, count_symmetries
from fracsrf_pl.seeds import generator
from fracsrf_pl.views import view_of

_JUDGED_IMAGES = 300
_MOST_PLACES, _VALUES_PER_VIEW = 512, 2**14


class JointLearner(Learner[JointNetwork]):
    """All layers are solved in one epoch. Each rank takes some of the classes."""

    def __init__(self, module: LightningModule, network: JointNetwork) -> None:
        super().__init__(module, network, epochs=1)

    def _symmetries(self, members: list[Tensor]) -> int:
        describe = self.network.fixed_features
        chosen = torch.cat([own[: _JUDGED_IMAGES // len(members)] for own in members])
        features = self.described(chosen, lambda x: torch.stack([describe(view_of(x, n)) for n in JUDGED_VIEWS], 1))
        return count_symmetries(features, self.train.labels[chosen].to(self.device))

    def _add_moments(self, totals: dict[str, Tensor], images: Tensor, random: torch.Generator) -> None:
        """Add Σ [r, 1][r, 1]ᵀ over random places. A small view gives as many as a large one."""
        for chunk in (chunk for view in self.network.views(images) for chunk in in_chunks(view)):
            for name, responses in self.network.layer_inputs(chunk).items():
                rows = responses.flatten(0, 2)
                count = len(chunk) * min(_MOST_PLACES, _VALUES_PER_VIEW // rows.shape[1])
                places = torch.randint(len(rows), (count,), generator=random)
                rows = nn.functional.pad(rows[places].double(), (0, 1), value=1)
                totals[name] += rows.T @ rows

    @torch.no_grad()
    def finish_layer(self) -> None:
        network, members = self.network, sampled_classes(self.train, self.network.spec, self.seed)
        network.symmetries.fill_(self._symmetries(members))
        if not network.used:
            return
        sizes = {name: 1 + len(network.layers[name].projection) for name in network.used}
        totals = {
            name: torch.zeros(len(members), n, n, dtype=torch.float64, device=self.device) for name, n in sizes.items()
        }
        for number in range(self.trainer.global_rank, len(members), self.trainer.world_size):
            own = {name: total[number] for name, total in totals.items()}
            random = generator(self.seed, "places", number)
            for indices in members[number].split(READ_AT_ONCE):
                self._add_moments(own, self.read(indices), random)
        for name, total in totals.items():
            total = self.summed(total)
            network.layers[name].solve(total / total[:, -1:, -1:], self.settings.learn)
            self.module.log(f"gain/{name}", network.layers[name].ratios.mean())
