import copy

import pytest
import timm
import torch
import torchvision
from timm.layers import CondConv2d, Conv2dSame, StdConv2d
from torch import nn

from fracsrf_pl import FracSRFConv2d, swap_convs, to_plain
from fracsrf_pl.filters.projection import energy_kept
from fracsrf_pl.layers import structured_layers, unswapped

TIMM = """resnet10t resnext26ts tf_efficientnet_lite0 mobilenetv3_small_050 mixnet_s regnety_002 convnext_atto
    densenet121 ghostnet_050 repvgg_a0 dla46_c rexnet_100 mobilevit_xxs selecsls42 res2net50_48w_2s skresnet18
    efficientnet_cc_b0_4e edgenext_xx_small"""
TORCHVISION = "resnet18 squeezenet1_1 shufflenet_v2_x0_5 mnasnet0_5 mobilenet_v2 googlenet regnet_x_400mf"


def shapes_seen(model, names, x):
    seen = {}
    for name in names:
        model.get_submodule(name).register_forward_hook(lambda _, __, y, name=name: seen.update({name: y.shape}))
    return seen, model(x)


@pytest.mark.filterwarnings("ignore:The default weight initialization")
@pytest.mark.parametrize(
    "name", [f"timm/{name}" for name in TIMM.split()] + [f"torchvision/{name}" for name in TORCHVISION.split()]
)
@torch.no_grad()
def test_a_family_keeps_its_shapes_and_converts_back(name):
    source, name = name.split("/")
    extra = {"init_weights": False} if name == "googlenet" else {}
    model = (timm.create_model if source == "timm" else torchvision.models.get_model)(name, **extra).eval()
    convs = [name for name, module in model.named_modules() if isinstance(module, nn.Conv2d)]
    x = torch.randn(1, 3, 64, 96) if name.startswith(("mobilevit", "dla")) else torch.randn(1, 3, 65, 70)
    before = dict(shapes_seen(model, convs, x)[0])
    assert swap_convs(model, "srf" if len(name) % 2 else "fracsrf", sigma=1.3) is model
    after, scores = shapes_seen(model, convs, x)
    assert after == before
    assert structured_layers(model)
    assert all(name in unswapped(model) for name, module in model.named_modules() if isinstance(module, nn.Conv2d))
    plain = to_plain(model)
    assert not structured_layers(plain)
    assert (plain(x) - scores).norm() <= 1e-4 * scores.norm()


@pytest.mark.parametrize("size", [(9, 10), (12, 11)])
@pytest.mark.parametrize("sigma", [0.5, 1.4])
@pytest.mark.parametrize(
    "conv",
    [
        nn.Conv2d(1, 1, 3),
        nn.Conv2d(1, 1, 7, 2, 0),
        nn.Conv2d(1, 1, 3, 2, (0, 3), 2),
        nn.Conv2d(1, 1, 5, padding="same"),
        nn.Conv2d(1, 1, 5, padding="valid"),
        Conv2dSame(1, 1, 3, 2),
        Conv2dSame(1, 1, 5, 3),
    ],
    ids=repr,
)
@torch.no_grad()
def test_outputs_stay_centred_on_the_same_pixels(conv, sigma, size):
    conv, x = copy.deepcopy(conv), torch.randn(1, 1, *size)
    conv.weight.zero_()[0, 0, conv.kernel_size[0] // 2, conv.kernel_size[0] // 2] = 1
    conv.bias.zero_()
    swapped = swap_convs(nn.Sequential(conv), sigma=sigma, order_range=(0, 0))
    (layer,) = structured_layers(swapped).values()
    layer.alpha.fill_(1)
    layer.bias.zero_()
    layer.log2_sigma.fill_(-2)  # a Gaussian this narrow all but copies its centre pixel
    torch.testing.assert_close(swapped(x), conv(x), atol=0.01, rtol=0)
    torch.testing.assert_close(to_plain(swapped)(x), swapped(x))
    assert swapped[0].out_channels == 1


def test_what_is_left_alone_is_listed_with_the_reason():
    kept = [nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 2), nn.Conv2d(4, 4, (1, 7)), nn.Conv2d(4, 4, 7, 7)]
    model = nn.Sequential(*kept, StdConv2d(4, 4, 3), CondConv2d(4, 4, 3))
    assert list(unswapped(model).values()) == [
        *("1×1 kernel", "even kernel", "rectangular kernel", "patch embedding"),
        *("StdConv2d is not a plain convolution", "CondConv2d is not a plain convolution"),
    ]
    with pytest.raises(ValueError, match="no convolution to swap"):
        swap_convs(model)


def test_sharing_dtype_device_mode_and_freezing_survive():
    shared = nn.Conv2d(2, 2, 3, dtype=torch.float64).requires_grad_(False)
    model = swap_convs(nn.Sequential(shared, shared, nn.Sequential(shared), nn.Conv2d(2, 2, 3, device="meta")).eval())
    assert model[0] is model[1] is model[2][0]
    assert (model[0].alpha.dtype, model[0].alpha.requires_grad, model[0].training) == (torch.float64, False, False)
    assert model[3].alpha.is_meta
    plain = to_plain(model[:3])
    assert plain[0] is plain[1]
    assert type(plain[0]) is nn.Conv2d


@pytest.mark.parametrize("layer", ["fracsrf", "srf"])
def test_projection_recovers_filters_of_its_own_kind(layer):
    source = FracSRFConv2d(6, 6, sigma=0.8, order_range=(0, 2 if layer == "fracsrf" else 1))
    swapped = swap_convs(nn.Sequential(to_plain(source)), layer, init="project")[0]
    assert swapped.sigma.item() == pytest.approx(0.8, abs=0.11)
    assert energy_kept(source.weight.detach(), swapped.weight.detach()) > 0.97
    torch.testing.assert_close(swapped.bias, source.bias)


@pytest.mark.parametrize("layer", ["fracsrf", "srf"])
@torch.no_grad()
def test_projection_with_images_keeps_the_outputs_better_than_without(layer):
    convs = (
        nn.Conv2d(3, 24, 3, padding=1, padding_mode="reflect"),
        Conv2dSame(24, 24, 3, 2, groups=2),
        nn.Conv2d(24, 8, 3),
    )
    plain = nn.Sequential(convs[0], nn.ReLU(), convs[1], nn.BatchNorm2d(24).eval(), nn.ReLU(), convs[2])
    seen, unseen = nn.functional.interpolate(torch.randn(64, 3, 6, 6), 16, mode="bicubic").split(32)
    blind, fitted = (swap_convs(copy.deepcopy(plain), layer, init="project", images=x) for x in (None, seen))
    assert (fitted(unseen) - plain(unseen)).norm() < 0.75 * (blind(unseen) - plain(unseen)).norm()
    assert [module.training for module in fitted] == [module.training for module in plain]
