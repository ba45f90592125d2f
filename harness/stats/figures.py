"""Bounds on figures that are not known exactly, because a try failed or a model's outputs were NaN."""

from harness.stats.intervals import Scores

Bounds = tuple[float, float]


def mean_bounds(scores: Scores) -> Bounds:
    return float(scores.low.mean()), float(scores.high.mean())


def bounds_text(low: float, high: float, style: str = ".1%") -> str:
    """Such as `3.0% to 88.0%`, or one number where both print alike."""
    low_text = format(low, style)
    high_text = format(high, style)
    return low_text if low_text == high_text else f"{low_text} to {high_text}"
