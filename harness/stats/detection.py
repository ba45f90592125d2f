"""How well a score tells samples in distribution from those out of distribution."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, ndtri

from harness.stats.intervals import ALPHA, rate_interval


def auroc(in_distribution: NDArray[Any], out_of_distribution: NDArray[Any]) -> tuple[float, tuple[float, float]]:
    """The chance that a sample in distribution scores higher, ties counting half, with DeLong's interval in logits."""
    # For each sample: the share of the other group with which it is in the right order.
    inside = _share_below(in_distribution, out_of_distribution)
    outside = 1 - _share_below(out_of_distribution, in_distribution)
    area = float(inside.mean())
    variance = inside.var() / len(inside) + outside.var() / len(outside)
    if not (variance and 0 < area < 1):
        pairs = min(len(inside), len(outside))
        low, high = rate_interval(area * pairs, area * pairs, pairs)
        return area, (float(low), float(high))
    margin = -ndtri(ALPHA / 2) * np.sqrt(variance) / (area * (1 - area))
    return area, (float(expit(logit(area) - margin)), float(expit(logit(area) + margin)))


def _share_below(scores: NDArray[Any], others: NDArray[Any]) -> NDArray[np.float64]:
    ordered = np.sort(others)
    return (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")) / (2 * len(others))
