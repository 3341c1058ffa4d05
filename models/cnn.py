"""A backbone with its layers swapped and its input normalisation inside, and the settings that describe it."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import torch
from torch import Tensor, nn

from fracsrf_pl.errors import UserError, check_range
from fracsrf_pl.filters.gaussian import MAX_ORDER, MAX_SIGMA, MIN_SIGMA, Normalization
from fracsrf_pl.layers import structured_layers, swap_convs
from fracsrf_pl.layers.engines.choice import Engine
from fracsrf_pl.layers.fracsrf import ORDER_RANGE
from fracsrf_pl.layers.srf import ORDER
from fracsrf_pl.layers.training import SIGMA_LR
from fracsrf_pl.models.backbones import build_backbone, check_backbone, scale_branches
from fracsrf_pl.models.head import fit_head
from fracsrf_pl.spec import DataSpec

_PROJECTION_IMAGES = 128


@dataclass(kw_only=True)
class CNNSettings:
    """The network and how it is trained."""

    # A checkpoint settles these: another value would describe other weights.
    structure: ClassVar[tuple[str, ...]] = (
        *("backbone", "layer", "pretrained", "stride", "branch_scale", "sigma", "first_sigma", "learn_sigma"),
        *("order_range", "srf_order", "normalization", "optimizer", "decay_norms"),
    )

    backbone: str = "nin"
    """nin, resnet32, efficientnet_b0, two_layer or timm/NAME."""
    layer: Literal["fracsrf", "srf", "conv"] = "fracsrf"
    """What every convolution larger than 1×1 is."""
    pretrained: bool = False
    """Start a timm backbone from its published weights, projected onto the structured filters."""
    stride: int | None = None
    """The first layer's stride, except in timm backbones. If unset, 1 to 4 by the image size."""
    dropout: float = 0.0
    """The dropout rate."""
    branch_scale: float | None = None
    """The starting gain of resnet32's residual branches. If unset, 1."""
    sigma: float | None = None
    """Every layer's starting σ. If unset it is 1, or fitted to the pretrained weights."""
    first_sigma: float | None = None
    """The first layer's starting σ, where it differs."""
    learn_sigma: bool | None = None
    """Whether σ is learned. If unset it is, except in two_layer."""
    order_range: tuple[float, float] = ORDER_RANGE
    """FracSRF's orders start uniform in this range."""
    srf_order: int = ORDER
    """SRF's highest total order."""
    normalization: Normalization = "l2"
    """l2 gives each basis function unit norm; scale is the scale-space convention."""
    engine: Engine = "auto"
    """How convolutions are computed. All give the same result."""
    compile: bool = False
    """Use torch.compile on everything between the structured layers."""

    optimizer: Literal["adamw", "muon", "sgd"] = "adamw"
    """The optimiser. muon is AdamW with orthogonalised steps for the weights that mix channels."""
    lr: float | None = None
    """The peak learning rate. If unset: 0.008 for AdamW, 0.1 for SGD, and less from pretrained weights."""
    momentum: float = 0.9
    """SGD's momentum, or AdamW's first β. Muon's orthogonalised steps have their own, of 0.95."""
    weight_decay: float | None = None
    """If unset: 0.0005 for SGD, and for AdamW an amount that suits the length of the run."""
    decay_norms: bool = False
    """Apply weight decay to norms and biases too."""
    order_lr: float | None = None
    """The orders' peak learning rate. If unset, five times lr for AdamW and lr for SGD."""
    order_weight_decay: float = 0.0
    """The orders' weight decay."""
    sigma_lr: float = SIGMA_LR
    """The peak learning rate of log₂ σ."""
    sigma_weight_decay: float = 0.0
    """The weight decay of log₂ σ."""
    schedule: Literal["linear", "cosine", "step", "constant"] = "linear"
    """How the rates fall after the warm-up. step divides them by ten after each third of the run."""
    warmup: float = 0.08
    """The share of the run over which the rates rise."""
    label_smoothing: float = 0.1
    """Label smoothing of the training loss."""
    entropy_penalty: float = 0.0
    """The weight of the mean alpha entropy in the loss."""

    def __post_init__(self) -> None:
        check_backbone(self.backbone)
        check_range("model.", MIN_SIGMA, MAX_SIGMA, sigma=self.sigma, first_sigma=self.first_sigma)
        check_range("model.", 0, MAX_ORDER, srf_order=self.srf_order, order_range=self.order_range[0])
        check_range("model.", self.order_range[0], MAX_ORDER, order_range=self.order_range[1])
        check_range("model.", 1, 4, stride=self.stride)
        check_range("model.", 0, ends="(]", lr=self.lr, branch_scale=self.branch_scale)
        shares = ("dropout", "momentum", "warmup", "label_smoothing")
        check_range("model.", 0, 1, ends="[)", **{name: getattr(self, name) for name in shares})
        amounts = ("weight_decay", "order_lr", "order_weight_decay", "sigma_lr", "sigma_weight_decay")
        check_range("model.", 0, **{name: getattr(self, name) for name in (*amounts, "entropy_penalty")})
        if self.pretrained and not self.backbone.startswith("timm/"):
            raise UserError("model.pretrained needs a timm backbone, such as --model.backbone timm/resnet18.a1_in1k.")
        if self.stride and self.backbone.startswith("timm/"):
            raise UserError("model.stride does not apply to timm backbones. Leave it unset.")
        if self.branch_scale and self.backbone != "resnet32":
            raise UserError("model.branch_scale applies to resnet32 alone. Set it to null.")
        if self.entropy_penalty and self.layer == "conv":
            raise UserError("model.entropy_penalty needs structured layers, and model.layer is conv.")


