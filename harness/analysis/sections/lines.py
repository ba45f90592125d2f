"""The lines of a grouping by a number, as a table and a chart."""

from dataclasses import dataclass
from typing import Self

from harness.analysis.display import Chart, Panel, Placement, RateLine, Table
from harness.analysis.document import StoredDocument
from harness.analysis.group_keys import short_key
from harness.analysis.lines import LineRow
from harness.analysis.sections.base import Section, SectionInputs
from harness.analysis.wording import estimate_text

BAND = "95% intervals that cover the test samples and, where there are several, the training seeds"


@dataclass(frozen=True)
class LineSection(Section):
    lines: list[LineRow]

    @classmethod
    def compute(cls, inputs: SectionInputs) -> Self:
        """Without groups there are no lines. Those draw on other sections, so this one is added after them."""
        return cls([])

    def tables(self, document: StoredDocument) -> list[Table]:
        if not self.lines:
            return []
        cells: dict[str, list[str]] = {}
        for row in self.lines:
            cells.setdefault(row.group, [row.line, f"{row.x:.12g}", str(row.seeds)])
            cells[row.group].append(estimate_text(row.success_rate))
        header = ["line", self._along, "seeds", *(attack.heading for attack in document.attacks)]
        caption = f"Mean success rate in %, with {BAND}."
        return [Table(f"Success rate by {self._along}", header, list(cells.values()), caption)]

    def chart(self, document: StoredDocument) -> Chart | None:
        if not self.lines:
            return None
        names = dict.fromkeys(row.line for row in self.lines)
        panels = [
            Panel(attack.heading, self._along, [self._line(name, attack.label) for name in names])
            for attack in document.attacks
        ]
        title = f"Success rate along {self._along}"
        caption = f"Lower is more robust. Bands are {BAND}."
        return Chart(title, caption, "success rate", panels, placement=Placement.EVERYWHERE, of_models=False)

    @property
    def _along(self) -> str:
        return short_key(self.lines[0].key)

    def _line(self, name: str, label: str) -> RateLine:
        rows = [row for row in self.lines if (row.line, row.attack) == (name, label)]
        rates = [row.success_rate for row in rows]
        return RateLine(
            name, [row.x for row in rows], [rate.bounds for rate in rates], [rate.interval for rate in rates]
        )
