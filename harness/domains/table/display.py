"""Measuring and showing the changes to rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from harness.core.examples import Example
from harness.core.source import DataSource
from harness.domains.marked_display import MarkedDisplay
from harness.domains.table.settings import TableSource
from harness.protocol.display import Change, Line

# Of a row in which nothing was changed.
CELLS_SHOWN = 100


class TableDisplay(MarkedDisplay):
    units = "features scaled to their range, where another category counts as 1"
    audit = "table_audit"
    out_of_scope = "Attacks that empty or fill a cell"
    measures = {"features_changed": ""}  # noqa: RUF012 (never changed)

    def assumed(self, source: DataSource) -> str:
        if TableSource.of(source).schema:
            return "A changed row keeps its true class, and keeps to the schema."
        return "A changed row keeps its true class. Without a schema, it may be one that could not exist."

    def measured(self, examples: Sequence[Example], source: DataSource) -> tuple[list[Example], list[str]]:
        return [replace(each, measures={"features_changed": len(self.changed_features(each))}) for each in examples], []

    def changed_features(self, example: Example) -> list[str]:
        return [name for name, value in example.clean.items() if example.adversarial[name] != value]

    def lines(self, example: Example) -> list[Line]:
        if changed := self.changed_features(example):
            return [[Change(*_texts(example.clean[name], example.adversarial[name]), name)] for name in changed]
        cells = [f"{name}: {_text(cell)}" for name, cell in example.clean.items()]
        more = f", and {len(cells) - CELLS_SHOWN:,} more that are not shown" if len(cells) > CELLS_SHOWN else ""
        return [[", ".join(cells[:CELLS_SHOWN]) + more]]


def _texts(before: Any, after: Any) -> tuple[str, str]:
    """Spell two cells, with all their digits only where the short forms would look alike."""
    short = _text(before), _text(after)
    return short if short[0] != short[1] else (str(before), str(after))


def _text(value: Any) -> str:
    if value is None:
        return "(empty)"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
