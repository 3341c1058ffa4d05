"""The networks, built with plain convolutions."""

from typing import Any

from torch import Tensor, nn

from fracsrf_pl.errors import UserError, suggestion

BACKBONES = ("nin", "resnet32", "efficientnet_b0", "two_layer")


class _NiNStage(nn.Module):
    """A spatial convolution and the 1×1 layers after it, which torch.compile can fuse as one graph."""

    def __init__(self, inputs: int, size: int, stride: int, widths: list[int], ending: list[nn.Module]) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, widths[0], size, stride, size // 2, bias=False)
        mlp: list[nn.Module] = []
        for i, width in enumerate(widths):
            mlp += [nn.Conv2d(widths[i - 1], width, 1, bias=False)] if i else []
            mlp += [nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
        self.mlp = nn.Sequential(*mlp, *ending)

    def forward(self, x: Tensor) -> Tensor:
        return self.mlp(self.conv(x))


def _global_average() -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten()]


def nin(channels: int, classes: int, stride: int, dropout: float) -> nn.Module:
    """Network in Network. Its last 1×1 layer is linear, so it is applied after the average, on one pixel."""
    return nn.Sequential(
        _NiNStage(channels, 5, stride, [192, 160, 96], [nn.MaxPool2d(3, 2, 1), nn.Dropout(dropout)]),
        _NiNStage(96, 5, 1, [192, 192, 192], [nn.AvgPool2d(3, 2, 1), nn.Dropout(dropout)]),
        _NiNStage(192, 3, 1, [192, 192], [*_global_average(), nn.Linear(192, classes)]),
    )


class _ResidualBlock(nn.Module):
    """He's basic block, with the shortcut that subsamples and appends zeros."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.extra = width - inputs
        self.conv1 = nn.Conv2d(inputs, width, 3, 2 if self.extra else 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        if self.extra:
            # A pool of one pixel subsamples as a slice would, but its gradient stays channels-last.
            x = nn.functional.pad(nn.functional.avg_pool2d(x, 1, 2), [0, 0, 0, 0, 0, self.extra])
        return y.add_(x).relu_()


def resnet32(channels: int, classes: int, stride: int, dropout: float) -> nn.Module:
    widths = [16] * 5 + [32] * 5 + [64] * 5
    stem = nn.Conv2d(channels, 16, 3, stride, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU(inplace=True)
    blocks = (_ResidualBlock(inputs, width) for inputs, width in zip([16, *widths], widths, strict=False))
    return nn.Sequential(*stem, *blocks, *_global_average(), nn.Dropout(dropout), nn.Linear(64, classes))


def scale_branches(network: nn.Module, scale: float) -> None:
    """Set the gain of each residual branch's last norm. A small one starts the network close to its shortcuts."""
    for block in network.modules():
        if isinstance(block, _ResidualBlock):
            nn.init.constant_(block.bn2.weight, scale)


def efficientnet_b0(channels: int, classes: int, stride: int, dropout: float) -> nn.Module:
    """timm's, with the stem's stride as given and without the 1280-wide head."""
    model: Any = _timm("efficientnet_b0", channels, classes, dropout, pretrained=False)
    model.conv_stem.stride = (stride, stride)
    model.classifier = nn.Linear(model.conv_head.in_channels, classes)
    model.conv_head, model.bn2 = nn.Identity(), nn.Identity()
    return model


def two_layer(channels: int, classes: int, stride: int, dropout: float) -> nn.Module:
    first, second = nn.Conv2d(channels, 32, 5, stride, 2), nn.Conv2d(32, classes, 5, 1, 2)
    return nn.Sequential(first, nn.ReLU(), nn.Dropout(dropout), second, *_global_average())


def _timm(name: str, channels: int, classes: int, dropout: float, pretrained: bool) -> nn.Module:
    import timm  # slow to import, and most runs do not need it

    try:
        extra: dict[str, Any] = {"drop_rate": dropout} if dropout else {}
        return timm.create_model(name, pretrained=pretrained, in_chans=channels, num_classes=classes, **extra)
    except Exception as error:  # timm passes on whatever its download client raises
        hint = " Pretrained weights need a network connection, or a filled Hugging Face cache." if pretrained else ""
        raise UserError(f"Cannot build timm/{name}: {error}{hint}") from error


def check_backbone(name: str) -> None:
    """Accept only registered architectures: timm would also load `hf-hub:` and `local-dir:` names."""
    if name.startswith("timm/"):
        import timm

        known = timm.list_models()
        architecture = name.removeprefix("timm/").partition(".")[0]
        if architecture not in known or ":" in name:
            raise UserError(f"timm has no model {name.removeprefix('timm/')!r}.{suggestion(architecture, known)}")
    elif name not in BACKBONES:
        raise UserError(f"Unknown model.backbone {name!r}. Choose {', '.join(BACKBONES)} or timm/NAME.")


def build_backbone(
    name: str, channels: int, classes: int, *, stride: int = 1, dropout: float = 0.0, pretrained: bool = False
) -> nn.Module:
    """A plain network whose first convolution has the given stride; timm's keep their own."""
    check_backbone(name)
    if name.startswith("timm/"):
        return _timm(name.removeprefix("timm/"), channels, classes, dropout, pretrained)
    builders = {build.__name__: build for build in (nin, resnet32, efficientnet_b0, two_layer)}
    return builders[name](channels, classes, stride, dropout)
