"""Which samples each model gets right under attack, on a plain prefix of the order."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.analysis.evidence import Column, Evidence
from harness.attacks.threat import Threat
from harness.core.budgets import UNBUDGETED, parse_budget, threat_name
from harness.core.outcomes import Status
from harness.stats.intervals import Scores
from harness.stats.untested import UNCHANGED, counted_samples

# A minimising attack's curve is read at this many budgets, up to twice the chosen one.
CURVE_POINTS = 9
# Shaped (model, repeat, sample).
Statuses = NDArray[np.int8]
# Which samples of the prefix a figure is on: all but those that its attacks could not change.
Counted = NDArray[np.bool_]


@dataclass(frozen=True)
class WorstCase:
    """A sample survives if no attack under this threat broke it, in any repeat, at this budget or below."""

    threat: Threat
    budget: float
    targeted: bool
    # The labels of the attacks that are pooled.
    attacks: list[str]
    counted: Counted
    survived: Scores

    @property
    def name(self) -> str:
        name = threat_name(self.threat.norm, self.budget)
        return f"{name} targeted" if self.targeted else name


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
        self._statuses = {column: self._statuses_by_budget(column) for column in evidence.columns}
        self._worst_cases: dict[tuple[Threat, float, bool], WorstCase] = {}

    def budgets(self, column: Column) -> list[float]:
        """In ascending order, those at which every model has outcomes in the repeats that they share."""
        return list(self._statuses[column])

    def counted(self, column: Column, budget: float) -> Counted:
        """The samples of `held` and `lost`."""
        return counted_samples(self._statuses[column][budget], self._labels)

    def held(self, column: Column, budget: float) -> Scores:
        """Correct and not broken, averaged over repeats."""
        status = self._statuses[column][budget]
        held = self._if_correct((status == Status.HELD).mean(1), (status != Status.BROKEN).mean(1))
        return held[:, self.counted(column, budget)]

    def held_up_to(self, column: Column, budget: float) -> Scores:
        """As `held`, but a success at a smaller budget counts too."""
        status = np.array(self._tries_up_to(column, budget) or [self._statuses[column][budget]])
        held = self._if_correct(_held_in_all(status, 0).mean(1), (status != Status.BROKEN).all(0).mean(1))
        return held[:, counted_samples(status, self._labels)]

    def lost(self, column: Column, budget: float) -> Scores:
        """Correct, and then broken. It is zero for the samples that a model gets wrong."""
        held = self.held(column, budget)
        correct = self.clean.low[:, self.counted(column, budget)]
        return Scores(correct * (1 - held.high), correct * (1 - held.low))

    @cached_property
    def worst_cases(self) -> list[WorstCase]:
        """One for each threat and budget among the chosen attacks."""
        cases = (self.worst_case(column, column.choice.budget) for column in self._evidence.columns)
        return list({(case.threat, case.budget, case.targeted): case for case in cases}.values())

    def worst_case(self, column: Column, budget: float) -> WorstCase:
        """Over every chosen attack that has this column's threat."""
        key = (self._evidence.threat(column), budget, column.choice.attack.targeted)
        if key not in self._worst_cases:
            self._worst_cases[key] = self._pooled(*key)
        return self._worst_cases[key]

    def _pooled(self, threat: Threat, budget: float, targeted: bool) -> WorstCase:
        labels = []
        tries = []
        for column in self._evidence.columns:
            # Reaching a target is a misclassification too, but not the other way round.
            if self._evidence.threat(column) != threat or (targeted and not column.choice.attack.targeted):
                continue
            if within_budget := self._tries_within(column, budget):
                labels.append(column.choice.label)
                tries += within_budget
        status = np.concatenate(tries, axis=1) if tries else np.full((len(self._evidence.models), 1, 1), Status.HELD)
        survived = self._if_correct(_held_in_all(status, 1), (status != Status.BROKEN).all(1))
        counted = counted_samples(status, self._labels) if tries else np.ones(self._evidence.prefix, bool)
        return WorstCase(threat, budget, targeted, labels, counted, survived[:, counted])

    def _tries_up_to(self, column: Column, budget: float) -> list[Statuses]:
        return [status for tried, status in self._statuses[column].items() if 0 < tried <= budget]

    def _tries_within(self, column: Column, budget: float) -> list[Statuses]:
        if not column.choice.attack.minimises:
            return self._tries_up_to(column, budget)
        status = self._statuses[column].get(budget)
        if status is None:
            status = self._status(column, budget)
        return [status] if budget > 0 and (status != Status.NOT_RUN).all() else []

    def _statuses_by_budget(self, column: Column) -> dict[float, Statuses]:
        chosen = column.choice.budget
        budgets = {chosen}
        for runs in column.runs:
            budgets.update(budget for run in runs for budget in (run.eps, *run.curve))
        if column.choice.attack.minimises:
            # Below the budget at which it stopped, nothing is known, not even the line from zero.
            stop = max(min(outcomes.trials, default=UNBUDGETED) for outcomes in column.outcomes)
            if stop < 2 * chosen < UNBUDGETED:
                budgets.update(map(parse_budget, np.linspace(stop, 2 * chosen, CURVE_POINTS)))
        else:
            budgets.add(0.0)
        statuses = {budget: self._status(column, budget) for budget in sorted(budgets)}
        return {budget: status for budget, status in statuses.items() if (status != Status.NOT_RUN).all()}

    def _status(self, column: Column, budget: float) -> Statuses:
        return column.tries(budget, self._evidence.repeats[column], self._evidence.prefix)

    def _if_correct(self, surely: NDArray[Any], possibly: NDArray[Any]) -> Scores:
        return Scores(surely * self.clean.low, possibly * self.clean.high)


def _held_in_all(tries: NDArray[np.int8], axis: int) -> NDArray[np.bool_]:
    """A try that changed nothing neither speaks for a sample nor casts doubt on the tries that tested it."""
    held = tries == Status.HELD
    return held.any(axis) & (held | (tries == UNCHANGED)).all(axis)
