"""Accuracies and success rates per attack, at every budget that all the models can answer."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from harness.analysis.display import Placement, Table
from harness.analysis.document import StoredDocument
from harness.analysis.estimates import Bounded, Estimate, NoEstimate, mean_estimate, pairs, rate_estimate
from harness.analysis.evidence import Column
from harness.analysis.row_fields import NOT_IN_JSON
from harness.analysis.sections.base import Section, SectionInputs
from harness.analysis.sections.curves import CurveRow, CurveSection
from harness.analysis.wording import MISSING, OVER_REPEATS, at_most, estimate_text, percent, value_text, warning_mark
from harness.core.dataset import class_name
from harness.stats.figures import Bounds, bounds_text
from harness.stats.intervals import Scores


@dataclass(frozen=True)
class MetricRow:
    model: str
    attack: str
    budget: float
    clean_accuracy: Estimate
    robust_accuracy: Estimate
    robustness_gap: Estimate
    success_rate_plain: Estimate
    success_rate_conditional: Estimate | NoEstimate
    # Robust accuracy, with the successes at smaller budgets counted too.
    curve: Estimate
    worst_case_accuracy: Estimate
    robust_accuracy_by_class: dict[str, float]
    robust_accuracy_by_class_bounds: dict[str, Bounds]
    worst_class: int
    worst_class_robust_accuracy: Bounded
    is_strong: Annotated[bool, NOT_IN_JSON]


@dataclass(frozen=True)
class MetricSection(Section):
    metrics: list[MetricRow]

    @classmethod
    def compute(cls, inputs: SectionInputs) -> Self:
        rows = []
        for column in inputs.evidence.columns:
            for budget in inputs.accuracy.budgets(column):
                rows += _rows_at(inputs, column, budget)
        return cls(rows)

    def at_chosen_budgets(self, document: StoredDocument) -> list[MetricRow]:
        """By attack, and then by rank."""
        rows = {(row.attack, row.budget, row.model): row for row in self.metrics}
        keys = [(attack.label, attack.budget, model.name) for attack in document.attacks for model in document.models]
        return [rows[key] for key in keys if key in rows]

    def tables(self, document: StoredDocument) -> list[Table]:
        """The other budgets are in the curves and the JSON."""
        curves = {(row.model, row.attack): row for row in document.section(CurveSection).curves}
        rows = []
        for row in self.at_chosen_budgets(document):
            curve = curves[row.model, row.attack]
            worst_class = class_name(document.class_names, row.worst_class)
            rows.append(
                [
                    document.attack_by_label[row.attack].heading,
                    row.model,
                    warning_mark(document.model_by_name[row.model], [row.attack]) + robust_accuracy_text(row),
                    value_text(row.robustness_gap),
                    value_text(row.success_rate_plain),
                    value_text(row.success_rate_conditional),
                    percent(curve.area_bounds) if curve.area_bounds else MISSING,
                    _median_text(curve),
                    f"{worst_class}: {value_text(row.worst_class_robust_accuracy)}",
                ]
            )
        header = ["attack", "model", "robust accuracy", "gap", "plain success", "conditional success"]
        header += ["curve area", "median distance", "worst class"]
        caption = "In %, except the distance. Plain success counts clean errors; conditional success leaves them out."
        caption += f" {OVER_REPEATS}"
        return [Table("Per attack", header, rows, caption, text_columns=2, placement=Placement.DETAIL)]


def robust_accuracy_text(row: MetricRow) -> str:
    return at_most(row.is_strong) + estimate_text(row.robust_accuracy)


def _rows_at(inputs: SectionInputs, column: Column, budget: float) -> list[MetricRow]:
    accuracy = inputs.accuracy
    all_held = accuracy.held(column, budget)
    counted = accuracy.counted(column, budget)
    all_lost = accuracy.lost(all_held, counted)
    held_per_try = accuracy.held_per_try(column, budget)
    lost_per_try = accuracy.lost(held_per_try, counted)
    curve = accuracy.held_up_to(column, budget)
    survived = accuracy.worst_case(column, budget).survived
    is_tested = accuracy.class_members[:, counted].any(1)
    classes = np.array(accuracy.classes)[is_tested].tolist()
    class_members = accuracy.class_members[is_tested][:, counted]
    class_keys = [str(label) for label in classes]
    class_sizes = class_members.sum(1)
    rows = []
    for index, name in enumerate(inputs.evidence.names):
        clean = accuracy.clean[index, counted]
        held = all_held[index]
        per_try, lost = held_per_try[index], lost_per_try[index]
        class_low = class_members @ held.low / class_sizes
        class_high = class_members @ held.high / class_sizes
        lowest = float(class_low.min())
        rows.append(
            MetricRow(
                model=name,
                attack=column.choice.label,
                budget=budget,
                clean_accuracy=mean_estimate(accuracy.clean[index]),
                robust_accuracy=mean_estimate(held),
                robustness_gap=_robustness_gap(clean, all_lost[index], budget),
                success_rate_plain=mean_estimate(Scores(1 - per_try.high, 1 - per_try.low), "high"),
                success_rate_conditional=rate_estimate(lost.low.sum(), lost.high.sum(), int(clean.low.sum()), "high"),
                curve=mean_estimate(curve[index]),
                worst_case_accuracy=mean_estimate(survived[index]),
                robust_accuracy_by_class=dict(zip(class_keys, class_low.tolist(), strict=True)),
                robust_accuracy_by_class_bounds=dict(zip(class_keys, pairs(class_low, class_high), strict=True)),
                worst_class=classes[np.lexsort((class_high, class_low))[0]],
                worst_class_robust_accuracy=Bounded(lowest, (lowest, float(class_high.min()))),
                is_strong=column.is_strong(index),
            )
        )
    return rows


def _robustness_gap(clean: Scores, lost: Scores, budget: float) -> Estimate:
    """Its value is the difference between the low bounds of the two accuracies."""
    perhaps_lost = lost.high
    if budget > 0:
        # A sample with NaN outputs might have been right, and then lost to any attack that changes it.
        perhaps_lost = lost.high + (clean.high - clean.low)
    return replace(mean_estimate(Scores(lost.low, perhaps_lost)), value=float(lost.high.mean()))


def _median_text(curve: CurveRow) -> str:
    low, high = curve.median_perturbation_bounds or (None, None)
    if low is not None and high is not None:
        return bounds_text(low, high, ".3g")
    return f"at least {low:.3g}" if low else MISSING
