"""Intervals for rates and for paired differences.

The unit of evidence is the sample. Its score is its mean over repeats, so it lies in [0, 1]. Where an
attack failed or outputs were NaN, a score is known only within bounds; each end of an interval uses the bound that
widens it.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv, ndtr, ndtri, stdtrit

ALPHA = 0.05
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Scores:
    """Lower and upper bounds, each shaped (model, sample). They are equal where everything is known."""

    low: Floats
    high: Floats
    # For an attack that left some out: which of the samples that all attacks share these are.
    among: NDArray[np.bool_] | None = None

    @classmethod
    def exact(cls, values: ArrayLike) -> Self:
        scores = np.asarray(values, dtype=np.float64)
        return cls(scores, scores)

    @classmethod
    def unless(cls, values: ArrayLike, unknown: ArrayLike) -> Self:
        """Scores that can be anything from 0 to 1 where they are unknown."""
        return cls(np.where(unknown, 0.0, values), np.where(unknown, 1.0, values))

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.low[index], self.high[index])

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.low - other.high, self.high - other.low)

    def __mul__(self, other: Self) -> Self:
        return type(self)(self.low * other.low, self.high * other.high)

    def interval(self) -> tuple[Floats, Floats]:
        return rate_interval(self.low.sum(-1), self.high.sum(-1), self.low.shape[-1])


def rate_interval(
    fewest: ArrayLike, most: ArrayLike, samples: ArrayLike, alpha: float = ALPHA
) -> tuple[Floats, Floats]:
    """Clopper and Pearson's interval, from bounds on the number of successes, which need not be whole.

    A mean over repeats varies less than one trial with the same mean, so this errs on the wide side.
    """
    low, high, count = np.broadcast_arrays(*(np.asarray(values, float) for values in (fewest, most, samples)))
    return (
        np.where(low > 0, betaincinv(low, count - low + 1, alpha / 2), 0.0),
        np.where(high < count, betaincinv(high + 1, count - high, 1 - alpha / 2), 1.0),
    )


def difference_bounds(scores: Scores, alpha: float = ALPHA, attacks: float = 1) -> Floats:
    """`bounds[i, j]` is the upper end of the interval for rate i − rate j, and `-bounds[j, i]` its lower end.

    A Wald interval on per-sample differences, after adding z²/4 samples that favour each side. Those keep
    it from collapsing when the models agree on every sample; at 95% this is about one each. Where the scores are
    means over `attacks`, each attack gets such samples of its own, which move the mean by 1 / `attacks`.

    On few samples that interval is too narrow, so it excludes zero only if McNemar's test does too.
    """
    z = -ndtri(alpha / 2)
    first = scores.high
    second = scores.low
    samples = first.shape[1]
    added = z * z / 2
    total = first.sum(1)[:, None] - second.sum(1)
    squares = np.square(first).sum(1)[:, None] + np.square(second).sum(1) - 2 * first @ second.T
    count = samples + added
    mean = total / count
    bounds = mean + z * np.sqrt(np.maximum((squares + added / attacks) / count - mean**2, 0) / count)
    bounds = np.minimum(np.maximum(bounds, total / samples), 1)
    # McNemar's test takes the variance that equal models would have. Its correction for continuity is the size of a
    # typical difference, which is 1 for single tries, and so matters only to the pairs that are this close.
    uncorrected = total + z * np.sqrt(squares.clip(0))
    for row, column in np.argwhere((bounds < 0) & (uncorrected > -1)):
        step = squares[row, column] / np.abs(first[row] - second[column]).sum()
        if uncorrected[row, column] + step > 0:
            bounds[row, column] = (uncorrected[row, column] + step) / samples
    np.fill_diagonal(bounds, 0)
    return bounds


def drop_interval(scores: Scores, alpha: float) -> tuple[float, float]:
    """The interval for the first rate minus the second. On few samples too, each end misses at most at `alpha`.

    It takes Student's quantile. Where the second model loses a few samples and gains hardly any, that is still too
    short, so the upper end is at least the exact one for the share that is lost.
    """
    drops = (scores[0] - scores[1]).high
    samples = len(drops)
    bounds = difference_bounds(scores, 2 * ndtr(stdtrit(max(2, samples - 1), alpha / 2)))
    lost = drops.clip(0).sum()
    exact = rate_interval(lost, lost, samples, 2 * alpha)[1] + drops.clip(None, 0).mean()
    return -float(bounds[1, 0]), float(max(bounds[0, 1], exact))


def unpaired_difference_bounds(rates: Floats, samples: int, alpha: float) -> Floats:
    """`difference_bounds` from rates alone, however the samples overlap. `alpha` covers all pairs at once."""
    low, high = rate_interval(rates * samples, rates * samples, samples, alpha / len(rates))
    bounds = high[:, None] - low
    np.fill_diagonal(bounds, 0)
    return bounds


def shared_alpha(units: int, attacks: int) -> float:
    """The level at which the intervals of all pairs under all attacks hold at once (Bonferroni)."""
    return ALPHA / max(1, attacks * units * (units - 1) // 2)


def mean_ratio(numerators: Floats, denominators: Floats) -> tuple[float, list[float]] | None:
    """The mean over rows of one mean over samples divided by another, with a paired delta-method interval.

    None unless every denominator is positive beyond noise.
    """
    z = -ndtri(ALPHA / 2)
    samples = numerators.shape[1]
    below = denominators.mean(1, keepdims=True)
    if (below[:, 0] <= z * denominators.std(1) / np.sqrt(samples)).any():
        return None
    ratios = numerators.mean(1, keepdims=True) / below
    margin = z * ((numerators - ratios * denominators) / below).mean(0).std() / np.sqrt(samples)
    return float(ratios.mean()), [float(ratios.mean() - margin), float(ratios.mean() + margin)]
