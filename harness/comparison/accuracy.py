"""Accuracy under attack, on a plain prefix of the order: per budget, per class and in the worst case."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.budgets import UNBUDGETED, parse_budget, threat_name
from harness.comparison.evidence import Column, Evidence
from harness.comparison.ranking import Row
from harness.metrics.intervals import Floats, Scores, rate_interval
from harness.protocol.outcomes import RUN_TO_THE_END, Status

# A minimising attack's curve is read at this many budgets, up to twice the chosen one.
CURVE_POINTS = 9


@dataclass(frozen=True)
class ThreatModel:
    """A norm and a budget. A sample survives if no attack broke it in any repeat at that budget or below."""

    norm: str
    budget: float
    targeted: bool
    attacks: list[str]
    survived: Scores

    @property
    def name(self) -> str:
        return threat_name(self.norm, self.budget) + " targeted" * self.targeted


class Accuracy:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._names = [model.name for model in evidence.models]
        self._labels = evidence.samples["label"][: evidence.prefix]
        self.clean = Scores.exact(evidence.correct[:, : evidence.prefix])
        self._status = {column: self._answerable(column) for column in evidence.columns}

    def threat_models(self) -> list[ThreatModel]:
        """Those of the chosen attacks at their chosen budgets."""
        choices = (column.choice for column in self._status)
        keys = dict.fromkeys((each.attack.norm, each.budget, each.attack.targeted) for each in choices)
        return [self._threat_model(*key) for key in keys]

    def worst_case_rows(self) -> list[Row]:
        return [
            {
                "model": name,
                "threat": threat.name,
                "norm": threat.norm,
                "budget": json_budget(threat.budget),
                "attacks": threat.attacks,
            }
            | row
            for threat in self.threat_models()
            for name, row in zip(self._names, _estimates(robust_accuracy=threat.survived), strict=True)
        ]

    def held(self, column: Column) -> Scores:
        """Per model and sample, at the column's chosen budget."""
        return self._held(self._status[column][column.choice.budget])

    def clean_rows(self) -> list[Row]:
        return _estimates(clean_accuracy=self.clean)

    def budget_rows(self) -> list[Row]:
        """`curve` is robust accuracy with smaller budgets' successes counted too."""
        rows = []
        for column, by_budget in self._status.items():
            attack = column.choice.attack
            for budget, status in by_budget.items():
                held = self._held(status)
                lost = Scores(self.clean.low - held.high, self.clean.low - held.low)
                estimates = _estimates(
                    clean_accuracy=self.clean,
                    robust_accuracy=held,
                    robustness_gap=lost,
                    success_rate_plain=Scores(1 - held.high, 1 - held.low),
                    curve=self._curve_point(column, budget),
                    worst_case_accuracy=self._threat_model(attack.norm, budget, attack.targeted).survived,
                )
                correct = self.clean.low.sum(1)
                conditional = _rates("success_rate_conditional", lost.low.sum(1), lost.high.sum(1), correct)
                classes, totals, sizes = self._by_class(held.low)
                by_class = totals / sizes
                for index, name in enumerate(self._names):
                    head = {"model": name, "attack": column.choice.label, "budget": json_budget(budget)}
                    tail = {
                        "robust_accuracy_by_class": dict(zip(map(str, classes), by_class[index].tolist(), strict=True)),
                        "worst_class": int(classes[by_class[index].argmin()]),
                        "worst_class_robust_accuracy": float(by_class[index].min()),
                    }
                    rows.append(head | estimates[index] | conditional[index] | tail)
        return rows

    def class_rows(self) -> list[Row]:
        rows = []
        classes, correct, sizes = self._by_class(self.clean.low)
        counts = np.broadcast_to(sizes, correct.shape).ravel()
        clean = _rates("clean_accuracy", correct.ravel(), correct.ravel(), counts)
        for column, by_budget in self._status.items():
            held = self._held(by_budget[column.choice.budget])
            fewest, most = (self._by_class(end)[1].ravel() for end in (held.low, held.high))
            heads = (
                {"model": name, "attack": column.choice.label, "class": int(label), "samples": int(size)}
                for name in self._names
                for label, size in zip(classes, sizes, strict=True)
            )
            robust = _rates("robust_accuracy", fewest, most, counts)
            rows += [head | one | other for head, one, other in zip(heads, clean, robust, strict=True)]
        return rows

    def curve_rows(self) -> list[Row]:
        """The area is the curve's mean height over the budgets that every model can answer."""
        rows = []
        for column, by_budget in self._status.items():
            budgets = [budget for budget in by_budget if budget != UNBUDGETED]
            areas: list[Any] = [None] * len(self._names)
            if len(budgets) > 1:
                heights = [self._curve_point(column, budget).low.mean(1) for budget in budgets]
                areas = (np.trapezoid(heights, budgets, axis=0) / (budgets[-1] - budgets[0])).tolist()
            rows += [
                {
                    "model": name,
                    "attack": column.choice.label,
                    "area": area,
                    "area_budgets": None if area is None else [budgets[0], budgets[-1]],
                    "median_perturbation": self._median(column, index),
                }
                for index, (name, area) in enumerate(zip(self._names, areas, strict=True))
            ]
        return rows

    def _answerable(self, column: Column) -> dict[float, NDArray[np.int8]]:
        """Statuses at each budget that all models have in the repeats they share, by ascending budget."""
        chosen, repeats = column.choice.budget, self._evidence.repeats[column]
        budgets = {chosen, *(each for runs in column.runs for run in runs for each in (run.eps, *run.curve))}
        stop = max(min(each.trials, default=UNBUDGETED) for each in column.outcomes)
        if column.choice.attack.minimises and stop < 2 * chosen < UNBUDGETED:
            budgets |= set(map(parse_budget, np.linspace(stop, 2 * chosen, CURVE_POINTS)))
        # Below the budget at which a minimising attack stopped, nothing is known, not even the line from zero.
        if not column.choice.attack.minimises:
            budgets.add(0.0)
        statuses = {each: column.status(each, repeats, self._evidence.prefix) for each in sorted(budgets)}
        return {budget: status for budget, status in statuses.items() if (status != Status.NOT_RUN).all()}

    def _threat_model(self, norm: str, budget: float, targeted: bool) -> ThreatModel:
        # Reaching a target is a misclassification too, but not the other way round.
        tried = {
            column.choice.label: self._tries_within(column, budget)
            for column in self._status
            if column.choice.attack.norm == norm and column.choice.attack.targeted >= targeted
        }
        stack = [status for statuses in tried.values() for status in statuses]
        status = np.concatenate(stack, axis=1) if stack else np.full((len(self._names), 1, 1), Status.HELD)
        ends = (status == Status.HELD, status != Status.BROKEN)
        survived = Scores(*(self.clean.low * end.all(1) for end in ends))
        return ThreatModel(norm, budget, targeted, [label for label, used in tried.items() if used], survived)

    def _tries_within(self, column: Column, budget: float) -> list[NDArray[np.int8]]:
        if not column.choice.attack.minimises:
            return [status for each, status in self._status[column].items() if 0 < each <= budget]
        if (status := self._status[column].get(budget)) is None:
            status = column.status(budget, self._evidence.repeats[column], self._evidence.prefix)
        return [status] if budget > 0 and (status != Status.NOT_RUN).all() else []

    def _held(self, status: NDArray[np.int8]) -> Scores:
        return Scores(*(end.mean(1) * self.clean.low for end in (status == Status.HELD, status != Status.BROKEN)))

    def _curve_point(self, column: Column, budget: float) -> Scores:
        up_to = np.array([status for each, status in self._status[column].items() if each <= budget])
        ends = ((up_to == Status.HELD).all(0), (up_to != Status.BROKEN).all(0))
        return Scores(*(end.mean(1) * self.clean.low for end in ends))

    def _by_class(self, scores: Floats) -> tuple[NDArray[Any], Floats, NDArray[Any]]:
        """The classes, each model's total per class, and the classes' sizes."""
        classes, sizes = np.unique(self._labels, return_counts=True)
        return classes, scores @ (self._labels[:, None] == classes), sizes

    def _median(self, column: Column, index: int) -> float | None:
        """Over the common samples. None unless the attack ran to its end and broke over half of them."""
        outcomes = column.outcomes[index]
        if not outcomes.minimises or RUN_TO_THE_END not in outcomes.trials:
            return None
        trials = outcomes.trials[RUN_TO_THE_END][: self._evidence.repeats[column], self._evidence.common]
        trials = trials[(trials["status"] != Status.NOT_RUN).all(1)]
        distances = trials["distance"][trials["status"] != Status.FAILED]
        median = float(np.median(distances)) if distances.size else np.inf
        return median if np.isfinite(median) else None


def json_budget(budget: float) -> float | None:
    return None if budget == UNBUDGETED else budget


def _estimates(**named: Scores) -> list[Row]:
    """Per model, each named rate with its interval."""
    columns = [
        _rates(name, scores.low.sum(1), scores.high.sum(1), np.full(len(scores.low), scores.low.shape[1]))
        for name, scores in named.items()
    ]
    return [{key: value for part in parts for key, value in part.items()} for parts in zip(*columns, strict=True)]


def _rates(name: str, fewest: Floats, most: Floats, samples: NDArray[Any]) -> list[Row]:
    intervals = np.column_stack(rate_interval(fewest, most, samples)).tolist()
    return [
        {name: total / count if count else None, f"{name}_interval": interval}
        for total, count, interval in zip(fewest.tolist(), samples.tolist(), intervals, strict=True)
    ]
