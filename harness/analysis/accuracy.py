"""Accuracy under attack, on a plain prefix of the order: per budget, per class and in the worst case."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.analysis.evidence import Column, Evidence
from harness.analysis.ranking import Row
from harness.core.budgets import UNBUDGETED, parse_budget, threat_name
from harness.core.outcomes import RUN_TO_THE_END, Status
from harness.stats.figures import mean_figure, rate_figure
from harness.stats.intervals import Scores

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
        labels = evidence.samples["label"][: evidence.prefix]
        self._classes: list[int] = np.unique(labels).tolist()
        # Shaped (class, sample).
        self._members = labels == np.array(self._classes)[:, None]
        self.clean = Scores.unless(evidence.correct[:, : evidence.prefix], evidence.unanswered[:, : evidence.prefix])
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
            | mean_figure("robust_accuracy", threat.survived[index])
            for threat in self.threat_models()
            for index, name in enumerate(self._names)
        ]

    def held(self, column: Column) -> Scores:
        """Per model and sample, at the column's chosen budget."""
        return self._held(self._status[column][column.choice.budget])

    def lost(self, held: Scores) -> Scores:
        """Of the samples that a model classifies correctly. It is zero for the others."""
        return Scores(self.clean.low * (1 - held.high), self.clean.low * (1 - held.low))

    def clean_rows(self) -> list[Row]:
        return [mean_figure("clean_accuracy", self.clean[index]) for index in range(len(self._names))]

    def budget_rows(self) -> list[Row]:
        """`curve` is robust accuracy with smaller budgets' successes counted too."""
        rows = []
        for column, by_budget in self._status.items():
            attack = column.choice.attack
            for budget, status in by_budget.items():
                held = self._held(status)
                curve = self._curve_point(column, budget)
                survived = self._threat_model(attack.norm, budget, attack.targeted).survived
                lost = self.lost(held)
                rows += [
                    {"model": name, "attack": column.choice.label, "budget": json_budget(budget)}
                    | _accuracy_figures(self.clean[index], held[index], lost[index], budget)
                    | mean_figure("curve", curve[index])
                    | mean_figure("worst_case_accuracy", survived[index])
                    | self._class_figures(held[index])
                    for index, name in enumerate(self._names)
                ]
        return rows

    def class_rows(self) -> list[Row]:
        rows = []
        for column in self._status:
            held = self.held(column)
            rows += [
                {"model": name, "attack": column.choice.label, "class": label, "samples": int(members.sum())}
                | mean_figure("clean_accuracy", self.clean[index, members])
                | mean_figure("robust_accuracy", held[index, members])
                for index, name in enumerate(self._names)
                for label, members in zip(self._classes, self._members, strict=True)
            ]
        return rows

    def curve_rows(self) -> list[Row]:
        """The area is the curve's mean height over the budgets that every model can answer."""
        rows = []
        for column, by_budget in self._status.items():
            budgets = [budget for budget in by_budget if budget != UNBUDGETED]
            areas: list[Any] = [None] * len(self._names)
            if len(budgets) > 1:
                points = (self._curve_point(column, budget) for budget in budgets)
                heights = [np.column_stack([point.low.mean(1), point.high.mean(1)]) for point in points]
                areas = (np.trapezoid(heights, budgets, axis=0) / (budgets[-1] - budgets[0])).tolist()
            rows += [
                {
                    "model": name,
                    "attack": column.choice.label,
                    "area": area and area[0],
                    "area_bounds": area,
                    "area_budgets": area and [budgets[0], budgets[-1]],
                }
                | self._median_figures(column, index)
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
        survived = self._if_correct((status == Status.HELD).all(1), (status != Status.BROKEN).all(1))
        return ThreatModel(norm, budget, targeted, [label for label, used in tried.items() if used], survived)

    def _tries_within(self, column: Column, budget: float) -> list[NDArray[np.int8]]:
        if not column.choice.attack.minimises:
            return [status for each, status in self._status[column].items() if 0 < each <= budget]
        if (status := self._status[column].get(budget)) is None:
            status = column.status(budget, self._evidence.repeats[column], self._evidence.prefix)
        return [status] if budget > 0 and (status != Status.NOT_RUN).all() else []

    def _held(self, status: NDArray[np.int8]) -> Scores:
        return self._if_correct((status == Status.HELD).mean(1), (status != Status.BROKEN).mean(1))

    def _if_correct(self, surely: NDArray[Any], possibly: NDArray[Any]) -> Scores:
        return Scores(surely * self.clean.low, possibly * self.clean.high)

    def _curve_point(self, column: Column, budget: float) -> Scores:
        up_to = np.array([status for each, status in self._status[column].items() if each <= budget])
        return self._if_correct((up_to == Status.HELD).all(0).mean(1), (up_to != Status.BROKEN).all(0).mean(1))

    def _class_figures(self, held: Scores) -> Row:
        low, high = (self._members @ end / self._members.sum(1) for end in (held.low, held.high))
        names = list(map(str, self._classes))
        return {
            "robust_accuracy_by_class": dict(zip(names, low.tolist(), strict=True)),
            "robust_accuracy_by_class_bounds": dict(zip(names, np.column_stack([low, high]).tolist(), strict=True)),
            "worst_class": self._classes[np.lexsort((high, low))[0]],
            "worst_class_robust_accuracy": float(low.min()),
            "worst_class_robust_accuracy_bounds": [float(low.min()), float(high.min())],
        }

    def _median_figures(self, column: Column, index: int) -> Row:
        """Over the common samples. None unless the attack ran to its end and broke over half of them.

        The median is of the tries that ran. In its bounds, a failed try may have any distance that it did not rule out.
        """
        outcomes = column.outcomes[index]
        if not outcomes.minimises or RUN_TO_THE_END not in outcomes.trials:
            return {"median_perturbation": None, "median_perturbation_bounds": None}
        trials = outcomes.trials[RUN_TO_THE_END][: self._evidence.repeats[column], self._evidence.common]
        trials = trials[(trials["status"] != Status.NOT_RUN).all(1)]
        distances, failed = trials["distance"], trials["status"] == Status.FAILED
        return {
            "median_perturbation": _finite_median(distances[~failed]),
            "median_perturbation_bounds": [_finite_median(np.where(failed, 0, distances)), _finite_median(distances)],
        }


def json_budget(budget: float) -> float | None:
    return None if budget == UNBUDGETED else budget


def _accuracy_figures(clean: Scores, held: Scores, lost: Scores, budget: float) -> Row:
    """One model's. The gap and the success rates follow from the low ends of the accuracies."""
    # A sample with NaN outputs might have been right, and then lost to any attack that changes it.
    perhaps_lost = lost.high + (clean.high - clean.low) * (budget > 0)
    return (
        mean_figure("clean_accuracy", clean)
        | mean_figure("robust_accuracy", held)
        | mean_figure("robustness_gap", Scores(lost.low, perhaps_lost))
        | {"robustness_gap": float(lost.high.mean())}
        | mean_figure("success_rate_plain", Scores(1 - held.high, 1 - held.low), "high")
        | rate_figure("success_rate_conditional", lost.low.sum(), lost.high.sum(), int(clean.low.sum()), "high")
    )


def _finite_median(distances: NDArray[Any]) -> float | None:
    median = float(np.median(distances)) if distances.size else np.inf
    return median if np.isfinite(median) else None
