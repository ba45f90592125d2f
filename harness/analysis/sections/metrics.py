"""The figures of each attack alone: at every budget that all the models can answer, by class, and as a curve."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from harness.analysis.json_keys import NOT_IN_JSON, JsonKey
from harness.analysis.rank.groups import Medians
from harness.analysis.rank.pools import Accuracy
from harness.analysis.select.evidence import Column, Evidence
from harness.core.budgets import UNBUDGETED
from harness.core.dataset import class_name
from harness.core.outcomes import RUN_TO_THE_END, Status
from harness.stats.estimates import (
    Bounded,
    Bounds,
    Estimate,
    NoEstimate,
    mean_estimate,
    pairs,
    rate_estimate,
)
from harness.stats.intervals import Scores

MedianBounds = tuple[float | None, float | None]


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
    # Whether the attack alone gives a worst case of this model.
    is_strong: Annotated[bool, NOT_IN_JSON]


@dataclass(frozen=True)
class ClassRow:
    model: str
    attack: str
    label: Annotated[int, JsonKey("class")]
    # The label as text, where classes have only numbers.
    class_name: str
    samples: int
    clean_accuracy: Estimate
    robust_accuracy: Estimate | NoEstimate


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


def metric_rows(accuracy: Accuracy) -> list[MetricRow]:
    columns = accuracy.evidence.columns
    return [
        row for column in columns for budget in accuracy.budgets(column) for row in _rows_at(accuracy, column, budget)
    ]


def class_rows(accuracy: Accuracy) -> list[ClassRow]:
    """Clean and robust accuracy by class, at each attack's chosen budget."""
    evidence = accuracy.evidence
    rows = []
    for column in evidence.columns:
        held = accuracy.held(column, column.choice.budget)
        counted = accuracy.counted(column, column.choice.budget)
        for index, name in enumerate(evidence.names):
            for label, members in zip(accuracy.classes, accuracy.class_members, strict=True):
                clean = mean_estimate(accuracy.clean[index, members])
                scores = held[index, members[counted]]
                robust = rate_estimate(scores.low.sum(), scores.high.sum(), len(scores.low))
                called = class_name(evidence.class_names, label)
                rows.append(ClassRow(name, column.choice.label, label, called, int(members.sum()), clean, robust))
    return rows


def curve_rows(accuracy: Accuracy) -> list[CurveRow]:
    return [row for column in accuracy.evidence.columns for row in _curves_under(accuracy, column)]


def exact_medians(curves: Sequence[CurveRow]) -> Medians:
    """Keep the median distances that no failed try leaves open, since those would pass for measured ones."""
    return {
        (row.model, row.attack): row.median_perturbation
        for row in curves
        if row.median_perturbation is not None
        and row.median_perturbation_bounds == (row.median_perturbation, row.median_perturbation)
    }


def _rows_at(accuracy: Accuracy, column: Column, budget: float) -> list[MetricRow]:
    all_held = accuracy.held(column, budget)
    counted = accuracy.counted(column, budget)
    all_lost = accuracy.lost(all_held, counted)
    held_per_try = accuracy.held_per_try(column, budget)
    lost_per_try = accuracy.lost(held_per_try, counted)
    curve = accuracy.held_up_to(column, budget)
    pool = accuracy.pool(column, budget)
    is_tested = accuracy.class_members[:, counted].any(1)
    classes = np.array(accuracy.classes)[is_tested].tolist()
    class_members = accuracy.class_members[is_tested][:, counted]
    class_keys = [str(label) for label in classes]
    class_sizes = class_members.sum(1)
    rows = []
    for index, name in enumerate(accuracy.evidence.names):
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
                worst_case_accuracy=mean_estimate(pool.survived[index]),
                robust_accuracy_by_class=dict(zip(class_keys, class_low.tolist(), strict=True)),
                robust_accuracy_by_class_bounds=dict(zip(class_keys, pairs(class_low, class_high), strict=True)),
                worst_class=classes[np.lexsort((class_high, class_low))[0]],
                worst_class_robust_accuracy=Bounded(lowest, (lowest, float(class_high.min()))),
                is_strong=column.is_strong(index),
            )
        )
    return rows


def _robustness_gap(clean: Scores, lost: Scores, budget: float) -> Estimate:
    """The gap's value is the difference between the low bounds of the two accuracies."""
    perhaps_lost = lost.high
    if budget > 0:
        # A sample with NaN outputs might have been right, and then lost to any attack that changes it.
        perhaps_lost = lost.high + (clean.high - clean.low)
    return replace(mean_estimate(Scores(lost.low, perhaps_lost)), value=float(lost.high.mean()))


def _curves_under(accuracy: Accuracy, column: Column) -> list[CurveRow]:
    budgets = [budget for budget in accuracy.budgets(column) if budget != UNBUDGETED]
    held = [accuracy.held_up_to(column, budget) for budget in budgets]
    areas: Sequence[Bounds | None] = [None] * len(accuracy.evidence.models)
    if len(budgets) > 1:
        # Shaped (budget, model, bound).
        heights = [np.column_stack([scores.low.mean(1), scores.high.mean(1)]) for scores in held]
        mean_heights = np.trapezoid(heights, budgets, axis=0) / (budgets[-1] - budgets[0])
        areas = pairs(mean_heights[:, 0], mean_heights[:, 1])
    rows = []
    for index, (name, area) in enumerate(zip(accuracy.evidence.names, areas, strict=True)):
        median, median_bounds = _median_distance(accuracy.evidence, column, index)
        rows.append(
            CurveRow(
                model=name,
                attack=column.choice.label,
                area=area[0] if area else None,
                area_bounds=area,
                area_budgets=(budgets[0], budgets[-1]) if area else None,
                median_perturbation=median,
                median_perturbation_bounds=median_bounds,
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
