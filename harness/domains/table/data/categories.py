"""A column of categories as their codes, with the form that gives each cell back. Problems raise ValueError."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas
from numpy.typing import NDArray

from harness.domains.table.data.cell_values import category_values, is_zero_padded, like, meaning, tidied
from harness.domains.table.data.raw_table import RawTable
from harness.domains.table.data.schema_file import Entry, Quoted
from harness.domains.table.rows.features import Feature
from harness.domains.table.rows.forms import Categories


def read_categories(
    table: RawTable, name: str, entry: Entry, mark: str, *, is_code: bool, is_doubtful: bool
) -> tuple[Feature, NDArray[np.float64]]:
    """Read a column of categories. With `is_doubtful`, nothing tells whether 007 is a code or a number."""
    cells = table.records.columns[name]
    distinct = set(cells) - {None}
    listed = entry.values or ()
    values = category_values(distinct, mark)
    are_texts = all(isinstance(cell, str) for cell in distinct)
    look_like_names = all(isinstance(value, str) for value in values.values())
    is_padded = not table.is_typed and not look_like_names and is_zero_padded(listed or distinct)
    if table.is_typed:
        values = {cell: cell for cell in distinct} if are_texts else values
    elif look_like_names or is_code or is_padded or any(isinstance(text, Quoted) for text in listed):
        values = _as_listed(distinct, listed)
    present = sorted(set(values.values()))
    allowed = list(dict.fromkeys(like(text, present) for text in listed)) if listed else present
    codes = {category: code for code, category in enumerate(dict.fromkeys([*allowed, *present]))}
    rows = [-1 if cell is None else codes[values[cell]] for cell in cells]
    if table.is_typed:
        form = _typed(table, name, list(codes), rows)
    else:
        spellings = _spellings(table.spelt[name], rows, len(codes))
        form = Categories(
            cells=tuple(codes), has_gaps=-1 in rows, spellings=spellings, is_doubtful=is_doubtful and is_padded
        )
    feature = Feature(
        name,
        "category",
        0.0,
        float(max(0, len(allowed) - 1)),
        entry.mutable,
        categories=tuple(codes),
        cost=entry.cost,
        is_listed=bool(listed),
        has_gaps=form.has_gaps,
        form=form,
    )
    return feature, np.where(np.array(rows) < 0, math.nan, rows)


def _as_listed(cells: set[Any], listed: Sequence[str]) -> dict[Any, str]:
    """Map each cell to its name as the schema spells it. A spreadsheet may have dropped its zeros."""
    spellings: dict[Any, set[str]] = {}
    for text in listed:
        spellings.setdefault(meaning(text), set()).add(str(text))
    names = {}
    for cell in cells:
        alike = spellings.get(meaning(cell), set())
        alike = {text for text in alike if tidied(text) == cell} or alike
        names[cell] = next(iter(alike)) if len(alike) == 1 else str(cell)
    return names


def _spellings(cells: Sequence[Any], rows: Sequence[int], count: int) -> tuple[frozenset[str], ...]:
    found: list[set[str]] = [set() for _ in range(count + 1)]
    for cell, code in set(zip(cells, rows, strict=True)):
        if isinstance(cell, str):
            found[code].add(cell)
    return tuple(map(frozenset, found))


def _typed(table: RawTable, name: str, categories: list[Any], rows: Sequence[int]) -> Categories:
    """Return the form of a typed column. A category that only the schema has is cast to the column's type."""
    dtype = table.dtype(name)
    present = dict(zip(rows, table.cells(name), strict=True))
    is_categorical = isinstance(dtype, pandas.CategoricalDtype)
    unused = {str(cell): cell for cell in dtype.categories} if is_categorical else {}
    cells = []
    for code, category in enumerate(categories):
        if code in present:
            cells.append(present[code])
        elif str(category) in unused:
            cells.append(unused[str(category)])
        else:
            cells.append(_cast(category, dtype.categories.dtype if is_categorical else dtype, name))
    if is_categorical and (added := [cell for cell in cells if cell not in dtype.categories]):
        # New categories go last, since a user's function may rely on the codes.
        dtype = pandas.CategoricalDtype([*dtype.categories, *added], dtype.ordered)
    return Categories(cells=tuple(cells), dtype=dtype, gap=table.gap(name), has_gaps=-1 in present)


def _cast(category: Any, dtype: Any, name: str) -> Any:
    try:
        return pandas.Series([category], dtype=dtype).iloc[0]
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"the schema lists {category!r} for {name}, whose type is {dtype}. Remove it.") from error
