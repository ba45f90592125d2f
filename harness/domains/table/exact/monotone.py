"""Functions that only rise or only fall, and the inputs at which their rounded results may cross a level."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Curve = Callable[[NDArray[Any]], NDArray[Any]]
# The least and the most of a stretch of numbers.
Zone = tuple[float, float]
# No score reaches these, and float32 holds them.
ANY_SCORE = (-1e30, 1e30)
# The points at which each flat piece of an isotonic regression must give its very value.
PROBES = np.linspace(0, 1, 66)[1:-1, None]


class NoCrossing(Exception):
    """No input is clearly on one side of the level."""


@dataclass(frozen=True)
class Monotone:
    function: Curve
    domain: Zone = ANY_SCORE

    def inputs_between(self, low: float, high: float) -> Zone:
        """Return the zone beyond which the results are below `low` on one side, and above `high` on the other."""
        ends = (
            *turning_point(lambda inputs: self.function(inputs) >= low, self.domain),
            *turning_point(lambda inputs: self.function(inputs) > high, self.domain),
        )
        return min(ends), max(ends)


def turning_point(test: Curve, zone: Zone) -> Zone:
    """Return two neighbouring floats between which a test changes its answer."""
    ends = np.array(zone, np.float64)
    at_low, at_high = test(ends)
    if at_low == at_high:
        raise NoCrossing
    low, high = ranks_of(ends).tolist()
    while low + 1 < high:
        middle = (low + high) // 2
        low, high = (middle, high) if test(floats_at(np.array([middle])))[0] == at_low else (low, middle)
    first, last = floats_at(np.array([low, high])).tolist()
    return first, last


def isotonic_zone(regression: Any, test: Curve) -> Zone | None:
    """Return the inputs between which a test of an isotonic regression's results first and last changes its answer.

    A threshold often equals a flat piece, of which any allowance for rounding would leave all open. But the library
    computes a flat piece exactly, and never falls within another, so only the floats at its knots can be out of order.
    None if the flat pieces turn out not to be exact.
    """
    knots, levels = regression.X_thresholds_, regression.y_thresholds_
    if len(knots) < 2:
        raise NoCrossing
    is_flat = np.diff(levels) == 0
    inner = (knots[:-1] + PROBES * np.diff(knots)).astype(knots.dtype)
    is_inside = is_flat & (inner > knots[:-1]) & (inner < knots[1:])
    if not ((regression.predict(inner.ravel()).reshape(inner.shape) == levels[:-1]) | ~is_inside).all():
        return None
    points = np.unique([np.nextafter(knots, -np.inf), knots, np.nextafter(knots, np.inf)]).astype(np.float64)

    def answers(inputs: NDArray[Any]) -> NDArray[Any]:
        return test(regression.predict(inputs).astype(np.float64))

    turns = np.flatnonzero(np.diff(answers(points)))
    if not len(turns) % 2:
        raise NoCrossing
    first, last = (turning_point(answers, (points[turn], points[turn + 1])) for turn in turns[[0, -1]])
    return first[0], last[1]


def ranks_of(values: NDArray[Any]) -> NDArray[Any]:
    """Return integers in the order of the floats, so that 64 halvings reach any of them."""
    magnitudes = np.abs(values).view(np.int64)
    return np.where(values < 0, -magnitudes, magnitudes)


def floats_at(ranks: NDArray[Any]) -> NDArray[Any]:
    return np.sign(ranks) * np.abs(ranks).view(np.float64)
