"""The robustness indicator R of Guo et al. 2018, and the range it can take given the noise."""

import numpy as np
from numpy.typing import ArrayLike

from harness.stats.intervals import Floats


def normalised(rates: ArrayLike) -> Floats:
    """P = (S − min) / (max − min) over the models, on the last axis; 0 when all are equal."""
    values = np.asarray(rates, dtype=np.float64)
    above_lowest = values - values.min(-1, keepdims=True)
    return _share(above_lowest, above_lowest.max(-1, keepdims=True))


def indicator(rates: ArrayLike) -> Floats:
    """R per model, from rates shaped (attack, model). Lower is more robust."""
    return normalised(rates).sum(0)


def normalised_range(bounds: Floats) -> tuple[Floats, Floats]:
    """The least and the most that each P can be, given `bounds[i, j]` ≥ rate i − rate j.

    P = above / (above + below), with the distances to the lowest and to the highest rate. It rises
    with the first and falls with the second. While all rates might be equal, that allows [0, 1].
    """
    most_above = bounds.max(1)
    most_below = bounds.max(0)
    least_above = (-bounds).max(0)
    least_below = (-bounds).max(1)
    return (_share(least_above, least_above + most_below), _share(most_above, most_above + least_below))


def rank_range(low: Floats, high: Floats) -> tuple[list[int], list[int]]:
    """The best and the worst rank that each model can have while every R is inside its interval."""
    surely_better = high[:, None] < low
    return (1 + surely_better.sum(0)).tolist(), (len(low) - surely_better.sum(1)).tolist()


def _share(part: Floats, whole: Floats) -> Floats:
    # Adding zero turns -0.0 into 0.0, which prints without a sign.
    return np.divide(part, whole, out=np.zeros(part.shape), where=whole > 0) + 0.0
