"""A column of numbers or times as float64, with the form that gives each cell back. Problems raise ValueError."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas
from numpy.typing import NDArray

from harness.domains.table.data.cell_values import GAP_WORDS, LARGEST_WHOLE, as_number
from harness.domains.table.data.raw_table import RawTable
from harness.domains.table.rows.forms import FLOAT, Decimals, Form, holds
from harness.domains.table.rows.times import UNITS, Times, coarsest_unit, nanoseconds

INTEGER = np.dtype(np.int64)


@dataclass(frozen=True)
class Amounts:
    numbers: NDArray[np.float64]
    form: Form

    @property
    def ends(self) -> tuple[float, float]:
        known = self.numbers[~np.isnan(self.numbers)]
        return (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)

    @property
    def are_whole(self) -> bool:
        return not (self.numbers % 1 > 0).any() and max(map(abs, self.ends)) < LARGEST_WHOLE

    def form_within(self, low: float, high: float, *, is_whole: bool) -> Form:
        """Return the column's form, in a wider type where the schema allows values that its own type lacks."""
        form = self.form
        is_fractional = not is_whole and max(map(abs, self.ends)) < LARGEST_WHOLE
        if isinstance(form.dtype, pandas.CategoricalDtype):
            is_few = is_whole and high - low < len(form.dtype.categories)
            if is_few and all(form.cell(float(n)) in form.dtype.categories for n in range(int(low), int(high) + 1)):
                return form
            form = replace(form, dtype=form.dtype.categories.dtype)
        if getattr(form.dtype, "kind", "O") not in "biu":
            return form
        reached = np.append(self.numbers, [low, high])
        wider = (dtype for dtype in (form.dtype, INTEGER) if not is_fractional and holds(dtype, reached, form.origin))
        dtype = next(wider, FLOAT)
        return form if dtype is form.dtype else replace(form, dtype=dtype, gap=np.nan)


def read_amounts(table: RawTable, name: str, mark: str) -> Amounts:
    if table.is_typed and table.dtype(name).kind in "iuf":
        numbers = table.typed[name].to_numpy(np.float64, na_value=np.nan) + 0.0
        if not (np.abs(numbers) >= LARGEST_WHOLE).any():
            return Amounts(numbers, Form(dtype=table.dtype(name), gap=None))
    records = table.records
    values = records.columns[name]
    amounts = {value: as_number(value, mark) for value in dict.fromkeys(values)}
    for value, amount in amounts.items():
        if amount is None or math.isinf(amount):
            other = "time" if table.is_typed and table.kind_of(name) == "time" else "category"
            raise ValueError(
                f"{records.places[values.index(value)]} has '{str(value)[:40]}' in {name}, which is no finite "
                f"number. Write one or leave the cell empty, or make the column a {other} in the schema."
            )
    cells = table.cells(name) if table.is_typed else []
    if any(isinstance(cell, Decimal) for cell in cells):
        return _exact(cells, cells, Decimals(dtype=table.dtype(name), gap=table.gap(name)))
    if table.is_typed and not any(isinstance(value, str) for value in amounts):
        form = Form(dtype=table.dtype(name), gap=table.gap(name))
    else:
        form = Form(dtype=_type_in_text(amounts, mark))
    if any(isinstance(amount, int) for amount in amounts.values()) and form.dtype != FLOAT:
        whole = {value: None if value is None else _as_int(amount) for value, amount in amounts.items()}
        cells = [whole[value] for value in values]
        return _exact(cells, cells, form)
    # Adding zero turns −0.0 into 0.0, which hashes differently.
    return Amounts(np.array([amounts[value] for value in values], np.float64) + 0.0, form)


def read_times(table: RawTable, name: str) -> Amounts:
    if table.is_typed and table.kind_of(name) == "time":
        cells, dtype, gap = table.cells(name), table.dtype(name), table.gap(name)
    else:
        times = _parsed(table, name)
        cells, dtype, gap = [None if cell is pandas.NaT else cell for cell in times], times.dtype, pandas.NaT
    sample = next((cell for cell in cells if cell is not None), pandas.Timestamp(0))
    counts = [None if cell is None else nanoseconds(cell) for cell in cells]
    unit = coarsest_unit([count for count in counts if count], sample)
    ticks = [None if count is None else count // UNITS[unit] for count in counts]
    return _exact(ticks, cells, Times(dtype=dtype, gap=gap, sample=sample, unit=unit))


def _parsed(table: RawTable, name: str) -> pandas.Series:
    texts = [None if str(value).lower() in GAP_WORDS else str(value) for value in table.records.columns[name]]
    try:
        times = pandas.to_datetime(pandas.Series(texts), format="ISO8601", errors="coerce")
    except ValueError as error:
        raise ValueError(f"{name} has times of several zones. Write them all in one.") from error
    for text, is_gap, place in zip(texts, times.isna(), table.records.places, strict=True):
        if text and is_gap:
            raise ValueError(f"{place} has '{text[:40]}' in {name}. Write a time like 2024-12-31 or 2024-12-31 23:59.")
    return times


def _as_int(amount: Any) -> Any:
    return int(amount) if float(amount).is_integer() else amount


def _type_in_text(amounts: dict[Any, Any], mark: str) -> Any:
    """Return the type in which pandas reads such a column."""
    if any(amount % 1 != 0 or mark in str(text) or "e" in str(text).lower() for text, amount in amounts.items()):
        return FLOAT
    low, high = min(amounts.values()), max(amounts.values())
    fitting = (dtype for dtype in (np.int64, np.uint64) if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max)
    return np.dtype(next(fitting, FLOAT))


def _exact(amounts: Sequence[Any], cells: Sequence[Any], form: Form) -> Amounts:
    """Give each of these ints or Decimals a float of its own, in their order. None is a gap."""
    by_amount = {amount: cell for amount, cell in zip(amounts, cells, strict=True) if amount is not None}
    distinct = sorted(by_amount)
    is_large = bool(distinct) and max(abs(distinct[0]), abs(distinct[-1])) >= LARGEST_WHOLE
    if is_large and distinct[-1] - distinct[0] < LARGEST_WHOLE and all(amount == int(amount) for amount in distinct):
        form = replace(form, origin=int(distinct[0]))
    numbers = {None: math.nan}
    originals = {}
    number = -math.inf
    for amount in distinct:
        exact = int(amount) - form.origin if form.origin else amount
        number = max(float(exact) + 0.0, math.nextafter(number, math.inf))
        numbers[amount] = number
        is_rounded = str(form.cell(number)) != str(amount) if isinstance(amount, Decimal) else number != exact
        if is_rounded:
            originals[number] = by_amount[amount]
    return Amounts(np.array([numbers[amount] for amount in amounts], np.float64), replace(form, originals=originals))
