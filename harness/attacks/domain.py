"""What a sample is. Comparisons read a domain too, so this does not import torch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray

from harness.attacks.follow_ups import FollowUp, Purpose
from harness.attacks.threat import Threat
from harness.core.budgets import Measure
from harness.core.dataset import Split
from harness.core.examples import Example

if TYPE_CHECKING:
    import torch
    from torch import Tensor


@dataclass(frozen=True)
class PublishedErrors:
    """The errors of the model that published corruption errors are scaled by."""

    # As it is typed in `baseline=`.
    name: str
    by_kind: Mapping[str, float]
    clean: float
    # They hold for this edition of the corruptions, on data of this many classes or samples.
    edition: str
    classes: int
    samples: int
    # What to say where they do not hold.
    note: str


@dataclass(frozen=True)
class Corruptions:
    kinds: tuple[str, ...]
    severities: tuple[int, ...]
    # The edition that the harness makes itself, and what reports must say of it.
    generated: str
    generated_note: str
    published_errors: PublishedErrors | None = None


class Domain(ABC):
    # The word for one sample, as in "image".
    name: ClassVar[str]
    # What a budget is measured in, as in "pixels in [0, 1]".
    units: ClassVar[str]
    # The attack that is suggested where none has run.
    first_attack: ClassVar[str]
    follow_ups: ClassVar[Mapping[Purpose, Sequence[FollowUp]]]
    corruptions: ClassVar[Corruptions]

    @abstractmethod
    def batch(self, split: Split, sample_ids: NDArray[np.int64], device: "torch.device") -> "Tensor":
        """These samples, as a classifier takes them."""

    @abstractmethod
    def valid(self, batch: "Tensor") -> "Tensor":
        """Per row: whether such a sample could exist."""

    @abstractmethod
    def threat(self, norm: Measure) -> Threat: ...

    @abstractmethod
    def picture(self, examples: Sequence[Example], norm: str, class_names: Sequence[str]) -> bytes:
        """Adversarial examples beside their originals, as a PNG."""
