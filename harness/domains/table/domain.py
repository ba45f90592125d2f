"""The domain of tables. torch and pandas are imported on use, since comparisons need neither."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from harness.core.budgets import Measure
from harness.core.dataset import Dataset, Split
from harness.core.errors import HarnessError
from harness.core.examples import Example
from harness.core.hashing import digest
from harness.core.illustrations import Illustration
from harness.core.roles import Role
from harness.core.source import DataSource
from harness.domains.examples_jsonl import examples_jsonl
from harness.domains.model_classes import ordered_for
from harness.domains.table.example_diff import changed_features, marked
from harness.domains.table.settings import TableSource
from harness.domains.table.threats import RowThreat
from harness.protocol.domain import Corruptions, Domain, ModelAtHand
from harness.protocol.suggested_attacks import Purpose, SuggestedAttack
from harness.protocol.threat import Severity, Threat

if TYPE_CHECKING:
    import pandas
    import torch
    from torch import Tensor

    from harness.domains.table.data.datasets import Table
    from harness.domains.table.schema import Schema
    from harness.models.classifier import Reader
    from harness.models.inputs import Adapter

# A DataFrame of numbers with a square number of columns, from this up, holds flattened images.
FEWEST_PIXELS = 64
SUGGESTED_ATTACKS = {
    Purpose.STRONGEST: SuggestedAttack("strongest", ("l0", "linf", "l2")),
    Purpose.PROOF: SuggestedAttack("exact"),
    Purpose.CORRUPTION: SuggestedAttack("corruption", role=Role.CORRUPTION, example="corruption.numeric_noise@3"),
    Purpose.SHIFT: SuggestedAttack("clean", role=Role.CLEAN),
    Purpose.OUT_OF_DISTRIBUTION: SuggestedAttack("ood", role=Role.OUT_OF_DISTRIBUTION),
}
MEASURES = {"features_changed": ""}
DAMAGE = Corruptions(
    kinds=("missing_fields", "wrong_categories", "numeric_noise"),
    generated="generated",
    generated_note="The damage to the rows was generated here. It keeps to types and bounds, but not to constraints.",
)


class Tables(Domain):
    """What it does with batches depends on the schema, so for that it is bound to a table."""

    name = "table"
    sample_name = "row"
    value_name = "feature"
    units = "features scaled to their range, where another category counts as 1"
    settings = TableSource
    audit = "table_audit"
    out_of_scope = "Attacks that empty or fill a cell"
    black_box_attacks = {"scores": ("search", "exact"), "labels": ("search", "exact")}  # noqa: RUF012 (never changed)
    suggested_attacks = SUGGESTED_ATTACKS
    corruptions = DAMAGE
    examples_suffix = ".jsonl"
    examples_kept = 2000
    most_tested = 10_000
    measures = MEASURES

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
    def key(self) -> str:
        return self.table.test.hash

    @property
    def adapter(self) -> "Adapter":
        from harness.domains.table.adapter import TableAdapter

        return TableAdapter(self.table)

    def open(self, source: DataSource, data_dir: str | None) -> Dataset:
        from harness.domains.table.data.datasets import open_table

        return open_table(TableSource.of(source))

    def write_drafts(self) -> None:
        from harness.domains.table.data.datasets import write_draft

        write_draft(self.table)

    def corrupted_split(self, split: Split, kind: str, severity: int, published: str | None) -> Split:
        from harness.domains.table.noise import EDITION, DamagedRows

        if published:
            raise HarnessError("Tables have no published corruptions. Leave published out.")
        rows = DamagedRows(split, self.schema, kind, severity)
        return replace(split, samples=rows, content_hash=digest(split.hash, kind, severity, EDITION))

    def recognises(self, x: Any, settings: Mapping[str, Any]) -> bool:
        if isinstance(x, str | os.PathLike):
            return Path(x).suffix.lower() == ".parquet"
        if not (hasattr(x, "columns") and hasattr(x, "dtypes")):
            return False
        columns = len(x.columns)
        is_square = columns >= FEWEST_PIXELS and math.isqrt(columns) ** 2 == columns
        return not (is_square and all(getattr(dtype, "kind", "O") in "uif" for dtype in x.dtypes))

    def from_python(self, x: Any, y: Any, source: DataSource) -> Dataset:
        from harness.domains.table.data.datasets import table_from_python

        return table_from_python(x, y, TableSource.of(source))

    def source_for(self, model: ModelAtHand, dataset: Dataset) -> DataSource:
        from harness.domains.table.fitting import with_codes

        return with_codes(ordered_for(model, dataset), model, dataset)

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
        if norm == "severity":
            return Severity(norm)
        return RowThreat(norm, self._table.schema if self._table else None)

    def as_stored(self, example: Example, reader: "Reader | None") -> Example:
        from harness.domains.table.reader import TableReader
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

    def measured(self, examples: Sequence[Example], source: DataSource) -> tuple[list[Example], list[str]]:
        sizes = [len(changed_features(example)) for example in examples]
        return [
            replace(example, measures={"features_changed": size}) for example, size in zip(examples, sizes, strict=True)
        ], []

    def changed_features(self, example: Example) -> list[str]:
        return changed_features(example)

    def picture(self, examples: Sequence[Example], norm: str, class_names: Sequence[str]) -> Illustration:
        return [marked(example, class_names) for example in examples]

    def examples_file(self, dataset: Dataset, examples: Sequence[Example], texts: Mapping[str, Sequence[str]]) -> bytes:
        return examples_jsonl(examples, texts)


TABLES = Tables()
