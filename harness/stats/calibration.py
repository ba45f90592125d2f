"""Expected calibration error, and the bins of a reliability diagram."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri

from harness.stats.intervals import ALPHA, Floats

BINS = 15


@dataclass(frozen=True)
class Calibration:
    # The high end of `bounds`, which differ where answers are unknown.
    ece: float
    bounds: tuple[float, float]
    interval: tuple[float, float]
    # These three hold a figure for each bin that is not empty.
    confidence: Floats
    accuracy: Floats
    shares: Floats


def calibration(
    confidence: NDArray[Any], correct: NDArray[np.bool_], unknown: ArrayLike = False, counted: ArrayLike = True
) -> Calibration:
    """The expected calibration error, with its bounds and its interval.

    Noise can only add to a bin's absolute gap, so the interval's lower end also allows for that bias.
    An unknown answer is in no bin, and could move the error by its whole share either way.

    Args:
        confidence: Shaped (view, sample). Views of one sample, such as its corruptions, are one piece of evidence.
        correct: Whether each answer is right, in the same shape.
        unknown: Whether each answer is unknown.
        counted: False for an answer that is left out.
    """
    confidence = np.atleast_2d(np.nan_to_num(confidence).astype(float))
    correct = np.atleast_2d(correct)
    counted = np.broadcast_to(np.asarray(counted), confidence.shape)
    known = counted & ~np.asarray(unknown)
    unknown_share = float(1 - known.sum() / counted.sum())
    confidence = confidence * known
    correct = correct & known
    bins = np.clip(np.ceil(confidence * BINS).astype(int) - 1, 0, BINS - 1)
    samples = confidence.shape[1]
    # Each sample's share of each bin's gap.
    cells = (bins * samples + np.arange(samples)).ravel()
    gaps = np.bincount(cells, (correct - confidence).ravel(), BINS * samples).reshape(BINS, samples)
    gaps = gaps / (counted.sum() / samples)
    signed = np.sign(gaps.mean(1)) @ gaps
    ece = float(signed.mean())
    z = -ndtri(ALPHA / 2)
    # The added term keeps the interval from collapsing when no sample is wrong.
    margin = z * np.sqrt(signed.var() / samples) + z * z / (2 * counted.any(0).sum())
    bias = np.sqrt(2 / np.pi) * np.sqrt(gaps.var(1) / samples).sum()
    counts = np.bincount(bins[known], minlength=BINS)
    used = counts > 0
    bin_confidence = np.bincount(bins.ravel(), confidence.ravel(), BINS)[used] / counts[used]
    bin_accuracy = np.bincount(bins.ravel(), correct.ravel(), BINS)[used] / counts[used]
    low = max(0.0, ece - unknown_share)
    high = min(1.0, ece + unknown_share)
    interval = (max(0.0, float(low - margin - bias)), min(1.0, float(high + margin)))
    return Calibration(high, (low, high), interval, bin_confidence, bin_accuracy, counts[used] / counted.sum())
