"""Rows of the JSON report as pandas DataFrames."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from harness.analysis.serialise import Json

if TYPE_CHECKING:
    from pandas import DataFrame


def data_frame(rows: Iterable[Json]) -> "DataFrame":
    """An interval becomes a pair of `_low` and `_high` columns, and a mapping one column for each of its keys."""
    import pandas

    return pandas.DataFrame([_flat(row) for row in rows])


def _flat(row: Json) -> Json:
    cells = {}
    for key, value in row.items():
        if key.endswith("interval"):
            stem = key.removesuffix("interval")
            cells[f"{stem}low"], cells[f"{stem}high"] = value or (None, None)
        elif isinstance(value, dict):
            cells |= {f"{key}.{inner_key}": item for inner_key, item in value.items()}
        else:
            cells[key] = value
    return cells
