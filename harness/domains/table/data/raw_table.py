"""The columns of a text file, a workbook, a Parquet file or a DataFrame. Problems raise ValueError."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas

from harness.core.names import plain_word
from harness.domains.table.data.cell_values import as_number, tidied
from harness.domains.table.rows.times import TIME_TYPES
from harness.domains.table.settings import TableSource
from harness.domains.tabular.limits import Limits
from harness.domains.tabular.parquet import is_parquet, read_parquet
from harness.domains.tabular.records import Records, read_records

MAX_COLUMNS = 2000
LIMITS = Limits(rows=1_000_000, columns=MAX_COLUMNS, cells=20_000_000)


@dataclass(frozen=True)
class RawTable:
    # These cells are numbers, texts and None.
    records: Records
    # Each column as it came, if the data has types. A text is then never read as a number.
    typed: dict[str, pandas.Series] = field(default_factory=dict)
    # A text file's cells, with all their spaces.
    spelt: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def is_typed(self) -> bool:
        return bool(self.typed)

    def original(self, names: Sequence[str]) -> pandas.DataFrame | None:
        return pandas.concat([self.typed[name] for name in names], axis=1) if self.is_typed else None

    def dtype(self, name: str) -> Any:
        return self.typed[name].dtype

    def cells(self, name: str) -> list[Any]:
        """Return a typed column's cells as they came, but with None for a gap."""
        return _cells(self.typed[name])

    def gap(self, name: str) -> Any:
        column = self.typed[name]
        return next(iter(column[column.isna()]), np.nan) if column.dtype == object else None

    def kind_of(self, name: str) -> str:
        """Return the kind of a typed column: number, time or category."""
        if isinstance(self.dtype(name), pandas.CategoricalDtype):
            return "category"
        if self.dtype(name).kind in "iuf" and self.typed[name].notna().any():
            return "number"
        classes = set(map(type, self.cells(name))) - {type(None)}
        if classes and all(issubclass(found, TIME_TYPES) for found in classes):
            return "time"
        are_numbers = bool not in classes and all(issubclass(found, Real | Decimal) for found in classes)
        return "number" if classes and are_numbers else "category"


def read_table(path: Path, source: TableSource, headings: Sequence[str]) -> RawTable:
    """Read a table's file. `headings` are the expected columns, which tell the header from a title."""
    if is_parquet(path):
        return from_frame(read_parquet(path, LIMITS))
    expected = set(map(plain_word, headings))

    def fit(cells: list[str]) -> int:
        return len(expected & set(map(plain_word, cells))) if expected else 0

    records = read_records(path, fit, source.encoding, source.quoting, LIMITS)
    if not isinstance(records, Records):
        raise ValueError("it holds several tables. Save one as CSV or Parquet.")
    _require_within_limits(len(records.places), len(records.columns))
    columns = {name: list(map(tidied, values)) for name, values in records.columns.items()}
    last = list(columns)[-1]
    are_positions = list(columns) == list(map(str, range(len(columns))))
    if last in columns[last] and not are_positions and any(as_number(name, ".") for name in columns):
        raise ValueError(f"its first line looks like a row, since {last} is also a value below. Add a header.")
    return RawTable(Records(columns, records.places), spelt=_hashable(records.columns))


def as_frame(data: Any) -> pandas.DataFrame:
    if isinstance(data, pandas.DataFrame):
        return data
    return (
        pandas.DataFrame(data.to_pandas()) if hasattr(data, "to_pandas") else pandas.DataFrame(data).rename(columns=str)
    )


def from_frame(frame: pandas.DataFrame) -> RawTable:
    _require_within_limits(*frame.shape)
    # The columns are copied, since the user may change theirs while a result is still in use.
    typed = {str(heading): column.copy() for heading, column in frame.items()}
    if len(typed) < frame.shape[1]:
        raise ValueError("two of its columns have one name. Rename one.")
    columns = {name: list(map(_builtin, _cells(column))) for name, column in typed.items()}
    return RawTable(Records(columns, [f"row {row}" for row in range(len(frame))]), typed)


def _hashable(columns: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Keep only the cells that are texts, since a cell of a JSON file may be a list."""
    return {name: [cell if isinstance(cell, str) else None for cell in cells] for name, cells in columns.items()}


def _cells(column: pandas.Series) -> list[Any]:
    cells = column.tolist()
    for row in np.flatnonzero(column.isna()):
        cells[row] = None
    if column.dtype != object and not isinstance(column.dtype, pandas.SparseDtype):
        return cells
    return [cell.item() if isinstance(cell, np.integer | np.floating | np.bool_ | np.str_) else cell for cell in cells]


def _builtin(cell: Any) -> Any:
    """Return a DataFrame's cell in a built-in type. A text keeps its spaces, as its model was trained on them."""
    if isinstance(cell, str):
        return cell
    # A long array prints only its ends.
    return tidied(cell.tolist() if isinstance(cell, np.ndarray) else cell)


def _require_within_limits(rows: int, columns: int) -> None:
    if not (rows and columns):
        raise ValueError("it has no rows. Give a header and then a row for each sample.")
    LIMITS.require(rows, columns)
