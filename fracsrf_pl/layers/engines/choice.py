"""What `engine="auto"` picks: the engine with the lowest predicted time for a forward and backward pass.

A prediction is a sum of counts (multiplications, elements moved, calls), each with a fitted price.
It depends on nothing but the job, so a run makes the same choices every time.
"""

import json
from functools import lru_cache
from importlib.resources import files
from typing import Literal, NamedTuple

import torch

from fracsrf_pl.layers.engines.dft import period
from fracsrf_pl.layers.engines.geometry import Axis

Engine = Literal["auto", "dense", "spectral", "basis"]

# Seconds for each count, by dtype and engine, as `benchmarks/engines.py --fit` writes them.
PRICES = json.loads(files(__package__).joinpath("prices.json").read_text())
_SPARE_BYTES = 512 << 20


class Job(NamedTuple):
    batch: int
    in_channels: int
    out_channels: int
    groups: int
    rows: Axis
    columns: Axis
    radius: int
    srf_order: int | None
    dtype: torch.dtype
    device: str

    @property
    def depthwise(self) -> bool:
        return self.groups == self.in_channels

    @property
    def has_basis(self) -> bool:
        """FracSRF's kernels share no small basis, so only its depthwise layers separate."""
        return self.srf_order is not None or self.depthwise

    @property
    def inputs(self) -> int:
        return self.batch * self.in_channels * self.rows.size * self.columns.size

    @property
    def outputs(self) -> int:
        return self.batch * self.out_channels * self.rows.outputs * self.columns.outputs

    @property
    def kernels(self) -> int:
        return self.out_channels * self.in_channels // self.groups


def _lanes(count: int) -> int:
    """Rounded up to whole vector registers."""
    return -(-count // 16) * 16


def _synthesis_counts(job: Job) -> dict[str, float]:
    kind = "fracsrf" if job.srf_order is None else "srf"
    return {f"{kind} calls": 1, f"{kind} kernels": job.kernels, f"{kind} taps": job.kernels * (2 * job.radius + 1) ** 2}


def _dense_counts(job: Job) -> dict[str, float]:
    taps, fan_in, fan_out = 2 * job.radius + 1, job.in_channels // job.groups, job.out_channels // job.groups
    window = job.outputs // job.out_channels * taps**2
    if job.depthwise and job.groups > 1:
        kind = "depthwise" + " strided" * (job.rows.stride > 1) + " 3×3" * (taps <= 3)
        counts = {
            f"{kind} products": window * job.out_channels,
            f"{kind} inputs": job.inputs,
            f"{kind} images": job.batch * job.groups,
        }
    else:
        kind = ("strided" if job.rows.stride > 1 else "full") + (" thin" if fan_in < 8 else "")
        counts = {
            f"{kind} products": window * job.kernels,
            f"{kind} padded products": window * job.groups * _lanes(fan_in) * _lanes(fan_out),
            "rows": job.batch * job.rows.outputs * taps**2 * job.kernels,
        }
    return {**_synthesis_counts(job), **counts, "inputs": job.inputs, "outputs": job.outputs}


def _frequencies(job: Job) -> tuple[int, int]:
    """Row frequencies, and planes for each."""
    return period(job.rows, job.radius) // 2 + 1, 3 * period(job.columns, job.radius)


def _spectral_counts(job: Job) -> dict[str, float]:
    down, along = _frequencies(job)
    planes, taps = down * along, 2 * job.radius + 1
    maps_in, maps_out = job.batch * job.in_channels, job.batch * job.out_channels
    counts = {
        "inputs": job.inputs,
        "outputs": job.outputs,
        "input spectra": planes * maps_in,
        "output spectra": planes * maps_out,
        "filter spectra": planes * job.kernels,
        "input products": planes * maps_in * job.columns.size,
        "output products": planes * maps_out * job.columns.outputs,
        "filter products": planes * job.kernels * taps,
        "matrices": planes * (job.columns.size + job.columns.outputs),
    }
    if job.depthwise:
        counts["scalings"] = planes * maps_out
    else:
        fan_in, fan_out = job.in_channels // job.groups, job.out_channels // job.groups
        counts["mixes"] = planes * job.groups
        counts["mixing products"] = planes * job.groups * job.batch * _lanes(fan_in) * _lanes(fan_out)
    return {**_synthesis_counts(job), **counts}


def _basis_counts(job: Job) -> dict[str, float]:
    first = 1 if job.srf_order is None else job.srf_order + 1
    second = first if job.depthwise else first * (first + 1) // 2
    channels = job.out_channels if job.depthwise else job.in_channels
    halfway = job.batch * job.rows.outputs * job.columns.size
    pixels = first * job.batch * job.rows.size * job.columns.size + second * halfway
    taps, kind = 2 * job.radius + 1, "strided" if job.rows.stride > 1 else "full"
    mixes = 0 if job.depthwise else second
    return {
        "calls": 1,
        "passes": first + second,
        f"{kind} elements": pixels * _lanes(channels),
        f"{kind} products": pixels * _lanes(channels) * taps,
        f"{kind} overhang": pixels * channels * taps * (taps > job.rows.size),
        f"{kind} images": (first + second) * job.batch * channels,
        "widened": first * halfway * channels * (channels != job.in_channels),
        "mixing products": mixes * job.outputs * _lanes(job.in_channels // job.groups),
        "mixed outputs": mixes * job.outputs,
        "coefficients": mixes * job.kernels,
    }


def counts(job: Job) -> dict[Engine, dict[str, float]]:
    """The work that each engine would do, for those that can do the job."""
    work: dict[Engine, dict[str, float]] = {"dense": _dense_counts(job), "spectral": _spectral_counts(job)}
    return {**work, "basis": _basis_counts(job)} if job.has_basis else work


def _extra_bytes(job: Job, engine: Engine) -> int:
    """Roughly what an engine needs beyond the dense one."""
    if engine == "spectral":
        down, along = _frequencies(job)
        one_band = along * (job.batch * (job.in_channels + job.out_channels) + job.kernels)
        elements = 3 * one_band + 2 * down * (2 * job.radius + 1) * job.kernels + 3 * job.inputs + job.outputs
    else:
        elements = 0 if engine == "dense" else job.inputs * (1 if job.srf_order is None else (job.srf_order + 1) ** 2)
    return elements * job.dtype.itemsize


@lru_cache(maxsize=4096)
def choose(job: Job) -> Engine:
    """The fastest engine whose extra memory is under 512 MB or four times the layer's input and output."""
    if job.device != "cpu":
        return "dense"  # the prices were measured on a CPU, and say nothing of other devices
    prices = PRICES["bfloat16" if job.dtype == torch.bfloat16 else "float32"]
    allowed = max(_SPARE_BYTES, 4 * (job.inputs + job.outputs) * job.dtype.itemsize)
    seconds = {
        engine: sum(prices[engine].get(name, 0) * count for name, count in work.items())
        for engine, work in counts(job).items()
        if _extra_bytes(job, engine) <= allowed
    }
    return min(seconds, key=seconds.__getitem__)
