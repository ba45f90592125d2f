"""Samples that an attack or a corruption could not change. They tested nothing, so figures leave them out."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from harness.core.outcomes import Cause, Outcomes, Records, Status
from harness.stats.intervals import Floats, Scores

# Beside the values of `Status`, in what `tries_of` returns.
UNCHANGED = len(Status)


def tries_of(outcomes: Outcomes, budget: float, repeats: int) -> NDArray[np.int8]:
    """`Outcomes.status`, with the tries that changed nothing told apart from the other failed ones."""
    is_unchanged = outcomes.causes(budget, repeats) == Cause.UNCHANGED
    return np.where(is_unchanged, UNCHANGED, outcomes.status(budget, repeats)).astype(np.int8)


def left_out(tries: NDArray[np.int8]) -> NDArray[np.bool_]:
    """The samples, on the last axis, that were attacked and that no try changed.

    None are left out if no tested sample would remain, so that the figures are then bounds.
    """
    others = tuple(range(tries.ndim - 1))
    is_unchanged = tries == UNCHANGED
    tested = ((tries > Status.CLEAN_ERROR) & ~is_unchanged).any(others)
    return is_unchanged.any(others) & ~tested & tested.any()


def counted_samples(tries: NDArray[np.int8], labels: Records) -> NDArray[np.bool_]:
    """The samples behind an accuracy under attack.

    Clean errors are not attacked, so nothing tells which of them could have been changed. Each class leaves out the
    same share of those as of the others, or else they would weigh more than they do in the data.
    """
    counted = ~left_out(tries)
    is_attacked = (tries > Status.CLEAN_ERROR).any(tuple(range(tries.ndim - 1)))
    for label in np.unique(labels[~counted]):
        errors = np.flatnonzero((labels == label) & ~is_attacked)
        kept = round(len(errors) * counted[(labels == label) & is_attacked].mean())
        counted[errors[kept:]] = False
    return counted


def unbroken(tries: NDArray[np.int8]) -> Scores:
    """The samples that no try broke, from tries on the last axis but one. It says nothing of clean errors.

    A try that changed nothing neither speaks for a sample nor casts doubt on the tries that tested it.
    """
    held = tries == Status.HELD
    surely = held.any(-2) & (held | (tries == UNCHANGED)).all(-2)
    return Scores(surely.astype(float), (tries != Status.BROKEN).all(-2).astype(float))


def left_out_text(count: int, total: int, samples: str = "samples") -> str:
    return f"could not change {count:,} of {total:,} {samples}. Those were not tested, and its figures leave them out."


@dataclass(frozen=True)
class Changed:
    """Which samples, on the last axis, count towards the figure of each corruption and severity."""

    counts: NDArray[np.bool_]

    @classmethod
    def of(cls, trials: Records) -> Self:
        """Find the changed samples. Where there is none, all count, as unknown answers."""
        changed = trials["cause"] != Cause.UNCHANGED
        return cls(changed | ~changed.any(-1, keepdims=True))

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.counts[index])

    @property
    def samples(self) -> float:
        """The sample size at which one rate is at least as noisy as the mean of all these figures."""
        sizes = self.counts.sum(-1)
        return float(sizes.min() if sizes.min() == sizes.max() else np.mean(sizes**-0.5) ** -2)

    def weighted(self, scores: Scores) -> Scores:
        """Scores for all samples, whose mean and its noise are those of the samples that count."""
        if self.counts.all():
            return Scores(*np.broadcast_arrays(scores.low, scores.high, self.counts)[:2])
        return Scores(self._weighted(scores.low), self._weighted(scores.high))

    def _weighted(self, values: Floats) -> Floats:
        weights = self.counts / self.counts.mean(-1, keepdims=True)
        mean = (values * self.counts).sum(-1, keepdims=True) / self.counts.sum(-1, keepdims=True)
        return mean + (values - mean) * weights
