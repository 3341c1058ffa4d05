"""Defaults that depend on the machine."""

import platform

import torch

from fracsrf_pl.errors import UserError


def has_fast_bfloat16(accelerator: str) -> bool:
    """Whether the device that Lightning will choose multiplies bfloat16 in hardware."""
    if accelerator in ("auto", "gpu", "cuda") and torch.cuda.device_count():
        return torch.cuda.get_device_capability()[0] >= 8
    return accelerator in ("auto", "cpu") and torch.cpu._is_avx512_bf16_supported()


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "cpu":
        return (
            f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads"
        )
    return device.type


def chosen_device(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (AssertionError, RuntimeError) as error:
        raise UserError(f"Cannot use the device {name!r}: {str(error).splitlines()[0]}") from error
