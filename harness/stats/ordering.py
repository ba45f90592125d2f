"""Which models, or groups of them, are ordered beyond noise by their mean success rate.

The verdict pools the tries of each threat, so an attack here is as a rule the best of several.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from harness.stats.intervals import ALPHA, Floats, Scores, difference_bounds, rate_interval
from harness.stats.sequential import FIXED_SIZE, SequentialTest

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Order:
    # `better[i, j]` says that i has a lower mean success rate than j. All these claims hold together at 95%.
    better: Mask
    # Upper bounds on mean i − mean j, at the level that the open pairs failed to reach.
    bounds: Floats
    # The chance that one of those intervals misses.
    alpha: float

    @property
    def leaders(self) -> list[int]:
        """The units that no unbeaten one beats. A leader on its own beats all others, even if claims were withheld."""
        return np.flatnonzero(~self.better[~self.better.any(0)].any(0)).tolist()

    @property
    def possible_ranks(self) -> list[tuple[int, int]]:
        best = 1 + self.better.sum(0)
        worst = len(self.better) - self.better.sum(1)
        return list(zip(best.tolist(), worst.tolist(), strict=True))


@dataclass(frozen=True)
class EqualAccess:
    """Second scores, on which the claims of some pairs must hold too."""

    # `pairs[i, j]` says that i showed the attacks less than j did.
    pairs: Mask
    attacks: Sequence[Scores]


def strictest(
    upper_ends: Callable[[Sequence[Scores]], Floats], attacks: Sequence[Scores], equal: Sequence[EqualAccess]
) -> Floats:
    """Upper ends for i − j that are below zero only if they are on both scores. Asking for both adds no error."""
    ends = upper_ends(attacks)
    for second in equal:
        ends = np.where(second.pairs, np.maximum(ends, upper_ends(second.attacks)), ends)
    return ends


def bounds_of_each(
    upper_ends: Callable[[Sequence[Scores]], Floats], attacks: Sequence[Scores], equal: Sequence[EqualAccess]
) -> Floats:
    """Apply `strictest` to each attack alone. The result is shaped (attack, i, j)."""
    return np.array(
        [
            strictest(upper_ends, [scores], [EqualAccess(second.pairs, [second.attacks[index]]) for second in equal])
            for index, scores in enumerate(attacks)
        ]
    )


def mean_over_attacks(attacks: Sequence[Scores]) -> Scores:
    """The mean of these scores is the mean of the attacks' rates, each on its own samples."""
    lows = [_on_all_samples(scores.low, scores.among) for scores in attacks]
    highs = [_on_all_samples(scores.high, scores.among) for scores in attacks]
    return Scores(np.mean(lows, 0), np.mean(highs, 0))


def effective_attacks(attacks: Sequence[Scores]) -> float:
    """The number of attacks, or less where some have few samples, each of which then moves the mean further."""
    weights = [1 if scores.among is None else 1 / scores.among.mean() for scores in attacks]
    return float(len(attacks) ** 2 / np.square(weights).sum())


def paired_order(
    attacks: Sequence[Scores], sequential: SequentialTest = FIXED_SIZE, equal: Sequence[EqualAccess] = ()
) -> Order:
    """Order the models by each attack's scores on the same samples."""

    def bounds_at(alpha: float) -> Floats:
        return strictest(partial(paired_bounds, alpha), attacks, equal)

    return holm_order(bounds_at, len(attacks[0].low), sequential)


def paired_bounds(alpha: float, attacks: Sequence[Scores]) -> Floats:
    """`difference_bounds` for the means over these attacks."""
    return difference_bounds(mean_over_attacks(attacks), alpha, effective_attacks(attacks))


def unpaired_order(success: Floats, failed: Floats, samples: int) -> Order:
    """Order the models by rates shaped (attack, model), however their samples overlap.

    The noise of a mean is at most the mean of the attacks' noise, so the ends of their intervals can be averaged.
    """
    models = success.shape[1]
    # It is enough that each model's interval holds, or else each pair's.
    alpha = ALPHA / max(1, min(models, math.comb(models, 2)))
    low, high = rate_interval(success * samples, np.minimum(success + failed, 1) * samples, samples, alpha)
    bounds = high.mean(0)[:, None] - low.mean(0)
    np.fill_diagonal(bounds, 0)
    return Order(bounds < 0, bounds, alpha)


def holm_order(bounds_at: Callable[[float], Floats], units: int, sequential: SequentialTest = FIXED_SIZE) -> Order:
    """Holm's step-down test: the pairs that are still open share the 5%, until no further one is ordered.

    Args:
        bounds_at: Gives the upper ends of the intervals for mean i − mean j that each miss with this chance.
        units: How many models or groups there are.
        sequential: The sample sizes at which the test may be made.
    """
    better = np.zeros((units, units), bool)
    while True:
        open_pairs = math.comb(units, 2) - int(better.sum())
        alpha = sequential.alpha_per_look(ALPHA / max(1, open_pairs))
        bounds = bounds_at(alpha)
        newly_ordered = (bounds < 0) & ~better
        if not newly_ordered.any():
            return Order(_with_implied_pairs(better), bounds, alpha)
        better |= newly_ordered


def samples_to_show(gap: float, margin: float, samples: int) -> int:
    """How many samples should show a gap that `samples` of them measure to within `margin`, in whole hundreds.

    It is twice the size at which the margin would just equal the gap, since the gap will move too.
    """
    return math.ceil(2 * samples * (margin / gap) ** 2 / 100) * 100


def _on_all_samples(scores: Floats, among: Mask | None) -> Floats:
    """The samples that were tested make up for those that were left out (Horvitz–Thompson)."""
    if among is None:
        return scores
    weighted = np.zeros((len(scores), len(among)))
    weighted[:, among] = scores / among.mean()
    return weighted


def _with_implied_pairs(better: Mask) -> Mask:
    """If a beats b and b beats c, then a beats c, however noisy their own difference is."""
    implied = better.copy()
    for middle in range(len(implied)):
        implied |= implied[:, middle, None] & implied[middle]
    return implied
