"""Convolutions whose filters are Gaussian derivatives that learn their order and scale."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fracsrf_pl.layers import FracSRFConv2d, SRFConv2d, clip_parameters, parameter_groups, swap_convs, to_plain

__version__ = "0.4.0"
__all__ = ["FracSRFConv2d", "SRFConv2d", "clip_parameters", "parameter_groups", "swap_convs", "to_plain"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` and `--version` answer without loading torch.
    if name in __all__:
        return getattr(import_module("fracsrf_pl.layers"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
