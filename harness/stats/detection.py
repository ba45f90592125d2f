"""How well a score tells familiar samples from foreign ones."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, ndtri

from harness.stats.intervals import ALPHA, rate_interval


def auroc(familiar: NDArray[Any], foreign: NDArray[Any]) -> tuple[float, tuple[float, float]]:
    """The chance that a familiar sample scores higher, ties counting half, with DeLong's interval in logits."""
    beaten, beating = _share_below(familiar, foreign), 1 - _share_below(foreign, familiar)
    area = float(beaten.mean())
    variance = beaten.var() / len(familiar) + beating.var() / len(foreign)
    if not (variance and 0 < area < 1):
        pairs = min(len(familiar), len(foreign))
        low, high = rate_interval(area * pairs, area * pairs, pairs)
        return area, (float(low), float(high))
    margin = -ndtri(ALPHA / 2) * np.sqrt(variance) / (area * (1 - area))
    return area, (float(expit(logit(area) - margin)), float(expit(logit(area) + margin)))


def _share_below(scores: NDArray[Any], others: NDArray[Any]) -> NDArray[np.float64]:
    ordered = np.sort(others)
    return (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")) / (2 * len(others))
