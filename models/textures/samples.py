"""The images that texture filters are learned from: a bounded sample, cached as one layer's inputs."""

from collections.abc import Iterator

import torch
from torch import Tensor

from fracsrf_pl.layers.fisher import DESCRIPTOR
from fracsrf_pl.models.textures.network import in_chunks, zoomed
from fracsrf_pl.models.textures.stacks import STACKS, StackNetwork
from fracsrf_pl.sampling import hold_out, shuffled_classes
from fracsrf_pl.spec import DataSpec, LabelledImages

_MOST_PIXELS, _MOST_IMAGES = 16_000_000, 1000
_LEAST_PER_CLASS = 8
_HELD_OUT = 0.25
_CROP, _CROPS_PER_CLASS, _CROPS_PER_STEP = 32, 8, 80


def sampled_classes(train: LabelledImages, spec: DataSpec, seed: int) -> list[Tensor]:
    """For each class, the indices of some of its images. Of very many classes, only some are taken."""
    room = min(_MOST_IMAGES, max(2 * _LEAST_PER_CLASS, _MOST_PIXELS // (spec["height"] * spec["width"])))
    members = [own for own in shuffled_classes(train.labels, len(spec["classes"]), seed) if len(own)]
    members = members[:: -(-len(members) * _LEAST_PER_CLASS // room)]
    return [own[: room // len(members)] for own in members]


class TextureSample:
    """Some images of each class, with a quarter of them held out from learning."""

    def __init__(self, train: LabelledImages, network: StackNetwork, seed: int) -> None:
        fitting, held = hold_out(sampled_classes(train, network.spec, seed), _HELD_OUT)
        images, labels = train.batch(torch.cat([*fitting, held]))
        self.labels = labels.unique(return_inverse=True)[1].to(network.depth.device)
        self.held_out = torch.arange(len(labels), device=self.labels.device) >= len(labels) - len(held)
        self.members = torch.arange(len(labels) - len(held)).split([len(own) for own in fitting])
        # The mildest zoom each way is enough to learn from; the classifier sees them all.
        zooms = sorted(network.zooms, key=lambda zoom: max(zoom, 1 / zoom))[:3]
        self.views = [network.standardized(zoomed(images.to(network.opponents), zoom))[0] for zoom in zooms]


class LayerInputs:
    """What one layer of one bank sees, for the listed stacks, with the descriptors of the layers before it."""

    @torch.no_grad()
    def __init__(self, sample: TextureSample, network: StackNetwork, bank: int, layer: int, stacks: list[int]) -> None:
        self.sample, self.network, self.bank, self.layer, self.stacks = sample, network, bank, layer, stacks
        self.autoencoder = network.layers[bank][layer]
        self.maps = sample.views  # the first layer's inputs are copies of these, made when they are needed
        self.earlier = sample.views[0].new_zeros(
            len(sample.views) * len(sample.labels), len(stacks), layer * DESCRIPTOR
        )
        if layer:
            depths = [layer * (stack in stacks) for stack in range(STACKS)]
            self.maps, done = [], 0
            for view in sample.views:
                maps = []
                for chunk in in_chunks(view):
                    encodings = list(network.encode(chunk, bank, depths))
                    maps.append(encodings[-1].next_input())
                    self.earlier[done : done + len(chunk)] = torch.cat([e.descriptors for e in encodings], 2)
                    done += len(chunk)
                self.maps.append(torch.cat(maps))

    def _as_input(self, maps: Tensor) -> Tensor:
        return maps if self.layer else self.network.bank_input(maps, self.bank, self.stacks)

    def crops(self, random: torch.Generator) -> tuple[Tensor, Tensor]:
        """A step's random crops, from any view of the images that are not held out, and their labels."""
        members = self.sample.members
        classes = torch.randperm(len(members), generator=random)[: _CROPS_PER_STEP // _CROPS_PER_CLASS].tolist()
        each = _CROPS_PER_STEP // len(classes)
        images = torch.cat([members[c][torch.randint(len(members[c]), (each,), generator=random)] for c in classes])
        wanted = _CROP * (1 if self.layer else self.network.banks[self.bank].pool)
        side = min(wanted, *(min(maps.shape[2:]) for maps in self.maps))
        draws, crops = torch.rand(len(images), 3, generator=random).tolist(), []
        for image, (view, y, x) in zip(images.tolist(), draws, strict=True):
            maps = self.maps[int(view * len(self.maps))][image]
            top, left = int(y * (maps.shape[1] - side + 1)), int(x * (maps.shape[2] - side + 1))
            crops.append(maps[:, top : top + side, left : left + side].movedim(0, 2))
        return self._as_input(torch.stack(crops).movedim(3, 1)), self.sample.labels[images]

    def _encoded(self) -> Iterator[Tensor]:
        for maps in self.maps:
            for chunk in in_chunks(maps):
                yield self.autoencoder(self._as_input(chunk), self.stacks).descriptors

    @torch.no_grad()
    def descriptors(self) -> Tensor:
        """Whole-image descriptors up to and with this layer, as (stacks, views · images, features)."""
        return torch.cat([self.earlier, torch.cat(list(self._encoded()))], 2).transpose(0, 1)
