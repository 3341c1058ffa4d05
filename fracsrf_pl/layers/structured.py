"""What FracSRF and SRF layers share: a scale, a geometry, and the engines."""

import math
from collections.abc import Callable
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from fracsrf_pl.filters.gaussian import (
    LOG2_SIGMA_BOUNDS,
    MAX_SIGMA,
    MIN_SIGMA,
    Normalization,
    bounded,
    gaussian_basis,
    radius_of,
)
from fracsrf_pl.filters.projection import Fit, fit_to_inputs, folded, resized
from fracsrf_pl.layers.engines.choice import Engine, Job, choose
from fracsrf_pl.layers.engines.dense import dense_conv
from fracsrf_pl.layers.engines.geometry import Axis, PaddingMode
from fracsrf_pl.layers.engines.spectral import spectral_conv

Pair = int | tuple[int, int]
Encoder = Callable[[Tensor, Fit], Tensor]  # from (atoms, k, k) filters and a way to fit them, to (out, in, code)


def _pair(name: str, value: Pair, least: float = -math.inf) -> tuple[int, int]:
    values = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(values) != 2 or not all(isinstance(v, int) and v >= least for v in values):
        bound = "" if least == -math.inf else f" of at least {least}"
        raise ValueError(f"{name} must be an integer{bound}, or a pair of them, not {value!r}")
    return values[0], values[1]


