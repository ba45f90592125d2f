"""Robust accuracy against the budget, the area under it, and the median size of a perturbation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray

from harness.analysis.accuracy import WorstCase
from harness.analysis.display import CardPart, Chart, Panel, RateLine, Table
from harness.analysis.document import StoredDocument
from harness.analysis.estimates import mean_estimate, pairs
from harness.analysis.evidence import Column, Evidence
from harness.analysis.row_fields import NOT_IN_JSON
from harness.analysis.sections.base import Section, SectionInputs
from harness.analysis.wording import at_most, estimate_text
from harness.attacks.threat import Threat
from harness.core.budgets import NORM_NAMES, UNBUDGETED, threat_name
from harness.core.outcomes import RUN_TO_THE_END, Status
from harness.stats.figures import Bounds, mean_bounds

MedianBounds = tuple[float | None, float | None]


@dataclass(frozen=True)
class CurveRow:
    model: str
    attack: str
    # The curve's mean height over `area_budgets`. None where the models share fewer than two budgets.
    area: float | None
    area_bounds: Bounds | None
    area_budgets: tuple[float, float] | None
    # None unless a minimising attack ran to its end and broke over half of the common samples.
    median_perturbation: float | None
    # An end is None where it is infinite.
    median_perturbation_bounds: MedianBounds | None
    # The curve itself, by budget. The JSON has it under `metrics`.
    heights: Annotated[dict[float, Bounds], NOT_IN_JSON]


@dataclass(frozen=True)
class CurveSection(Section):
    curves: list[CurveRow]
    # The worst cases at each budget of a curve, by the attack's label.
    worst_cases: Annotated[dict[str, list[WorstCase]], NOT_IN_JSON]

    @classmethod
    def compute(cls, inputs: SectionInputs) -> Self:
        accuracy = inputs.accuracy
        rows = []
        worst_cases = {}
        for column in inputs.evidence.columns:
            rows += _curve_rows(inputs, column)
            worst_cases[column.choice.label] = [
                accuracy.worst_case(column, budget) for budget in accuracy.budgets(column) if budget
            ]
        return cls(rows, worst_cases)

    def exact_medians(self) -> dict[tuple[str, str], float]:
        """By model and attack. Where failed tries leave a median open, it would pass for a measured one."""
        return {
            (row.model, row.attack): row.median_perturbation
            for row in self.curves
            if row.median_perturbation is not None
            and row.median_perturbation_bounds == (row.median_perturbation, row.median_perturbation)
        }

    def chart(self, document: StoredDocument) -> Chart:
        panels = []
        for attack in document.attacks:
            rows = [row for row in self.curves if row.attack == attack.label and row.area is not None]
            # L0 budgets are counts, and a count of one or none makes no curve.
            if not rows or (attack.record.norm == "l0" and max(rows[0].heights) <= 1):
                continue
            lines = [RateLine(row.model, list(row.heights), list(row.heights.values())) for row in rows]
            chosen = None if attack.budget == UNBUDGETED else attack.budget
            panels.append(Panel(attack.label, f"budget ({NORM_NAMES[attack.record.norm]})", lines, chosen))
        caption = (
            "A sample broken at a smaller budget counts as broken. Dots are measured; the dotted line is the "
            "chosen budget."
        )
        return Chart("Robustness curves", caption, "robust accuracy", panels, height=3.1)

    def card_part(self, document: StoredDocument) -> CardPart:
        by_threat: dict[Threat, dict[float, WorstCase]] = {}
        for row in self.curves:
            if row.area is not None:
                for case in self.worst_cases[row.attack]:
                    by_threat.setdefault(case.pool.threat, {})[case.pool.budget] = case
        rows = [
            [
                threat_name(threat.norm, budget),
                at_most(case.pool.is_worst_case_for_all) + estimate_text(mean_estimate(case.survived[0])),
            ]
            for threat, cases in by_threat.items()
            for budget, case in sorted(cases.items())
        ]
        caption = "In %. A sample counts if no attack broke it at that budget or below."
        table = Table("Curves", ["budget", "robust accuracy"], rows, caption)
        return CardPart("Robustness curves", [table], self.chart(document))


def _curve_rows(inputs: SectionInputs, column: Column) -> list[CurveRow]:
    budgets = [budget for budget in inputs.accuracy.budgets(column) if budget != UNBUDGETED]
    held = [inputs.accuracy.held_up_to(column, budget) for budget in budgets]
    areas: Sequence[Bounds | None] = [None] * len(inputs.evidence.models)
    if len(budgets) > 1:
        # Shaped (budget, model, bound).
        heights = [np.column_stack([scores.low.mean(1), scores.high.mean(1)]) for scores in held]
        mean_heights = np.trapezoid(heights, budgets, axis=0) / (budgets[-1] - budgets[0])
        areas = pairs(mean_heights[:, 0], mean_heights[:, 1])
    rows = []
    for index, (name, area) in enumerate(zip(inputs.evidence.names, areas, strict=True)):
        median, median_bounds = _median_distance(inputs.evidence, column, index)
        rows.append(
            CurveRow(
                model=name,
                attack=column.choice.label,
                area=area[0] if area else None,
                area_bounds=area,
                area_budgets=(budgets[0], budgets[-1]) if area else None,
                median_perturbation=median,
                median_perturbation_bounds=median_bounds,
                heights={budget: mean_bounds(scores[index]) for budget, scores in zip(budgets, held, strict=True)},
            )
        )
    return rows


def _median_distance(evidence: Evidence, column: Column, index: int) -> tuple[float | None, MedianBounds | None]:
    """The median is of the tries that ran. In its bounds, a failed try may have any distance not ruled out."""
    outcomes = column.outcomes[index]
    if not outcomes.minimises or RUN_TO_THE_END not in outcomes.trials:
        return None, None
    trials = outcomes.trials[RUN_TO_THE_END][: evidence.repeats[column], evidence.tested[column]]
    trials = trials[(trials["status"] != Status.NOT_RUN).all(1)]
    distances = trials["distance"]
    failed = trials["status"] == Status.FAILED
    bounds = (_finite_median(np.where(failed, 0, distances)), _finite_median(distances))
    return _finite_median(distances[~failed]), bounds


def _finite_median(distances: NDArray[Any]) -> float | None:
    median = float(np.median(distances)) if distances.size else np.inf
    return median if np.isfinite(median) else None
