"""The `stacks` design: banks of small Fisher autoencoders, each stack as deep as helps it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fracsrf_pl.layers.fisher import FILTERS, TAPS, Encoding, FisherAutoencoder
from fracsrf_pl.models.textures.kernel_ridge import KernelRidge
from fracsrf_pl.models.textures.network import MIN_SIDE, TextureNetwork
from fracsrf_pl.models.textures.settings import MAX_DEPTH, TextureSettings
from fracsrf_pl.seeds import generator
from fracsrf_pl.spec import DataSpec

STACKS = 4
_ORDERS = (
    ((1, 0), (0, 1), (2, 0), (0, 2)),
    ((2, 0), (1, 1), (0, 2), (0, 0)),
    ((3, 0), (2, 1), (1, 2), (0, 3)),
    ((1, 0), (0, 1), (2, 2), (0, 0)),
)


class Bank(NamedTuple):
    name: str
    pool: int
    depth: int
    sources: tuple[int, ...]  # the opponent channel that each stack sees


_GREY_BANKS = (Bank("fine", 1, 3, (0,) * 4), Bank("medium", 2, 3, (0,) * 4), Bank("coarse", 4, 2, (0,) * 4))
_COLOR_BANK = Bank("color", 2, 2, (1, 1, 2, 2))


def _banks(channels: int) -> list[Bank]:
    """Of bands that are not colours, a bank takes two."""
    if channels in (1, 3):
        return [*_GREY_BANKS, _COLOR_BANK] if channels == 3 else [*_GREY_BANKS]
    pairs = ((first, min(first + 1, channels)) for first in range(1, channels + 1, 2))
    return [*_GREY_BANKS, *(Bank(f"bands_{a}_{b}", 2, 2, (a, a, b, b)) for a, b in pairs)]


def _layers_that_fit(side: int) -> int:
    return 1 + _layers_that_fit((side - TAPS + 1) // 2) if side >= MIN_SIDE else 0


class StackNetwork(TextureNetwork):
    smallest_view = 24
    depth: Tensor  # (banks, stacks): how many layers each stack keeps
    learned: Tensor  # (banks, stacks, layers): whether a layer kept learned filters
    separability: Tensor  # (banks, stacks, layers): held-out J with that layer, or 0 where it was not tried

    def __init__(self, spec: DataSpec, settings: TextureSettings) -> None:
        super().__init__(spec, settings)
        side, wanted = round(min(spec["height"], spec["width"]) * min(self.zooms)), _banks(spec["channels"])
        fitted = [b._replace(depth=min(b.depth, settings.max_depth, _layers_that_fit(side // b.pool))) for b in wanted]
        self.banks = [bank for bank in fitted if bank.depth]
        self.layers: Any = nn.ModuleList(
            nn.ModuleList(
                FisherAutoencoder(_ORDERS if not any(bank.sources) else _ORDERS[:2] * 2, generator(bank.name, layer))
                for layer in range(bank.depth)
            )
            for bank in self.banks
        )
        self.classifier = KernelRidge()
        shape = len(self.banks), STACKS
        self.register_buffer("depth", torch.zeros(shape, dtype=torch.long))
        self.register_buffer("learned", torch.zeros(*shape, MAX_DEPTH, dtype=torch.bool))
        self.register_buffer("separability", torch.zeros(*shape, MAX_DEPTH))
        self.depths: list[list[int]] = self.depth.tolist()  # as plain numbers, which an export can branch on

    def set_depth(self, depth: Tensor) -> None:
        self.depth.copy_(depth)
        self.depths = depth.tolist()

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self.set_depth(self.depth)

    def summary(self) -> dict[str, int]:
        kept = int(self.depth.sum())
        parameters = kept * sum(p[0].numel() for p in self.layers[0][0].parameters())
        return {"parameters": parameters, "layers": kept, "learned_layers": int(self.learned.sum())}

    def bank_input(self, channels: Tensor, index: int, stacks: list[int]) -> Tensor:
        """A bank's pooled image, once for each filter of the listed stacks."""
        bank = self.banks[index]
        pooled = nn.functional.avg_pool2d(channels, bank.pool) if bank.pool > 1 else channels
        sources = [bank.sources[stack] for stack in stacks for _ in range(FILTERS)]
        copies = torch.eye(channels.shape[1], dtype=pooled.dtype, device=pooled.device)[:, sources]
        pixels = pooled.movedim(1, 3)
        return (pixels @ copies if any(bank.sources) else pixels[..., :1].expand(-1, -1, -1, len(sources))).movedim(
            3, 1
        )

    def encode(self, channels: Tensor, index: int, depths: list[int]) -> Iterator[Encoding]:
        """Run one bank's stacks to the given depths, and yield each layer's output for those still going."""
        stacks = [stack for stack, depth in enumerate(depths) if depth]
        encoding = None
        for layer in range(max(depths)):
            going = [stack for stack in stacks if depths[stack] > layer]
            if encoding is None:
                x = self.bank_input(channels, index, going)
            else:
                x = _select_stacks(encoding.next_input(), stacks, going)
            encoding, stacks = self.layers[index][layer](x, going), going
            yield encoding

    def _descriptors(self, images: Tensor) -> Tensor:
        channels, tones = self.standardized(images)
        encodings = (each for index, depths in enumerate(self.depths) for each in self.encode(channels, index, depths))
        return torch.cat([tones, *(encoding.descriptors.flatten(1) for encoding in encodings)], 1)


def _select_stacks(x: Tensor, present: list[int], wanted: list[int]) -> Tensor:
    """The channels of the wanted stacks, from a map that holds those of the present ones."""
    if wanted == present:
        return x
    maps = x.split(FILTERS, 1)
    return torch.cat([maps[present.index(stack)] for stack in wanted], 1)