def at_least_float32(tensor: Tensor) -> Tensor:
    """Half precision would round away small changes of order and scale."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


class StructuredConv2d(nn.Module):
    """A convolution whose filters are built from Gaussian derivatives of one scale σ = 2^s.

    The arguments are `nn.Conv2d`'s, without a kernel size: filters have 2·ceil(2σ) + 1 taps a side.
    A number for `padding`, or "valid", applies to the starting size and is adjusted as σ changes,
    so the output keeps its size and alignment.
    """

    alpha: nn.Parameter
    log2_sigma: Tensor
    bias: nn.Parameter | None
    order: int | None = None  # SRF's highest total order
    basis_size: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        stride: Pair = 1,
        padding: Literal["same", "valid"] | Pair = "same",
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: PaddingMode = "zeros",
        sigma: float = 1.0,
        learn_sigma: bool = True,
        normalization: Normalization = "l2",
        engine: Engine = "auto",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if min(in_channels, out_channels, groups) < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"channels ({in_channels}, {out_channels}) must be positive multiples of {groups=}")
        if not MIN_SIGMA <= sigma <= MAX_SIGMA:
            raise ValueError(f"sigma must lie in [{MIN_SIGMA}, {MAX_SIGMA}], not {sigma}")
        choices = ("padding_mode", padding_mode, PaddingMode), ("normalization", normalization, Normalization)
        for name, value, kind in (*choices, ("engine", engine, Engine)):
            if value not in get_args(kind):
                raise ValueError(f"{name} must be one of {get_args(kind)}, not {value!r}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.stride, self.dilation = _pair("stride", stride, 1), _pair("dilation", dilation, 1)
        self.padding, self.padding_mode = padding, padding_mode
        self.normalization, self.engine = normalization, engine
        self.initial_sigma = sigma
        self.pinned_radius: int | None = None  # see `pin_radii`

        self.margin = (0, 0)
        if padding != "same":
            given, radius = _pair("padding", 0 if padding == "valid" else padding), radius_of(math.log2(sigma))
            self.margin = (given[0] - self.dilation[0] * radius, given[1] - self.dilation[1] * radius)

        scale = torch.empty((), device=device, dtype=dtype)
        if learn_sigma:
            self.log2_sigma = nn.Parameter(scale)
        else:
            self.register_buffer("log2_sigma", scale)
        self.register_parameter("bias", nn.Parameter(scale.new_empty(out_channels)) if bias else None)

    def taps(self, basis: Tensor) -> Tensor:
        """The filters on this basis, as (y, x, out, in / groups)."""
        raise NotImplementedError

    def alpha_entropy(self) -> Tensor:
        """The mean entropy of α, in nats."""
        raise NotImplementedError

    def _project(self, size: int, encode: Encoder) -> None:
        raise NotImplementedError

    def _basis_conv(self, x: Tensor, basis: Tensor, rows: Axis, columns: Axis) -> Tensor:
        raise NotImplementedError

    def _unit_energy(self, basis: Tensor) -> Tensor:
        """The expected squared norm of a new kernel whose α have unit variance."""
        raise NotImplementedError

    def _new_parameter(self, *trailing: int) -> nn.Parameter:
        return nn.Parameter(self.log2_sigma.new_empty(self.out_channels, self.in_channels // self.groups, *trailing))

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Start with the output scale of `nn.Conv2d`, whose kernels have squared norm 1 / (3·inputs)."""
        log2_sigma, inputs = math.log2(self.initial_sigma), self.in_channels // self.groups
        radius = radius_of(log2_sigma)
        sigma = torch.tensor(float(self.initial_sigma), dtype=torch.float64, device="cpu")
        energy = float(self._unit_energy(gaussian_basis(sigma, radius, self.basis_size, self.normalization)))
        self.log2_sigma.fill_(log2_sigma)
        self.alpha.normal_(std=(3 * inputs * max(energy, 1e-4)) ** -0.5)
        if self.bias is not None:
            bound = 1 / (math.sqrt(inputs) * (2 * radius + 1))
            self.bias.uniform_(-bound, bound)

    @torch.no_grad()
    def project(self, weight: Tensor, root: Tensor | None = None) -> None:
        """Fit the filters, at the present σ, to a plain convolution's weight or, given `root`, to its outputs."""
        weight, size = weight.float(), weight.shape[-1]

        def encode(atoms: Tensor, fit: Fit) -> Tensor:
            if root is not None:
                grouped = weight.flatten(1).unflatten(0, (self.groups, -1))
                return fit_to_inputs(grouped, folded(atoms, size).flatten(1), root, fit).flatten(0, 1)
            both = max(size, atoms.shape[-1])
            codes, _ = fit(resized(weight, both).flatten(2).flatten(0, 1), resized(atoms, both).flatten(1))
            return codes.unflatten(0, weight.shape[:2])

        self._project(size, encode)

    @property
    def sigma(self) -> Tensor:
        return torch.exp2(bounded(at_least_float32(self.log2_sigma), *LOG2_SIGMA_BOUNDS))

    @property
    def radius(self) -> int:
        return self.pinned_radius or radius_of(self.log2_sigma.item())

    @property
    def kernel_size(self) -> tuple[int, int]:
        size = 2 * self.radius + 1
        return size, size

    @property
    def weight(self) -> Tensor:
        """The filters as they are now, (out, in / groups, k, k). They are built anew on each use."""
        with torch.autocast(self.alpha.device.type, enabled=False):
            return self.taps(self.basis(self.radius)).permute(2, 3, 0, 1).to(self.alpha.dtype).contiguous()

    def basis(self, radius: int) -> Tensor:
        """The table of bₙ at the present σ, as (orders, taps)."""
        return gaussian_basis(self.sigma, radius, self.basis_size, self.normalization)

    def job(self, x: Tensor, radius: int) -> Job:
        """Everything that the cost of filtering x depends on."""
        rows, columns = (
            Axis(x.shape[2 + i], self.margin[i], self.stride[i], self.dilation[i], self.padding_mode) for i in (0, 1)
        )
        if min(rows.outputs, columns.outputs) < 1:
            raise ValueError(f"an input of {rows.size}×{columns.size} is too small for padding={self.padding!r}")
        reach = max(rows.useful_radius(radius), columns.useful_radius(radius))
        channels = self.in_channels, self.out_channels, self.groups
        return Job(len(x), *channels, rows, columns, reach, self.order, x.dtype, x.device.type)

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            # Kept out of the graph, so that a filter can change size without a recompilation.
            return torch.compiler.disable(self._forward)(x)
        return self._forward(x)

    def _forward(self, x: Tensor) -> Tensor:
        if x.dim() not in (3, 4) or x.shape[-3] != self.in_channels:
            raise ValueError(f"expected (batch, {self.in_channels}, height, width), not {tuple(x.shape)}")
        if x.dim() == 3:
            return self._forward(x[None])[0]
        device = x.device.type
        if torch.is_autocast_enabled(device) and x.dtype != torch.float64:
            x = x.to(torch.get_autocast_dtype(device))
        elif x.dtype != self.alpha.dtype:
            raise TypeError(f"the input is {x.dtype}, but the layer is {self.alpha.dtype}")
        with torch.autocast(device, enabled=False):
            y = self._convolve(x)
        y = y.contiguous(memory_format=torch.channels_last if x.stride(1) == 1 else torch.contiguous_format)
        return y if self.bias is None else y + self.bias.to(y.dtype)[:, None, None]

    def _convolve(self, x: Tensor) -> Tensor:
        radius = self.radius
        job = self.job(x, radius)
        basis = self.basis(radius)[:, radius - job.radius : radius + job.radius + 1]
        engine = choose(job) if self.engine == "auto" else self.engine
        if engine == "basis" and job.has_basis:
            return self._basis_conv(x, basis, job.rows, job.columns)
        convolve = spectral_conv if engine == "spectral" and len(x) else dense_conv
        return convolve(x, self.taps(basis), job.rows, job.columns, self.groups)

    def extra_repr(self) -> str:
        sigma = "?" if self.log2_sigma.is_meta else f"{self.sigma.item():.3g}"
        usual = {"stride": (1, 1), "padding": "same", "dilation": (1, 1), "groups": 1, "padding_mode": "zeros"}
        changed = [f"{key}={getattr(self, key)!r}" for key, value in usual.items() if getattr(self, key) != value]
        return ", ".join([f"{self.in_channels}, {self.out_channels}, sigma={sigma}", *changed])


def structured_layers(model: nn.Module) -> dict[str, StructuredConv2d]:
    """A network's structured layers by name, each once."""
    return {name: module for name, module in model.named_modules() if isinstance(module, StructuredConv2d)}
