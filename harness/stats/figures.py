"""Figures that are known only within bounds, because a try failed or a model's outputs were NaN.

A figure `name` is one number, the pessimistic one. `name_bounds` holds the least and the most that it can be on these
samples, and `name_interval` adds the noise of sampling to both.
"""

from typing import Any, Literal

import numpy as np

from harness.stats.intervals import Scores, mean_ratio, rate_interval

Bounds = tuple[float, float]
# The bound that is worse for the model: the low one of an accuracy, the high one of an error.
Worse = Literal["low", "high"]


def rate_figure(name: str, fewest: float, most: float, samples: int, worse: Worse = "low") -> dict[str, Any]:
    """From bounds on a count. Without samples there is no rate."""
    interval = [float(end) for end in rate_interval(fewest, most, samples)]
    if not samples:
        return {name: None, f"{name}_bounds": None, f"{name}_interval": interval}
    low = float(fewest / samples)
    high = float(most / samples)
    return {name: low if worse == "low" else high, f"{name}_bounds": [low, high], f"{name}_interval": interval}


def mean_figure(name: str, scores: Scores, worse: Worse = "low") -> dict[str, Any]:
    """From one model's score per sample."""
    return rate_figure(name, scores.low.sum(), scores.high.sum(), len(scores.low), worse)


def ratio_figure(name: str, numerators: Scores, denominators: Scores) -> dict[str, Any]:
    """As `mean_ratio`, for a ratio in which lower is better. None unless every denominator is surely positive."""
    # A larger denominator shrinks a positive ratio and raises a negative one.
    low_is_positive = numerators.low.mean(1, keepdims=True) >= 0
    high_is_positive = numerators.high.mean(1, keepdims=True) >= 0
    low = mean_ratio(numerators.low, np.where(low_is_positive, denominators.high, denominators.low))
    high = mean_ratio(numerators.high, np.where(high_is_positive, denominators.low, denominators.high))
    if not (low and high):
        return {name: None, f"{name}_bounds": None, f"{name}_interval": None}
    return {name: high[0], f"{name}_bounds": [low[0], high[0]], f"{name}_interval": [low[1][0], high[1][1]]}


def mean_bounds(scores: Scores) -> Bounds:
    return float(scores.low.mean()), float(scores.high.mean())


def difference_of(first: Bounds, second: Bounds) -> list[float]:
    return [first[0] - second[1], first[1] - second[0]]


def bounds_text(low: float, high: float, style: str = ".1%") -> str:
    """Such as `3.0% to 88.0%`, or one number where both print alike."""
    low_text = format(low, style)
    high_text = format(high, style)
    return low_text if low_text == high_text else f"{low_text} to {high_text}"
