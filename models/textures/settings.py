"""The texture model's settings."""

from dataclasses import dataclass
from typing import Literal

from fracsrf_pl.errors import UserError
from fracsrf_pl.settings import COUNT, NOT_NEGATIVE, POSITIVE, Role, check_ranges, setting

MAX_DEPTH = 3


@dataclass(kw_only=True)
class TextureSettings:
    """The texture model's filters, and how they are learned."""

    design: Literal["joint", "stacks"] = setting("joint", Role.NETWORK, before="stacks")
    """`joint` solves for wide Fisher layers over all colours. `stacks` trains small autoencoders by Adam."""
    max_depth: int = setting(MAX_DEPTH, Role.NETWORK, f"[1, {MAX_DEPTH}]")
    """The most layers. With `joint`, the first is fixed."""
    learn: bool = setting(True, Role.LEARNING)
    """False keeps the starting filters: Gaussian derivatives, mixed at random."""
    zooms: tuple[float, ...] = setting((0.5, 0.71, 1.41, 2.0), Role.NETWORK, "[0.25, 4]")
    """Each training image is also seen at these magnifications."""
    balance: Literal["weights", "none"] = setting("weights", Role.LEARNING, before="none")
    """Whether classes of unequal size are weighted, so that they count alike."""
    growth: float = setting(1.1, Role.LEARNING, NOT_NEGATIVE)
    """With `stacks`, a new layer is kept if held-out separability grows by this factor. 0 keeps every layer."""
    steps: int = setting(60, Role.NETWORK, COUNT)
    """With `stacks`, Adam steps for each layer."""
    lr: float = setting(0.03, Role.LEARNING, POSITIVE)
    """With `stacks`, the starting learning rate, which falls on a cosine."""

    def __post_init__(self) -> None:
        check_ranges(self, "model.")

    def refuse_unused(self) -> None:
        """Not on construction, since a stored run's flags are read before its design is known."""
        for name in ("growth", "steps", "lr") if self.design == "joint" else ():
            if getattr(self, name) != getattr(TextureSettings, name):
                raise UserError(f"model.{name} applies to --model.design stacks alone. Add that, or leave it unset.")
