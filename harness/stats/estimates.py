"""Figures that may be known only within bounds, because a try failed or a model's outputs were NaN."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from harness.stats.intervals import Floats, Scores, mean_ratio, rate_interval

Bounds = tuple[float, float]
Interval = tuple[float, float]
# The bound that is worse for the model: the low one of an accuracy, the high one of an error.
Worse = Literal["low", "high"]


@dataclass(frozen=True)
class Bounded:
    # One number, as a rule the pessimistic one.
    value: float
    # The least and the most that it can be on these samples.
    bounds: Bounds


@dataclass(frozen=True)
class Estimate(Bounded):
    # The 95% interval adds the noise of sampling to both bounds.
    interval: Interval


@dataclass(frozen=True)
class NoEstimate:
    """A figure that has no samples, or nothing to divide by."""

    interval: Interval | None = None


def mean_bounds(scores: Scores) -> Bounds:
    return float(scores.low.mean()), float(scores.high.mean())


def bounded_mean(scores: Scores, worse: Worse = "low") -> Bounded:
    low, high = mean_bounds(scores)
    return Bounded(low if worse == "low" else high, (low, high))


def rate_estimate(fewest: float, most: float, samples: int, worse: Worse = "low") -> Estimate | NoEstimate:
    """Estimate a rate from bounds on a count among `samples`, which may be zero."""
    return _rate(fewest, most, samples, worse) if samples else NoEstimate((0.0, 1.0))


def mean_estimate(scores: Scores, worse: Worse = "low", samples: float | None = None) -> Estimate:
    """Estimate one model's mean score. `samples` is the evidence behind it, where that is less than one a score."""
    samples = samples or len(scores.low)
    share = samples / len(scores.low)
    fewest, most = np.clip([share * scores.low.sum(), share * scores.high.sum()], 0, samples)
    return _rate(fewest, most, samples, worse)


def ratio_estimate(numerators: Scores, denominators: Scores) -> Estimate | NoEstimate:
    """Estimate a `mean_ratio` in which lower is better. Every denominator must surely be positive."""
    # A larger denominator shrinks a positive ratio and raises a negative one.
    low_is_positive = numerators.low.mean(1, keepdims=True) >= 0
    high_is_positive = numerators.high.mean(1, keepdims=True) >= 0
    least = mean_ratio(numerators.low, np.where(low_is_positive, denominators.high, denominators.low))
    most = mean_ratio(numerators.high, np.where(high_is_positive, denominators.low, denominators.high))
    if not (least and most):
        return NoEstimate()
    low, low_interval = least
    high, high_interval = most
    return Estimate(high, (low, high), (low_interval[0], high_interval[1]))


def bounds_of_difference(first: Bounds, second: Bounds) -> Bounds:
    return first[0] - second[1], first[1] - second[0]


def pairs(lows: Floats, highs: Floats) -> list[Bounds]:
    """Join two arrays of ends into a list of bounds or intervals."""
    return list(zip(lows.tolist(), highs.tolist(), strict=True))


def bounds_text(low: float, high: float, style: str = ".1%") -> str:
    """Write bounds as `3.0% to 88.0%`, or as one number where both print alike."""
    low_text = format(low, style)
    high_text = format(high, style)
    return low_text if low_text == high_text else f"{low_text} to {high_text}"


def _rate(fewest: float, most: float, samples: float, worse: Worse) -> Estimate:
    low = float(fewest / samples)
    high = float(most / samples)
    interval_low, interval_high = rate_interval(fewest, most, samples)
    return Estimate(low if worse == "low" else high, (low, high), (float(interval_low), float(interval_high)))
