"""Muon (Jordan et al., 2024) for the matrices that mix channels, with AdamW for everything else."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_QUINTIC = (3.4445, -4.7750, 2.0315)  # five rounds carry singular values from 0.003 and up to between 0.68 and 1.21
_MOMENTUM = 0.95
_ADAMW_STEP = 0.2  # the usual size of an AdamW update at rate 1, so that both take the same rates and decay
_NARROWEST = 16


def orthogonalized(matrices: Tensor) -> Tensor:
    """(count, rows, columns) matrices with their singular values moved close to one, by Newton-Schulz rounds."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalized(matrices.mT).mT
    x = torch.nn.functional.normalize(matrices, dim=(1, 2))  # type: ignore[arg-type]
    a, b, c = _QUINTIC
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.AdamW):
    """The first group's weights, read as (outputs, everything else), step along their orthogonalised momentum.

    Narrow ones, such as a stem, a depthwise layer or a head for few classes, are left to AdamW. `torch.optim.Muon`
    takes only 2-D weights, and would need a second optimiser beside it.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._step_supports_amp_scaling = False  # have a gradient scaler unscale, and skip overflowed steps, itself

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        group, shapes = self.param_groups[0], defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None and weight.dim() > 1 and min(weight.shape[:2]) >= _NARROWEST:
                shapes[weight.shape].append(weight)
        for weights in shapes.values():
            self._step_alike(weights, group["lr"], group["weight_decay"])
        super().step()
        return loss

    def _step_alike(self, weights: list[Tensor], lr: float, decay: float) -> None:
        """Step weights of one shape together, and use up their gradients so that AdamW passes over them."""
        gradients: list[Any] = [weight.grad for weight in weights]
        for weight in weights:
            weight.grad = None
            if not self.state[weight]:  # AdamW expects a step in any state that it loads
                self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        ahead = torch.stack(torch._foreach_lerp(gradients, momenta, _MOMENTUM))  # Nesterov's
        updates = orthogonalized(ahead.flatten(2))
        torch._foreach_mul_(weights, 1 - lr * decay)
        size = lr * _ADAMW_STEP * math.sqrt(max(updates.shape[1:]))
        torch._foreach_add_(weights, updates.reshape(ahead.shape).unbind(), alpha=-size)
