"""Accuracy under all the attacks of one threat: the worst case if one of them is strong, and else a bound on it."""

from dataclasses import dataclass
from typing import Annotated, Self

from harness.analysis.display import CardPart, Table
from harness.analysis.document import StoredDocument
from harness.analysis.estimates import Estimate, mean_estimate
from harness.analysis.pool_advice import worst_case_advice
from harness.analysis.row_fields import NOT_IN_JSON
from harness.analysis.sections.base import Section, SectionInputs
from harness.analysis.wording import at_most, counted, estimate_in_words, estimate_text, rounded_in_words, warning_mark
from harness.core.budgets import Measure

ACCURACY_LOST_LIMIT = 0.1


@dataclass(frozen=True)
class WorstCaseRow:
    model: str
    threat: str
    norm: Measure
    budget: float
    attacks: list[str]
    # Without those that no attack could change.
    samples: int
    robust_accuracy: Estimate
    # False under weak attacks alone, and on a black box. The true figure may then be far lower.
    is_worst_case: bool
    frozen_features: list[str]
    # Whether we have no better attack on what the model shows.
    has_met_best_attack: Annotated[bool, NOT_IN_JSON]


@dataclass(frozen=True)
class WorstCaseSection(Section):
    worst_case: list[WorstCaseRow]
    adversarially_trained: Annotated[set[str], NOT_IN_JSON]
    # How to run a strong attack in the threats that have met none.
    advice: Annotated[str, NOT_IN_JSON]

    @classmethod
    def compute(cls, inputs: SectionInputs) -> Self:
        rows = []
        for case in inputs.accuracy.worst_cases:
            pool = case.pool
            for index, model in enumerate(inputs.evidence.models):
                rows.append(
                    WorstCaseRow(
                        model=model.name,
                        threat=pool.name,
                        norm=pool.threat.norm,
                        budget=pool.budget,
                        attacks=pool.attacks,
                        samples=int(case.counted.sum()),
                        robust_accuracy=mean_estimate(case.survived[index]),
                        is_worst_case=pool.is_worst_case(model),
                        frozen_features=pool.frozen_features,
                        has_met_best_attack=pool.has_met_best_attack(model),
                    )
                )
        trained = {model.name for model in inputs.evidence.models if model.spec.train and model.spec.train.pgd_eps}
        return cls(rows, trained, worst_case_advice([case.pool for case in inputs.accuracy.worst_cases]))

    def tables(self, document: StoredDocument) -> list[Table]:
        by_threat: dict[str, dict[str, str]] = {}
        for row in self.worst_case:
            mark = warning_mark(document.model_by_name[row.model], row.attacks)
            figure = at_most(row.is_worst_case) + estimate_text(row.robust_accuracy)
            by_threat.setdefault(row.threat, {})[row.model] = mark + figure
        rows = [
            [model.name, estimate_text(model.clean_accuracy), *(cells[model.name] for cells in by_threat.values())]
            for model in document.models
        ]
        caption = f"In %, on the first {document.protocol.accuracy_samples} samples, clean errors included. "
        if by_threat:
            caption += "A sample counts only if no repeat of any attack of that norm and budget broke it."
        if any(row.samples < document.protocol.accuracy_samples for row in self.worst_case):
            caption += " Those that no attack could change are left out."
        title = "Clean and worst-case accuracy"
        if not all(row.is_worst_case for row in self.worst_case):
            title = "Clean and robust accuracy"
            caption += f' "At most" marks a figure that a stronger attack may lower. {self.advice}'.rstrip()
        return [Table(title, ["model", "clean", *by_threat], rows, caption, model_column=0)]

    def card_part(self, document: StoredDocument) -> CardPart:
        (model,) = document.models
        clean = model.clean_accuracy
        remedy = "Train adversarially"
        if model.name in self.adversarially_trained:
            remedy = "Train against a budget at least that large"
        summary = []
        safeguards = []
        for row in self.worst_case:
            robust = row.robust_accuracy
            count = len(row.attacks)
            basis = f"under {counted(count, 'attack' if row.has_met_best_attack else 'weak attack')}"
            if row.is_worst_case:
                basis = f"worst case of {counted(count, 'attack')}"
            line = f"Accuracy at {row.threat}, {basis}: {at_most(row.is_worst_case)}{estimate_in_words(robust)}."
            if model.has_warnings_on_all(row.attacks):
                line += " This is in doubt; see the warnings."
            summary.append(line)
            if robust.interval[1] < clean.value - ACCURACY_LOST_LIMIT:
                safeguards.append(
                    f"At {row.threat} accuracy falls from {rounded_in_words(clean.bounds)} to "
                    f"{rounded_in_words(robust.bounds)}{'' if row.is_worst_case else ' or less'}. {remedy}, "
                    "or keep the model away from inputs that an adversary can shape."
                )
        tables = self.tables(document) if self.worst_case else []
        return CardPart(tables=tables, summary=summary, safeguards=safeguards)
