"""The columns of a CSV file, a Parquet file or a DataFrame. Problems raise ValueError."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas

from harness.core.errors import first_line, imported
from harness.core.source import DataSource
from harness.domains.records import Records, find_column, read_records
from harness.domains.table.data.cells import as_number, tidied

MAX_ROWS = 1_000_000
MAX_COLUMNS = 2000
MAX_CELLS = 20_000_000
PARQUET = b"PAR1"


@dataclass(frozen=True)
class RawTable:
    records: Records
    # Whether its cells came with types, so that a text is no number.
    is_typed: bool = False
    # Of the columns that came as pandas categoricals.
    dtypes: dict[str, Any] = field(default_factory=dict)


def read_table(path: Path, source: DataSource, headings: Sequence[str]) -> RawTable:
    """`headings` are the columns that are expected, which tell the header from a title."""
    with path.open("rb") as file:
        head = file.read(len(PARQUET))
    if head == PARQUET:
        return from_frame(_read_parquet(path))

    def fit(cells: list[str]) -> int:
        if headings:
            return sum(find_column(cells, heading) is not None for heading in headings[:20])
        # Without any to go by, the header is the first of the widest lines that have no number.
        return 0 if any(as_number(cell, ".") is not None for cell in cells if cell) else sum(map(bool, cells))

    records = read_records(path, source, fit)
    if not isinstance(records, Records):
        raise ValueError("it holds several tables. Save one as CSV or Parquet.")
    _require_within_limits(len(records.places), len(records.columns))
    return RawTable(_tidied(records))


def from_frame(frame: Any) -> RawTable:
    if not isinstance(frame, pandas.DataFrame):
        frame = pandas.DataFrame(frame.to_pandas() if hasattr(frame, "to_pandas") else frame)
    _require_within_limits(*frame.shape)
    names = list(map(str, frame.columns))
    if len(set(names)) < len(names):
        raise ValueError("two of its columns have one name. Rename one.")
    columns = {}
    dtypes = {}
    for name, (_, series) in zip(names, frame.items(), strict=True):
        columns[name] = [_builtin(value) for value in series.astype(object).where(series.notna(), None)]
        if isinstance(series.dtype, pandas.CategoricalDtype):
            dtypes[name] = series.dtype
    return RawTable(Records(columns, [f"row {row}" for row in range(len(frame))]), is_typed=True, dtypes=dtypes)


def _read_parquet(path: Path) -> Any:
    arrow = imported("pyarrow", "tables")
    try:
        metadata = imported("pyarrow.parquet", "tables").read_metadata(path)
        _require_within_limits(metadata.num_rows, metadata.num_columns)
        return pandas.read_parquet(path)
    except arrow.ArrowException as error:
        raise ValueError(f"it is damaged ({first_line(error)}). Save it again.") from error


def _tidied(records: Records) -> Records:
    return Records({name: list(map(tidied, values)) for name, values in records.columns.items()}, records.places)


def _builtin(value: Any) -> Any:
    """A text in a DataFrame is what its model was trained on, so it keeps its spaces."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str) else tidied(value)


def _require_within_limits(rows: int, columns: int) -> None:
    if not rows:
        raise ValueError("it has no rows. Give a header and then a row for each sample.")
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise ValueError(
            f"it has {rows:,} rows of {columns:,} columns, and the limits are {MAX_ROWS:,} rows, {MAX_COLUMNS:,} "
            f"columns and {MAX_CELLS:,} cells. Give a part of it."
        )
