"""How well inputs that were crafted on one model break the others."""

from dataclasses import dataclass
from typing import Self

from harness.analysis.display import Table
from harness.analysis.document import StoredAttackRow, StoredDocument
from harness.analysis.estimates import Estimate
from harness.analysis.sections.base import Section, SectionInputs
from harness.analysis.wording import estimate_text


@dataclass(frozen=True)
class TransferRow:
    source: str
    target: str
    attack: str
    success_rate: Estimate


@dataclass(frozen=True)
class TransferSection(Section):
    transfer: list[TransferRow]

    @classmethod
    def compute(cls, inputs: SectionInputs) -> Self:
        rows = []
        for column in inputs.evidence.columns:
            label = column.choice.label
            source = column.choice.attack.method.source
            if source is None:
                continue
            for model in inputs.ranked:
                interval = model.success_rate_interval[label]
                assert interval is not None
                success = Estimate(model.success_rate[label], model.success_bounds(label), interval)
                rows.append(TransferRow(source, model.name, label, success))
        return cls(rows)

    def tables(self, document: StoredDocument) -> list[Table]:
        rows: dict[str, list[str]] = {}
        for row in self.transfer:
            heading = _heading(row.source, document.attack_by_label[row.attack])
            rows.setdefault(row.attack, [heading]).append(estimate_text(row.success_rate))
        header = ["source \\ target", *(model.name for model in document.models)]
        caption = "Success rate in % of inputs crafted on the row's model."
        return [Table("Transfer", header, list(rows.values()), caption)]


def _heading(source: str, attack: StoredAttackRow) -> str:
    """The source, and whatever else was changed about the attack."""
    settings = "".join(f":{key}={value}" for key, value in attack.record.changed.items() if key != "source")
    return f"{source}{settings} {attack.threat_name}"
