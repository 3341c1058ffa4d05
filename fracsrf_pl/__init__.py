"""Convolutions whose filters are Gaussian derivatives that learn their order and scale."""

from pathlib import Path
from typing import TYPE_CHECKING

from fracsrf_pl.lazy import on_first_use

if TYPE_CHECKING:
    from fracsrf_pl.layers import FracSRFConv2d, SRFConv2d, clip_parameters, parameter_groups, swap_convs, to_plain

__version__ = "0.6.3"
if not Path(__path__[0], "models").is_dir():  # a checkout without its links, where four packages lie beside this one
    __path__.append(str(Path(__path__[0]).parent))
__all__ = ["FracSRFConv2d", "SRFConv2d", "clip_parameters", "parameter_groups", "swap_convs", "to_plain"]
__getattr__ = on_first_use(__name__, dict.fromkeys(__all__, "layers"))
