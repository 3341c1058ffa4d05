import math

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fracsrf_pl import FracSRFConv2d, SRFConv2d, to_plain
from fracsrf_pl.layers.engines import spectral
from fracsrf_pl.layers.engines.choice import choose

pairs = st.tuples(st.integers(1, 3), st.integers(1, 3))


@st.composite
def problems(draw):
    groups, kind = draw(st.integers(1, 3)), draw(st.sampled_from([FracSRFConv2d, SRFConv2d]))
    torch.manual_seed(draw(st.integers(0, 1000)))
    layer = kind(
        groups * draw(st.sampled_from([1, 2, 9])),
        groups * draw(st.sampled_from([1, 3, 17])),
        groups=groups,
        stride=draw(pairs),
        dilation=draw(pairs),
        padding=draw(st.sampled_from(["same", "same", "valid", 1, (7, 2)])),
        padding_mode=draw(st.sampled_from(["zeros", "reflect", "replicate", "circular"])),
        sigma=draw(st.sampled_from([0.4, 1])),
        **({"order": draw(st.integers(0, 3))} if kind is SRFConv2d else {"order_range": (0, 5)}),
    )
    layer.log2_sigma.data.fill_(math.log2(draw(st.sampled_from([0.45, 0.8, 1.3, 2.2]))))
    x = torch.randn(draw(st.integers(1, 4)), layer.in_channels, draw(st.integers(1, 20)), draw(st.integers(1, 20)))
    assume(all(side + 2 * margin > 0 for side, margin in zip(x.shape[2:], layer.margin, strict=True)))
    return layer, x.contiguous(memory_format=torch.channels_last) if draw(st.booleans()) else x


def output_and_gradients(layer, x, engine):
    layer.engine, x = engine, x.detach().requires_grad_()
    y = layer(x)
    weights = torch.randn(y.shape, generator=torch.Generator().manual_seed(0)).to(y)
    return y, *torch.autograd.grad(y, [x, *layer.parameters()], weights)


def assert_engines_agree(layer, x, tolerance):
    expected = output_and_gradients(layer, x, "dense")
    for engine in ("spectral", "basis", "auto"):
        for found, wanted in zip(output_and_gradients(layer, x, engine), expected, strict=True):
            # A gradient is a sum that may cancel, to zero where the taps meet only padding. The output gives its scale.
            assert (found - wanted).norm() <= tolerance * max(wanted.norm(), expected[0].norm(), 0.1)


@settings(max_examples=150)
@given(problems())
def test_every_engine_matches_dense_in_float32(problem):
    assert_engines_agree(*problem, 1e-5)


@given(problems())
def test_every_engine_and_the_plain_copy_match_dense_in_float64(problem):
    layer, x = (part.double() for part in problem)
    assert_engines_agree(layer, x, 1e-11)
    torch.testing.assert_close(to_plain(layer)(x), layer(x))


@pytest.mark.parametrize("band_bytes", [1, 1 << 30])
def test_a_full_size_layer_matches_in_bands_or_at_once(monkeypatch, band_bytes):
    monkeypatch.setattr(spectral, "BAND_BYTES", band_bytes)
    assert_engines_agree(SRFConv2d(48, 64, sigma=1.8), torch.randn(33, 48, 16, 16), 1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@given(problems())
def test_every_engine_matches_dense_on_cuda(problem):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_engines_agree(*(part.cuda() for part in problem), 1e-5)


def test_the_spectral_engine_leaves_torchs_settings_as_they_were():
    before = torch.backends.mkldnn.matmul.fp32_precision, torch.get_float32_matmul_precision()
    output_and_gradients(FracSRFConv2d(4, 4), torch.randn(2, 4, 8, 8), "spectral")
    assert (torch.backends.mkldnn.matmul.fp32_precision, torch.get_float32_matmul_precision()) == before


def job(inputs, outputs, batch, side, radius, groups=1):
    layer = FracSRFConv2d(inputs, outputs, groups=groups, device="meta")
    return layer.job(torch.empty(batch, inputs, side, side, device="meta"), radius)._replace(device="cpu")


def test_auto_follows_shape_sigma_device_and_memory():
    assert choose(job(3, 192, 128, 32, 2)) == "dense"
    assert [choose(job(16, 16, 128, 32, radius)) for radius in (1, 6)] == ["dense", "spectral"]
    assert choose(job(144, 144, 128, 16, 4, groups=144)) == "basis"
    assert choose(job(192, 192, 128, 16, 4)) == "spectral"
    assert choose(job(192, 192, 128, 16, 4)._replace(device="cuda")) == "dense"
    assert choose(job(1024, 1024, 8, 128, 8)) == "dense"  # the spectra of its filters would take gigabytes
