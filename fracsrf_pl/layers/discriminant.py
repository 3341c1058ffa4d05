"""A wide Fisher layer, whose projection is solved for and not trained."""

import torch
from torch import Tensor, nn

from fracsrf_pl.filters.energy import derivative_orders, derivative_profiles
from fracsrf_pl.filters.fisher import discriminants


class SeparableDerivatives(nn.Module):
    """Gaussian derivatives up to an order, from (batch, y, x, channels) to (batch, y, x, filters · channels)."""

    u: Tensor
    v: Tensor

    def __init__(self, channels: int, highest: int, taps: int, stride: int = 1) -> None:
        super().__init__()
        orders = torch.tensor(derivative_orders(highest))
        self.filters, self.width, self.stride = len(orders), len(orders) * channels, stride
        for name, profiles in zip("uv", derivative_profiles(taps)[orders.T], strict=True):
            self.register_buffer(name, profiles.repeat_interleave(channels, 0), False)

    def kernels(self, projection: Tensor) -> Tensor:
        """The filters that a (width, codes) projection makes of these, as (codes, channels, taps, taps)."""
        terms = projection.T[..., None, None] * self.u[:, :, None] * self.v[:, None]
        return terms.unflatten(1, (self.filters, -1)).sum(1)

    def forward(self, x: Tensor) -> Tensor:
        x = nn.functional.pad(x.movedim(3, 1), (self.u.shape[1] // 2,) * 4, "replicate").movedim(1, 3)
        copies = torch.eye(x.shape[3], dtype=x.dtype, device=x.device).repeat(1, self.filters)
        x = x.contiguous() @ copies if len(copies) < 8 else torch.cat([x] * self.filters, 3)  # whichever is faster
        x = nn.functional.conv2d(x.movedim(3, 1), self.u[:, None, :, None], stride=(self.stride, 1), groups=self.width)
        return nn.functional.conv2d(x, self.v[:, None, None], stride=(1, self.stride), groups=self.width).movedim(1, 3)


class FisherProjection(nn.Module):
    """h = Aᵀ(r − μ), for responses r along the last axis. Each code has unit variance over the training images."""

    ratios: Tensor  # for each code, how much more energy its class has than the mean class; 0 if it is not learned

    def __init__(self, responses: int, codes: int, shrinkage: float, generator: torch.Generator | None = None) -> None:
        super().__init__()
        self.shrinkage = shrinkage
        self.projection = nn.Parameter(torch.randn(responses, codes, generator=generator))
        self.bias = nn.Parameter(torch.zeros(codes))
        self.register_buffer("ratios", torch.zeros(codes))

    @torch.no_grad()
    def solve(self, moments: Tensor, learn: bool = True) -> None:
        """From each class's mean of [r, 1][r, 1]ᵀ. Without `learn`, the starting directions are only scaled."""
        means, mean = moments[:, :-1, -1], moments[:, :-1, -1].mean(0)
        shift = means[:, :, None] * mean
        centred = moments[:, :-1, :-1] - shift - shift.mT + mean[:, None] * mean
        spread = (centred.mean(0).diagonal() + 1e-6).sqrt()
        centred = centred / spread / spread[:, None]
        directions = self.projection.to(moments)
        if learn:
            directions, ratios = discriminants(centred, len(self.bias), self.shrinkage)
            self.ratios.copy_(ratios)
        variances = (directions * (centred.mean(0) @ directions)).sum(0)
        directions = directions / (variances + 1e-3 * directions.square().sum(0)).sqrt() / spread[:, None]
        self.projection.copy_(directions)
        self.bias.copy_(-mean @ directions)

    def forward(self, responses: Tensor) -> Tensor:
        return nn.functional.linear(responses, self.projection.T, self.bias)
