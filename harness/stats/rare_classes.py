"""Classes with so few samples that a loss on them hardly shows in the accuracy over all."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr

from harness.stats.intervals import ALPHA

# A rare class is judged on at least this many of its samples, or on all that the data has.
ENOUGH_OF_A_CLASS = 30


def rare_classes(labels: NDArray[Any], test_size: int, classes_present: int = 0) -> dict[int, int]:
    """Find the rare classes, and for each how much of the order holds enough of it.

    A class is rare if it has under half the samples of the commonest, and that gap is beyond chance.

    Args:
        labels: The labels in the protocol's order. If they are only its start, the rest is taken to be like them.
        test_size: The length of the whole order.
        classes_present: How many classes the whole order has, if that is known.
    """
    classes, counts = np.unique(labels, return_counts=True)
    if classes[-1] < classes_present:
        classes, counts = np.arange(classes_present), np.bincount(labels, minlength=classes_present)
    most = counts.max()
    pairs = len(classes) * (len(classes) - 1)
    is_rare = (2 * counts < most) & (pairs * bdtr(counts, counts + most, 0.5) < ALPHA)
    needed = {}
    for label in classes[is_rare].tolist():
        positions = np.flatnonzero(labels == label)[:ENOUGH_OF_A_CLASS]
        if len(positions) == ENOUGH_OF_A_CLASS or len(labels) == test_size:
            needed[label] = int(positions[-1]) + 1
        elif not len(positions):
            needed[label] = test_size
        else:
            needed[label] = min(test_size, math.ceil(len(labels) * ENOUGH_OF_A_CLASS / len(positions)))
    return needed
