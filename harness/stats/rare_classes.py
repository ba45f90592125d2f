"""Classes with so few samples that a loss on them hardly shows in the accuracy over all."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr

from harness.core.outcomes import Records
from harness.stats.answers import false_positives, right_answers
from harness.stats.estimates import Estimate, NoEstimate, Worse, rate_estimate
from harness.stats.intervals import ALPHA, Scores

# A rare class is judged on at least this many of its samples, or on all that the data has.
ENOUGH_OF_A_CLASS = 30
# Output opens with the figures of at most this many rare classes.
RAREST_SHOWN = 2


@dataclass(frozen=True)
class ClassFigures:
    samples: int
    recall: Estimate | NoEstimate
    # Under attack, by the name of a threat.
    robust_recall: dict[str, Estimate | NoEstimate]
    # Over the samples of the other classes.
    other_samples: int
    false_positive_rate: Estimate | NoEstimate


def class_figures(samples: Records, label: int, held: Mapping[str, tuple[Scores, NDArray[np.bool_]]]) -> ClassFigures:
    """Compute one class's figures. `held` has each threat's scores, and which of the samples those are."""

    def share(scores: Scores, worse: Worse = "low") -> Estimate | NoEstimate:
        return rate_estimate(scores.low.sum(), scores.high.sum(), len(scores.low), worse)

    members = samples["label"] == label
    return ClassFigures(
        samples=int(members.sum()),
        recall=share(right_answers(samples, samples["label"])[members]),
        robust_recall={threat: share(scores[members[counted]]) for threat, (scores, counted) in held.items()},
        other_samples=int((~members).sum()),
        false_positive_rate=share(false_positives(samples[~members], label), "high"),
    )


def rarest(needed: Mapping[int, int]) -> list[int]:
    """Return the few classes of `rare_classes` that take the most samples to judge."""
    return sorted(needed, key=lambda label: -needed[label])[:RAREST_SHOWN]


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
