"""What the checks found out about a model."""

from typing import Literal

from harness.data.dataset import Shape
from harness.fields import Settings


class Behaviour(Settings):
    """What kind of model it is, as found when it was stored."""

    shape: Shape
    outputs: int
    access: Literal["gradients", "scores", "labels"] = "gradients"
    random: bool = False
    from_probabilities: bool = False
    batch_dependent: bool = False
    notes: tuple[str, ...] = ()
