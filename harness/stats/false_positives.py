"""Whether false-positive rates let one filter be called better than another. Any recall can be bought with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy.special import ndtri

from harness.stats.intervals import ALPHA, Floats, Scores, difference_bounds
from harness.stats.ordering import Mask

# The samples are too few if they leave open a rate that is both this much above the rival's, and twice that.
OPEN_RISE = 0.05


@dataclass(frozen=True)
class Target:
    """The false-positive rate that a threshold was chosen for."""

    rate: float
    # How many harmless samples chose it, and the hash of their data.
    samples: float
    data: str

    def margin(self, other: "Target") -> float:
        """How far the true rates of two such thresholds lie apart by chance. Each has a beta distribution."""
        variance = sum(each.rate * (1 - each.rate) / (each.samples + 2) for each in (self, other))
        return float(-ndtri(ALPHA / 2) * np.sqrt(variance))


@dataclass(frozen=True)
class FalsePositiveTests:
    # The bounds of each unit's rate, and how many harmless samples are behind it.
    rates: Scores
    samples: int
    # `higher[i, j]` says that i flags more than j does, beyond noise.
    higher: Mask
    # `unknown[i, j]` says that the samples are too few to rule out that i flags far more.
    unknown: Mask

    @property
    def allows(self) -> Mask:
        """`[i, j]` says that a lead of i over j in recall may be claimed."""
        return ~(self.higher | self.unknown)


def false_positive_tests(flagged: Scores, targets: Sequence[Target | None]) -> FalsePositiveTests:
    """Test each pair on scores shaped (unit, harmless sample).

    No correction is made for the number of pairs, since that would let more leads through.
    """
    units, samples = flagged.low.shape
    rates = Scores(np.zeros(units), np.ones(units))
    bounds = 1 - np.eye(units)
    if samples:
        rates = Scores(flagged.low.mean(1), flagged.high.mean(1))
        bounds = difference_bounds(flagged)
    gaps = rates.low[:, None] - rates.high
    margins = gaps + bounds.T
    least, _ = flagged.interval()
    unknown = bounds > np.maximum(OPEN_RISE, least)
    for row, column in permutations(range(units), 2):
        first, second = targets[row], targets[column]
        if first and second and first.data == second.data and first.rate <= second.rate:
            margins[row, column] = np.hypot(margins[row, column], first.margin(second))
            unknown[row, column] = False
    higher = (gaps > margins) & ~np.eye(units, dtype=bool)
    return FalsePositiveTests(rates, samples, higher, unknown & ~higher)


def recall_curve(bad: Floats, harmless: Floats, cuts: Floats) -> tuple[list[float], list[float]]:
    """Return the shares of the harmless and of the bad samples whose lead is above each cut."""
    rates, recalls = (1 - np.sort(leads).searchsorted(cuts, "right") / len(leads) for leads in (harmless, bad))
    return rates.tolist(), recalls.tolist()
