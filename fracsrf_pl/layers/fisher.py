"""One layer of several independent Fisher autoencoders, computed side by side."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fracsrf_pl.filters.fisher import fisher_ratio, orthogonality_penalty, texture_profiles

TAPS, FILTERS, CODES = 7, 4, 10
DESCRIPTOR = 2 * CODES + FILTERS
_FLOOR = 1e-3

Orders = Sequence[Sequence[tuple[int, int]]]  # for each stack, each filter's starting (y, x) order


class Encoding(NamedTuple):
    responses: Tensor  # r, (batch, y, x, stacks · filters)
    restored: Tensor  # r̂, the same shape
    descriptors: Tensor  # [f, q], (batch, stacks, DESCRIPTOR)
    energy: Tensor  # |r̂|

    def next_input(self) -> Tensor:
        """e / mean e − 1, where e is |r̂| pooled by two."""
        pooled = nn.functional.avg_pool2d(self.energy.permute(0, 3, 1, 2), 2)
        return pooled / (pooled.mean((2, 3), keepdim=True) + 1e-6) - 1


def _block_diagonal(blocks: Tensor) -> Tensor:
    """One product with this is faster than one for each stack."""
    stacks = torch.eye(len(blocks), dtype=blocks.dtype, device=blocks.device)
    return (blocks[:, :, None] * stacks[:, None, :, None]).flatten(2).flatten(0, 1)


class FisherAutoencoder(nn.Module):
    """r = (u ⊗ v) ⋆ x for each channel, h = relu(Aᵀr) and r̂ = 2Bᵀh. At the start r̂ = r.

    The descriptors are f = log(ε + [mean h, rms h]) and q = log(ε + mean |r̂|), over the whole image.
    """

    def __init__(self, orders: Orders, generator: torch.Generator | None = None) -> None:
        super().__init__()
        profiles, index = texture_profiles(TAPS), torch.tensor(orders)
        frames = torch.linalg.qr(torch.randn(len(index), CODES // 2, FILTERS, generator=generator)).Q
        frames = torch.cat([frames, -frames], 1) / 2**0.5
        self.u, self.v = nn.Parameter(profiles[index[..., 0]]), nn.Parameter(profiles[index[..., 1]])
        self.projection = nn.Parameter(frames.mT.contiguous())  # A, (stacks, filters, codes)
        self.backprojection = nn.Parameter(frames.contiguous())  # B, (stacks, codes, filters)

    def profiles(self) -> tuple[Tensor, Tensor]:
        """u and v at unit norm, each (stacks, filters, taps)."""
        return nn.functional.normalize(self.u, dim=2), nn.functional.normalize(self.v, dim=2)

    @property
    def weight(self) -> Tensor:
        """The filters uvᵀ, (stacks, filters, taps, taps)."""
        u, v = self.profiles()
        return u[..., None] * v[:, :, None]

    def forward(self, x: Tensor, stacks: list[int]) -> Encoding:
        """Run the listed stacks on x, which has FILTERS channels for each of them. Nothing is padded."""
        u, v = (profile[stacks].flatten(0, 1) for profile in self.profiles())
        x = nn.functional.conv2d(x.contiguous(memory_format=torch.channels_last), u[:, None, :, None], groups=len(u))
        responses = nn.functional.conv2d(x, v[:, None, None], groups=len(v)).permute(0, 2, 3, 1)
        codes = (responses @ _block_diagonal(self.projection[stacks])).relu_()
        restored = codes @ _block_diagonal(2 * self.backprojection[stacks])
        energy = restored.abs()
        moments = codes.mean((1, 2)), (codes.square().mean((1, 2)) + 1e-12).sqrt(), energy.mean((1, 2))
        descriptors = torch.cat([moment.unflatten(1, (len(stacks), -1)) for moment in moments], 2)
        return Encoding(responses, restored, (descriptors + _FLOOR).log(), energy)

    def loss(self, x: Tensor, labels: Tensor, stacks: list[int]) -> Tensor:
        """log F(f) + ½ log F(q) + ‖I − AAᵀ‖² + ‖I − BᵀB‖² + 0.3 ‖r̂ − r‖² / ‖r‖², for each listed stack."""
        r, restored, descriptors, _ = self(x, stacks)
        f, q = descriptors.transpose(0, 1).double().split([2 * CODES, FILTERS], 2)
        fisher = fisher_ratio(f, labels).log() + 0.5 * fisher_ratio(q, labels).log()
        penalty = orthogonality_penalty(self.projection[stacks]) + orthogonality_penalty(self.backprojection[stacks].mT)
        error, power = (t.square().mean((0, 1, 2)).view(len(stacks), -1).sum(1) for t in (restored - r, r))
        return fisher.to(r.dtype) + penalty + 0.3 * error / (power + 1e-8)
