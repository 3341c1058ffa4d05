"""Whether an image keeps its class when it is mirrored or turned, as far as the training images show."""

import torch
from torch import Tensor, nn

from fracsrf_pl.models.textures.kernel_ridge import fisher_weights, gaussian_kernel
from fracsrf_pl.views import MIRRORED, TRANSPOSED

JUDGED_VIEWS = (0, MIRRORED, MIRRORED + TRANSPOSED)  # as it is, mirrored, and turned by a quarter
_RIDGE = 0.1
_TOLERANCE, _SLACK = 1.15, 0.01  # ratios were 1.0 to 1.12 on sets with a symmetry, and 1.25 up on sets without
_GUESSING = 0.95


def left_out_errors(features: Tensor, labels: Tensor) -> Tensor:
    """Each view's squared error under kernel ridge on the other images' first views, as a share of a guess's.

    `features` is (images, views, features). With G = (K + λI)⁻¹ and α = Gy, leaving out image i gives α − Gᵢαᵢ / Gᵢᵢ.
    """
    z, targets = features.double().transpose(0, 1), nn.functional.one_hot(labels).double()
    z = (z - z.mean((0, 1))) * fisher_weights(z.flatten(0, 1), labels.repeat(len(z)), targets.shape[1], power=0)
    kernels, targets = torch.stack([gaussian_kernel(view, z[0]) for view in z]), targets - targets.mean(0)
    inverse = torch.linalg.inv(kernels[0] + _RIDGE * torch.eye(len(labels)).to(z))
    alpha = inverse @ targets
    estimates = kernels @ alpha - ((kernels * inverse).sum(2) / inverse.diagonal())[..., None] * alpha
    weights = 1 / labels.bincount()[labels].double()  # so that classes count alike
    return (estimates - targets).square().sum(2) @ weights / (targets.square().sum(1) @ weights)


def count_symmetries(features: Tensor, labels: Tensor) -> int:
    """8 if mirrored and turned images are recognised nearly as well as plain ones, 2 if only mirrored, or else 1."""
    plain, mirrored, turned = left_out_errors(features, labels).tolist()
    if not plain < _GUESSING:
        return 1  # nothing is recognised, so nothing shows that a change is harmless
    limit = _TOLERANCE * plain + _SLACK
    return 1 if mirrored > limit else 2 if turned > limit else 8
