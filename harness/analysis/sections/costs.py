"""What each hardened model gains and costs, against its plain counterpart among the compared models."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from harness.analysis.display import Table
from harness.analysis.document import StoredDocument
from harness.analysis.estimates import bounds_of_difference, mean_estimate
from harness.analysis.sections.base import Section, SectionInputs
from harness.analysis.sections.worst_case import WorstCaseSection
from harness.analysis.wording import MISSING, points, warning_mark
from harness.core.model_spec import Defence
from harness.stats.figures import Bounds
from harness.stats.intervals import Scores
from harness.store.models import StoredModel


@dataclass(frozen=True)
class CostRow:
    """Without a plain counterpart, the changes are None. A change is between the low bounds of two accuracies."""

    model: str
    baseline: str | None
    train_seconds: float | None
    train_seconds_ratio: float | None
    latency_ms: float | None
    # Each latency was timed briefly when its model was stored, so a ratio would mostly show the machine's load.
    latency_ms_ratio: None
    clean_accuracy_change: float | None
    clean_accuracy_change_bounds: Bounds | None
    # By the name of a worst case.
    robust_accuracy_change: dict[str, float | None]
    robust_accuracy_change_bounds: dict[str, Bounds | None]


@dataclass(frozen=True)
class CostSection(Section):
    costs: list[CostRow]

    @classmethod
    def compute(cls, inputs: SectionInputs) -> Self:
        return cls([_cost_row(inputs, model) for model in inputs.evidence.models if _is_hardened(model)])

    def tables(self, document: StoredDocument) -> list[Table]:
        if not self.costs:
            return []
        marks = {
            (case.model, case.threat): warning_mark(document.model_by_name[case.model], case.attacks)
            for case in document.section(WorstCaseSection).worst_case
        }
        rows = [
            [
                row.model,
                row.baseline or MISSING,
                *(
                    marks[row.model, threat] + points(gain)
                    for threat, gain in row.robust_accuracy_change_bounds.items()
                ),
                points(row.clean_accuracy_change_bounds),
                _time_text(row.train_seconds, "s"),
                _time_text(row.latency_ms, "ms"),
            ]
            for row in self.costs
        ]
        header = ["model", "against", *self.costs[0].robust_accuracy_change, "clean", "training", "latency"]
        caption = (
            f"Accuracy changes in points. Latency is per {document.domain.sample_name} in a batch. "
            "Times were taken when "
            "each model was stored, not side by side, so they compare only roughly."
        )
        return [Table("What defences gain and cost", header, rows, caption, text_columns=2)]


def _cost_row(inputs: SectionInputs, model: StoredModel) -> CostRow:
    models = inputs.evidence.models
    plain = _plain_counterpart(model, models)

    def change(scores: Scores) -> tuple[float | None, Bounds | None]:
        if plain is None:
            return None, None
        after = mean_estimate(scores[models.index(model)])
        before = mean_estimate(scores[models.index(plain)])
        return after.value - before.value, bounds_of_difference(after.bounds, before.bounds)

    seconds = model.facts.get("train_seconds")
    plain_seconds = plain.facts.get("train_seconds") if plain else None
    clean_change, clean_change_bounds = change(inputs.accuracy.clean)
    robust_changes = {case.pool.name: change(case.survived) for case in inputs.accuracy.worst_cases}
    return CostRow(
        model=model.name,
        baseline=plain.name if plain else None,
        train_seconds=seconds,
        train_seconds_ratio=seconds / plain_seconds if seconds and plain_seconds else None,
        latency_ms=model.facts.get("latency_ms"),
        latency_ms_ratio=None,
        clean_accuracy_change=clean_change,
        clean_accuracy_change_bounds=clean_change_bounds,
        robust_accuracy_change={name: value for name, (value, _) in robust_changes.items()},
        robust_accuracy_change_bounds={name: bounds for name, (_, bounds) in robust_changes.items()},
    )


def _plain_counterpart(model: StoredModel, models: Sequence[StoredModel]) -> StoredModel | None:
    """Of the same family, and if possible with the same recipe and seed."""

    def likeness(other: StoredModel) -> tuple[bool, bool]:
        return other.spec.train == model.spec.train, other.spec.seed == model.spec.seed

    plain = [other for other in models if not _is_hardened(other) and _family(other) == _family(model)]
    return max(plain, key=likeness, default=None)


def _is_hardened(model: StoredModel) -> bool:
    recipe = model.spec.train
    return bool(recipe and (recipe.pgd_eps or recipe.noise)) or model.spec.defence != Defence()


def _family(model: StoredModel) -> tuple[str, str]:
    architecture = model.initial_hash if model.spec.origin else model.spec.model
    return model.spec.framework, architecture


def _time_text(time: float | None, unit: str) -> str:
    return MISSING if time is None else f"{time:.3g} {unit}"
