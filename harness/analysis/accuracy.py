"""Which samples each model gets right under attack, on a plain prefix of the order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from harness.analysis.evidence import Column, Evidence
from harness.analysis.pools import Pool, Pools, Statuses
from harness.core.outcomes import Status
from harness.stats.intervals import Scores
from harness.stats.untested import counted_samples, unbroken

# Which samples of the prefix a figure is on: all but those that its attacks could not change.
Counted = NDArray[np.bool_]


@dataclass(frozen=True)
class WorstCase:
    """A sample survives if no try of the pool broke it. Reports use this name only where the pool has earned it."""

    pool: Pool
    counted: Counted
    survived: Scores


class Accuracy:
    """All its scores are shaped (model, sample). Under attack, they hold only the samples that are counted."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        labels = evidence.samples["label"][: evidence.prefix]
        self._labels = labels
        self.classes: list[int] = np.unique(labels).tolist()
        # Shaped (class, sample).
        self.class_members = labels == np.array(self.classes)[:, None]
        self.clean = Scores.unless(evidence.correct[:, : evidence.prefix], evidence.unanswered[:, : evidence.prefix])
        self._pools = Pools(evidence, evidence.prefix)
        self._worst_cases: dict[Pool, WorstCase] = {}

    def budgets(self, column: Column) -> list[float]:
        return self._pools.budgets(column)

    def counted(self, column: Column, budget: float) -> Counted:
        """The samples of `held`, `held_per_try` and `lost`."""
        return counted_samples(self._pools.tries(column, budget), self._labels)

    def held(self, column: Column, budget: float) -> Scores:
        """Correct, and broken in no repeat."""
        return self._survived(self._pools.tries(column, budget))

    def held_up_to(self, column: Column, budget: float) -> Scores:
        """As `held`, but a success at a smaller budget counts too."""
        tries = self._pools.tries_up_to(column, budget) or [self._pools.tries(column, budget)]
        return self._survived(np.concatenate(tries, axis=1))

    def held_per_try(self, column: Column, budget: float) -> Scores:
        """Correct and not broken, averaged over the repeats as success rates are."""
        status = self._pools.tries(column, budget)
        held = Scores((status == Status.HELD).mean(1), (status != Status.BROKEN).mean(1))
        return self._if_correct(held)[:, self.counted(column, budget)]

    def lost(self, held: Scores, counted: Counted) -> Scores:
        """Correct, and then broken. It is zero for the samples that a model gets wrong."""
        correct = self.clean.low[:, counted]
        return Scores(correct * (1 - held.high), correct * (1 - held.low))

    @cached_property
    def worst_cases(self) -> list[WorstCase]:
        """One for each threat and budget among the chosen attacks."""
        return list(map(self.under, self._pools.of(self._evidence.columns)))

    def worst_case(self, column: Column, budget: float) -> WorstCase:
        """Over every chosen attack that has this column's threat."""
        return self.under(self._pools.pool(column, budget))

    def under(self, pool: Pool) -> WorstCase:
        if pool not in self._worst_cases:
            counted = counted_samples(pool.status, self._labels)
            self._worst_cases[pool] = WorstCase(pool, counted, self._survived(pool.status))
        return self._worst_cases[pool]

    def _survived(self, tries: Statuses) -> Scores:
        return self._if_correct(unbroken(tries))[:, counted_samples(tries, self._labels)]

    def _if_correct(self, scores: Scores) -> Scores:
        return Scores(scores.low * self.clean.low, scores.high * self.clean.high)
