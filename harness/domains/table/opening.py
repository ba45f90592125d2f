"""Opening tables, and telling them from other data. pandas is imported on use, since comparisons need none."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.core.dataset import Dataset
from harness.core.source import DataSource
from harness.domains.model_classes import ordered_for
from harness.domains.table.settings import TableSource
from harness.protocol.opening import DataOpener, ModelAtHand

# A DataFrame of numbers with a square number of columns, from this up, holds flattened images.
FEWEST_PIXELS = 64


class TableOpener(DataOpener):
    settings = TableSource

    def recognises(self, x: Any, settings: Mapping[str, Any]) -> bool:
        if isinstance(x, str | os.PathLike):
            return Path(x).suffix.lower() == ".parquet"
        if not (hasattr(x, "columns") and hasattr(x, "dtypes")):
            return False
        columns = len(x.columns)
        is_square = columns >= FEWEST_PIXELS and math.isqrt(columns) ** 2 == columns
        return not (is_square and all(getattr(dtype, "kind", "O") in "uif" for dtype in x.dtypes))

    def open(self, source: DataSource, data_dir: str | None) -> Dataset:
        from harness.domains.table.data.datasets import open_table

        return open_table(TableSource.of(source))

    def from_python(self, x: Any, y: Any, source: DataSource) -> Dataset:
        from harness.domains.table.data.datasets import table_from_python

        return table_from_python(x, y, TableSource.of(source))

    def source_for(self, model: ModelAtHand, dataset: Dataset) -> DataSource:
        from harness.domains.table.models.networks import with_codes

        return with_codes(ordered_for(model, dataset), model, dataset)

    def write_drafts(self, dataset: Dataset) -> None:
        from harness.domains.table.data.datasets import Table, write_draft

        assert isinstance(dataset, Table)
        write_draft(dataset)
