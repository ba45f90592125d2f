"""The domain of tables. torch and pandas are imported on use, since comparisons need neither."""

from dataclasses import replace
from decimal import ROUND_UP, Context
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from harness.core.budgets import COST, Measure
from harness.core.dataset import Dataset, Split
from harness.core.errors import HarnessError
from harness.core.examples import Example
from harness.core.hashing import digest
from harness.core.roles import Role
from harness.domains.table.display import TableDisplay
from harness.domains.table.opening import TableOpener
from harness.domains.table.threats import THREATS, RowThreat
from harness.protocol.domain import Corruptions, Domain
from harness.protocol.suggested_attacks import Purpose, SuggestedAttack
from harness.protocol.threat import Threat

if TYPE_CHECKING:
    import pandas
    import torch
    from torch import Tensor

    from harness.domains.table.data.datasets import Table
    from harness.domains.table.rows.schema import Schema
    from harness.models.classifier import Reader
    from harness.models.inputs import Adapter

SUGGESTED_ATTACKS = {
    Purpose.STRONGEST: SuggestedAttack("strongest", ("l0", "linf", "l2", COST)),
    Purpose.PROOF: SuggestedAttack("exact"),
    Purpose.CORRUPTION: SuggestedAttack("corruption", role=Role.CORRUPTION, example="corruption.numeric_noise@3"),
    Purpose.SHIFT: SuggestedAttack("clean", role=Role.CLEAN),
    Purpose.OUT_OF_DISTRIBUTION: SuggestedAttack("ood", role=Role.OUT_OF_DISTRIBUTION),
}
DAMAGE = Corruptions(
    kinds=("missing_fields", "wrong_categories", "numeric_noise"),
    generated="generated",
    generated_note="The damage to the rows was generated here. It keeps to types and bounds, but not to constraints.",
)


class Tables(Domain):
    """Batches of rows depend on the schema, so for those the domain is bound to a table."""

    name = "table"
    sample_name = "row"
    black_box_attacks = {"scores": ("search", "exact"), "labels": ("search", "exact")}  # noqa: RUF012 (never changed)
    suggested_attacks = SUGGESTED_ATTACKS
    threats = THREATS
    data = TableOpener()
    display = TableDisplay()
    corruptions = DAMAGE
    examples_kept = 2000
    most_tested = 10_000

    def __init__(self, table: "Table | None" = None) -> None:
        self._table = table

    @property
    def table(self) -> "Table":
        assert self._table is not None
        return self._table

    @property
    def schema(self) -> "Schema":
        return self.table.schema

    def bound_to(self, dataset: Dataset) -> Domain:
        from harness.domains.table.data.datasets import Table

        assert isinstance(dataset, Table)
        return Tables(dataset)

    @property
    def adapter(self) -> "Adapter":
        from harness.domains.table.models.adapter import TableAdapter

        return TableAdapter(self.table)

    def corrupted_split(self, split: Split, kind: str, severity: int, published: str | None) -> Split:
        from harness.domains.table.corruptions import EDITION, DamagedRows

        if published:
            raise HarnessError("Tables have no published corruptions. Leave published out.")
        rows = DamagedRows(split, self.schema, kind, severity)
        return replace(split, samples=rows, content_hash=digest(split.hash, kind, severity, EDITION))

    def batch(self, split: Split, sample_ids: NDArray[np.int64], device: "torch.device") -> "Tensor":
        import torch

        rows = split.inputs(sample_ids)
        if rows.dtype == object:
            # These are examples, which hold their cells by name.
            rows = np.array([self.schema.as_numbers(row) for row in rows], np.float64)
        return torch.from_numpy(rows).to(device)

    def to_user(self, batch: "Tensor") -> "pandas.DataFrame":
        return self.table.feed(batch)

    def _batch_of(self, samples: Any, like: "Tensor | None", any_count: bool) -> "Tensor":
        import torch

        return torch.from_numpy(self.table.feed.numbers(samples, by_index=not any_count))

    def sample(self, batch: "Tensor", row: int) -> Any:
        return self.schema.as_row(batch[row].tolist())

    def valid(self, batch: "Tensor") -> "Tensor":
        """The threat checks the schema, since a corruption need not keep to it."""
        return ~batch.isinf().any(1)

    def threat(self, norm: Measure) -> Threat:
        threat = super().threat(norm)
        return replace(threat, schema=self._table.schema) if self._table and isinstance(threat, RowThreat) else threat

    def least_budget(self, norm: Measure) -> float:
        steps = self.threat(norm).frozen_below()
        least = min((steps.get(each.name, 0) for each in self.schema.features if each.can_change), default=0)
        return float(Context(prec=2, rounding=ROUND_UP).create_decimal(f"{least:.12g}"))

    def as_stored(self, example: Example, reader: "Reader | None") -> Example:
        from harness.domains.table.models.reader import TableReader
        from harness.models.served.rows import SentColumns

        if not isinstance(reader, TableReader | SentColumns):
            return example
        features = self.schema.features
        # Without those of the constraints, nothing could show that the row is valid.
        needed = {*reader.names, *(features[index].name for rule in self.schema.constraints for index in rule.columns)}
        clean, adversarial = (
            {name: cell for name, cell in row.items() if name in needed} for row in (example.clean, example.adversarial)
        )
        return replace(example, clean=clean, adversarial=adversarial)

    def completed(self, example: Example, split: Split) -> Example:
        row = self.schema.as_row(split.inputs(np.array([example.sample_id]))[0].tolist())
        return replace(example, clean=row, adversarial=row | example.adversarial)


TABLES = Tables()
