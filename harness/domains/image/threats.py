"""What an attacker may change in an image."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from harness.attacks.threat import Threat
from harness.core.budgets import UNBUDGETED, Measure, format_budget
from harness.core.dataset import Shape
from harness.core.errors import HarnessError
from harness.domains.image.corruptions import SEVERITIES

if TYPE_CHECKING:
    from torch import Tensor


def image_threat(norm: Measure) -> Threat:
    return Severity(norm) if norm == "severity" else PixelThreat(norm)


@dataclass(frozen=True)
class PixelThreat(Threat):
    """Any pixel may change, within [0, 1]. L0 counts pixels, however many of their channels differ."""

    def distances(self, candidates: "Tensor", originals: "Tensor") -> "Tensor":
        difference = candidates - originals
        if self.norm == "l0":
            return (difference != 0).any(1).flatten(1).sum(1).float()
        return difference.flatten(1).norm({"linf": math.inf, "l2": 2, "l1": 1}[self.norm], dim=1)

    def require_budget(self, budget: float, title: str, shape: Shape | None = None) -> None:
        if (diameter := self._diameter(shape)) < budget < UNBUDGETED:
            typed = format_budget(budget)
            raise HarnessError(
                f"The budget {typed} of {title} is beyond {diameter:.3g}, the largest {self.norm} distance "
                f"between images in [0, 1]. If it counts grey levels, write {typed}/255."
            )
        if self.norm == "l0" and budget < UNBUDGETED and budget % 1:
            raise HarnessError(f"The budget of {title} counts pixels. Use a whole number, not {budget}.")

    def _diameter(self, shape: Shape | None) -> float:
        if self.norm == "linf":
            return 1
        if shape is None:
            return math.inf
        channels, height, width = shape
        values = channels * height * width
        return {"l2": math.sqrt(values), "l1": values, "l0": height * width}[self.norm]


@dataclass(frozen=True)
class Severity(Threat):
    """A corruption's. Its images are fixed in advance, so there is no distance to check."""

    def distances(self, candidates: "Tensor", originals: "Tensor") -> "Tensor":
        return candidates.new_zeros(len(candidates))

    def require_budget(self, budget: float, title: str, shape: Shape | None = None) -> None:
        if budget not in (0, *SEVERITIES):
            raise HarnessError(f"The budget of {title} is its severity, from 1 to 5, not {budget:g}.")
