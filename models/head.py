"""A start for a pretrained network's new last layer."""

from typing import Any

import torch
from torch import Tensor, nn

_CONFIDENCE = 8  # the score that a ridge estimate of 1 becomes


@torch.no_grad()
def fit_head(backbone: Any, inputs: Tensor, labels: Tensor) -> None:
    """Fit a timm network's linear classifier by ridge regression; a random one's gradients would spoil the rest."""
    head = backbone.get_classifier()
    if not isinstance(head, nn.Linear) or head.bias is None:
        return
    seen = []
    with head.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0])):
        for batch in inputs.split(64):
            backbone(batch)
    features = torch.cat(seen)
    mean = features.mean(0)
    gram = (features - mean) @ (features - mean).T
    gram.diagonal().add_(gram.diagonal().mean() + 1e-6)
    targets = nn.functional.one_hot(labels, head.out_features).to(gram)
    head.weight.copy_(_CONFIDENCE * torch.linalg.solve(gram, targets).T @ (features - mean))
    head.bias.copy_(-head.weight @ mean)
