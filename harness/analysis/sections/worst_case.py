"""Accuracy in the worst case over all the attacks of one threat."""

from dataclasses import dataclass
from typing import Annotated, Self

from harness.analysis.display import CardPart, Table
from harness.analysis.document import StoredDocument
from harness.analysis.estimates import Estimate, mean_estimate
from harness.analysis.row_fields import NOT_IN_JSON
from harness.analysis.sections.base import Section, SectionInputs
from harness.analysis.wording import counted, estimate_in_words, estimate_text, rounded_in_words, warning_mark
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


@dataclass(frozen=True)
class WorstCaseSection(Section):
    worst_case: list[WorstCaseRow]
    adversarially_trained: Annotated[set[str], NOT_IN_JSON]

    @classmethod
    def compute(cls, inputs: SectionInputs) -> Self:
        rows = []
        for case in inputs.accuracy.worst_cases:
            for index, name in enumerate(inputs.evidence.names):
                accuracy = mean_estimate(case.survived[index])
                samples = int(case.counted.sum())
                rows.append(
                    WorstCaseRow(name, case.name, case.threat.norm, case.budget, case.attacks, samples, accuracy)
                )
        trained = {model.name for model in inputs.evidence.models if model.spec.train and model.spec.train.pgd_eps}
        return cls(rows, trained)

    def tables(self, document: StoredDocument) -> list[Table]:
        by_threat: dict[str, dict[str, str]] = {}
        for row in self.worst_case:
            mark = warning_mark(document.model_by_name[row.model], row.attacks)
            by_threat.setdefault(row.threat, {})[row.model] = mark + estimate_text(row.robust_accuracy)
        rows = [
            [model.name, estimate_text(model.clean_accuracy), *(cells[model.name] for cells in by_threat.values())]
            for model in document.models
        ]
        caption = f"In %, on the first {document.protocol.accuracy_samples} samples, clean errors included. "
        if by_threat:
            caption += (
                "The worst case counts a sample only if no repeat of any attack of that norm and budget broke it."
            )
        if any(row.samples < document.protocol.accuracy_samples for row in self.worst_case):
            caption += " It leaves out those that no attack could change."
        return [Table("Clean and worst-case accuracy", ["model", "clean", *by_threat], rows, caption, model_column=0)]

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
            attacks = counted(len(row.attacks), "attack")
            line = f"Accuracy at {row.threat}, worst case of {attacks}: {estimate_in_words(robust)}."
            if model.has_warnings_on_all(row.attacks):
                line += " This is in doubt; see the warnings."
            summary.append(line)
            if robust.interval[1] < clean.value - ACCURACY_LOST_LIMIT:
                safeguards.append(
                    f"At {row.threat} accuracy falls from {rounded_in_words(clean.bounds)} to "
                    f"{rounded_in_words(robust.bounds)}. {remedy}, "
                    "or keep the model away from inputs that an adversary can shape."
                )
        tables = self.tables(document) if self.worst_case else []
        return CardPart(tables=tables, summary=summary, safeguards=safeguards)
