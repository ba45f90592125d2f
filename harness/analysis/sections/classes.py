"""Clean and robust accuracy per class, at each attack's chosen budget."""

from dataclasses import dataclass
from typing import Annotated, Self

from harness.analysis.display import Placement, Table
from harness.analysis.document import StoredDocument
from harness.analysis.estimates import Estimate, NoEstimate, mean_estimate, rate_estimate
from harness.analysis.row_fields import JsonKey
from harness.analysis.sections.base import Section, SectionInputs
from harness.analysis.wording import value_text
from harness.core.dataset import class_name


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
class ClassSection(Section):
    classes: list[ClassRow]

    @classmethod
    def compute(cls, inputs: SectionInputs) -> Self:
        accuracy = inputs.accuracy
        class_names = inputs.evidence.class_names
        rows = []
        for column in inputs.evidence.columns:
            held = accuracy.held(column, column.choice.budget)
            counted = accuracy.counted(column, column.choice.budget)
            for index, name in enumerate(inputs.evidence.names):
                for label, members in zip(accuracy.classes, accuracy.class_members, strict=True):
                    clean = mean_estimate(accuracy.clean[index, members])
                    scores = held[index, members[counted]]
                    robust = rate_estimate(scores.low.sum(), scores.high.sum(), len(scores.low))
                    called = class_name(class_names, label)
                    rows.append(ClassRow(name, column.choice.label, label, called, int(members.sum()), clean, robust))
        return cls(rows)

    def tables(self, document: StoredDocument) -> list[Table]:
        cells: dict[tuple[str, str], list[str]] = {}
        for row in self.classes:
            cells.setdefault((row.attack, row.model), []).append(value_text(row.robust_accuracy))
        rows = [[document.attack_by_label[attack].heading, model, *values] for (attack, model), values in cells.items()]
        headings = {row.label: f"{row.class_name} (n={row.samples})" for row in self.classes}
        header = ["attack", "model", *headings.values()]
        return [Table("Per class", header, rows, "Robust accuracy in %.", text_columns=2, placement=Placement.DETAIL)]
