"""How evenly a filter spreads its weight."""

import torch
from torch import Tensor


def alpha_entropy(alpha: Tensor) -> Tensor:
    """The mean of H = −Σ p ln p, with p = |α| / Σ|α| along the last axis. exp(H) counts the terms in use."""
    p = torch.nn.functional.normalize(alpha.abs(), p=1, dim=-1)
    return -(p * p.clamp_min(1e-12).log()).sum(-1).mean()
