"""The few samples that a model is tried on."""

from dataclasses import dataclass

from torch import Tensor

from harness.core.behaviour import Behaviour


@dataclass(frozen=True)
class Samples:
    batch: Tensor
    # Empty for noise.
    labels: list[int]
    classes: int
    # What a model that returns labels may call the classes.
    class_names: tuple[str, ...] = ()
    # What the store has recorded of the model, which other data must not change.
    known: Behaviour | None = None
    # Whether the reader has resized and cropped them as the user asked, which a model must not do again.
    are_cropped: bool = False