class CNN(nn.Module):
    """Takes floats in [0, 1] of shape (batch, channels, height, width), and gives class scores."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: DataSpec, settings: CNNSettings) -> None:
        super().__init__()
        self.spec, self.settings = spec, settings
        self.backbone = self._swapped(self.plain_backbone())
        if settings.branch_scale:
            scale_branches(self.backbone, settings.branch_scale)
        self.register_buffer("mean", torch.full((spec["channels"], 1, 1), 0.5))
        self.register_buffer("std", torch.full((spec["channels"], 1, 1), 0.25))
        self.train().to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def train(self, mode: bool = True) -> Self:
        """Pretrained batch norms keep their statistics: the projection is fitted to them, and few images give worse."""
        super().train(mode)
        for module in self.modules():
            if self.settings.pretrained and isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self

    def plain_backbone(self, pretrained: bool = False) -> nn.Module:
        spec, settings = self.spec, self.settings
        stride = settings.stride or min(max(1, round(min(spec["height"], spec["width"]) / 40)), 4)
        shape = spec["channels"], len(spec["classes"])
        return build_backbone(settings.backbone, *shape, stride=stride, dropout=settings.dropout, pretrained=pretrained)

    def _swapped(self, backbone: nn.Module, inputs: Tensor | None = None) -> nn.Module:
        """With new structured layers or, given inputs, with ones fitted to the backbone's own."""
        settings = self.settings
        if settings.layer == "conv":
            return backbone
        options: dict[str, Any] = {
            "sigma": settings.sigma,
            "learn_sigma": settings.backbone != "two_layer" if settings.learn_sigma is None else settings.learn_sigma,
            "normalization": settings.normalization,
            "engine": settings.engine,
            **({"order": settings.srf_order} if settings.layer == "srf" else {"order_range": settings.order_range}),
        }
        try:
            swap_convs(
                backbone, settings.layer, init="random" if inputs is None else "project", images=inputs, **options
            )
        except ValueError as error:
            raise UserError(f"{settings.backbone}: {error}. Choose another backbone, or --model.layer conv.") from error
        if settings.first_sigma and inputs is None:
            first = next(iter(structured_layers(backbone).values()))
            first.initial_sigma = settings.first_sigma
            first.reset_parameters()
        return backbone

    @torch.no_grad()
    def initialize(self, images: Tensor, labels: Tensor) -> None:
        """Before training: set the normalisation and load any pretrained weights, given some training images."""
        if not self.settings.pretrained:
            self._set_normalization(*torch.std_mean(images, (0, 2, 3), correction=0))
            return
        trained: Any = self.plain_backbone(pretrained=True).to(self.mean)
        self._set_normalization(*(torch.tensor(trained.pretrained_cfg[key]) for key in ("std", "mean")))
        inputs = self._normalized(images)
        self.backbone.load_state_dict(self._swapped(trained, inputs[:_PROJECTION_IMAGES]).state_dict())
        fit_head(self.backbone.eval(), inputs, labels)
        self.train(self.training)

    def _set_normalization(self, std: Tensor, mean: Tensor) -> None:
        for buffer, values in ((self.std, std.clamp_min(1 / 255)), (self.mean, mean)):
            buffer.copy_((values if len(values) == len(buffer) else values.mean()).view(-1, 1, 1))

    def _normalized(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        return self.backbone(self._normalized(images))
