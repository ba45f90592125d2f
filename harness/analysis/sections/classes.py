"""Clean and robust accuracy per class, at each attack's chosen budget."""

from dataclasses import dataclass
from typing import Annotated, Self

from harness.analysis.display import Placement, Table
from harness.analysis.document import StoredDocument
from harness.analysis.estimates import Estimate, mean_estimate
from harness.analysis.row_fields import JsonKey
from harness.analysis.sections.base import Section, SectionInputs
from harness.analysis.wording import value_text
from harness.core.dataset import class_name


@dataclass(frozen=True)
class ClassRow:
    model: str
    attack: str
    label: Annotated[int, JsonKey("class")]
    samples: int
    clean_accuracy: Estimate
    robust_accuracy: Estimate


@dataclass(frozen=True)
class ClassSection(Section):
    classes: list[ClassRow]

    @classmethod
    def compute(cls, inputs: SectionInputs) -> Self:
        accuracy = inputs.accuracy
        rows = []
        for column in inputs.evidence.columns:
            held = accuracy.held(column, column.choice.budget)
            for index, name in enumerate(inputs.evidence.names):
                for label, members in zip(accuracy.classes, accuracy.class_members, strict=True):
                    clean = mean_estimate(accuracy.clean[index, members])
                    robust = mean_estimate(held[index, members])
                    rows.append(ClassRow(name, column.choice.label, label, int(members.sum()), clean, robust))
        return cls(rows)

    def tables(self, document: StoredDocument) -> list[Table]:
        cells: dict[tuple[str, str], list[str]] = {}
        for row in self.classes:
            cells.setdefault((row.attack, row.model), []).append(value_text(row.robust_accuracy))
        rows = [[document.attack_by_label[attack].heading, model, *values] for (attack, model), values in cells.items()]
        sizes = {row.label: row.samples for row in self.classes}
        header = ["attack", "model"]
        header += [f"{class_name(document.class_names, label)} (n={size})" for label, size in sizes.items()]
        return [Table("Per class", header, rows, "Robust accuracy in %.", text_columns=2, placement=Placement.DETAIL)]
