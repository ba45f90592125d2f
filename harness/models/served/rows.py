"""A table's rows for a server, which must read each column as one type whatever rows a request holds."""

import numpy as np
import pandas
from pandas.api.types import infer_dtype

from harness.models.classifier import Reader

NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")


class SentColumns(Reader):
    """The reader of a server that gets only the features of these names."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names


class TableForm:
    def __init__(self, with_and_without_gaps: pandas.DataFrame) -> None:
        """Take the two rows of `Adapter.with_and_without_gaps`."""
        self._has_gaps = with_and_without_gaps.iloc[:1].isna().any()
        self._complete = with_and_without_gaps.iloc[1:].astype(object)

    def typed(self, rows: pandas.DataFrame) -> pandas.DataFrame:
        """Cast to NumPy's types. Whole numbers are floats in a feature with gaps, as a server reads them beside one."""
        return pandas.DataFrame({name: self._column(name, rows[name]) for name in rows})

    def with_complete_row(self, rows: pandas.DataFrame) -> pandas.DataFrame:
        """JSON's null has no type, so a server takes that of a column from its filled cells."""
        return self.typed(pandas.concat([rows.astype(object), self._complete], ignore_index=True))

    def _column(self, name: object, column: pandas.Series) -> pandas.Series:
        cells = column.astype(object).where(column.notna(), np.nan)
        kind = infer_dtype([*self._complete[name], *cells.dropna()])
        if kind in ("integer", "boolean") and not (self._has_gaps[name] or column.hasnans):
            return cells.infer_objects()
        return cells.astype(np.float64) if kind in NUMBERS else cells
