"""What an attacker may change in an image."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from harness.core.budgets import UNBUDGETED, Measure, count_title, format_budget, norm_title
from harness.core.dataset import Shape
from harness.core.errors import HarnessError
from harness.domains.image.camera import ColourThreat, PatchThreat, SpatialThreat
from harness.protocol.distances import L1, L2, LINF, Distance, SparseDistance
from harness.protocol.threat import Box, ContinuousThreat, Severity, Threat

if TYPE_CHECKING:
    from torch import Tensor


class ChangedPixels(SparseDistance):
    """L0, which counts pixels, however many of their channels differ."""

    def lengths(self, offsets: "Tensor") -> "Tensor":
        return (offsets != 0).any(1).flatten(1).sum(1).float()

    def project_(self, offsets: "Tensor", radius: "Tensor") -> "Tensor":
        changes = offsets.square().sum(1, keepdim=True)
        ranks = changes.flatten(1).argsort(1, descending=True).argsort(1)
        return offsets.mul_((ranks < radius[:, None]).view_as(changes))

    def nearest(self, offsets: "Tensor", clipped: "Tensor", radius: float) -> "Tensor":
        savings = (clipped * (2 * offsets - clipped)).sum(1, keepdim=True)
        kept = savings.flatten(1).topk(int(radius)).indices
        return clipped * savings.new_zeros(savings.flatten(1).shape).scatter_(1, kept, 1).view_as(savings)


PIXEL_BOUNDS = Box(0, 1)
DISTANCES: dict[Measure, Distance] = {"linf": LINF, "l2": L2, "l1": L1, "l0": ChangedPixels()}


@dataclass(frozen=True)
class PixelThreat(ContinuousThreat):
    """Any pixel may change, within [0, 1].

    Budgets:
        linf: The largest change of any value (L∞). Images lie in [0, 1], so `8/255` is eight grey levels.
        l2: The Euclidean length of the change (L2).
        l1: The sum of the changes' sizes (L1).
        l0: The number of changed pixels (L0), however many of their channels change.
    """

    channels_first = True

    def require_budget(self, budget: float, title: str, shape: Shape | None = None) -> None:
        diameter = self._diameter(shape)
        if diameter < budget < UNBUDGETED:
            typed = format_budget(budget)
            raise HarnessError(
                f"The budget {typed} of {title} is beyond {diameter:.3g}, the largest {self.norm} distance "
                f"between images in [0, 1]. If it counts grey levels, write {typed}/255."
            )
        if self.norm == "l0" and budget < UNBUDGETED and budget % 1:
            raise HarnessError(f"The budget of {title} counts pixels. Use a whole number, not {budget}.")

    def title(self, budget: float) -> str:
        if self.norm == "l0":
            return count_title(budget, "changed pixel")
        return norm_title(self.norm, budget, "per pixel" if self.norm == "linf" else "")

    def _diameter(self, shape: Shape | None) -> float:
        if self.norm == "linf":
            return 1
        if shape is None:
            return math.inf
        channels, height, width = shape
        values = channels * height * width
        return {"l2": math.sqrt(values), "l1": values, "l0": height * width}[self.norm]


THREATS: dict[Measure, Callable[[Measure], Threat]] = {
    **dict.fromkeys(DISTANCES, lambda norm: PixelThreat(norm, PIXEL_BOUNDS, DISTANCES[norm])),
    "patch": PatchThreat,
    "spatial": SpatialThreat,
    "colour": ColourThreat,
    "severity": Severity,
}
