"""How the numbers of a batch become the cells of a column, in the type that the user's data has."""

import math
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas
from numpy.typing import NDArray

FLOAT = np.dtype(np.float64)


@dataclass(frozen=True, eq=False, kw_only=True)
class Form:
    """The form of a column of integers or floats. A subclass has cells of another kind."""

    dtype: Any = FLOAT
    # A column of objects may have None, NaN or pandas.NA, which scikit-learn tells apart.
    gap: Any = np.nan
    # Whole numbers that are too large for float64 are counted from here.
    origin: int = 0
    # By its number: each cell of the data that float64 cannot hold.
    originals: Mapping[float, Any] = field(default_factory=dict)
    # Whether the cells are such as 007, and nothing has said if those are codes or numbers.
    is_doubtful: bool = False

    @property
    def is_numpy(self) -> bool:
        """Whether its cells are the batch's numbers, cast to a type of NumPy."""
        is_cast = type(self) is Form and not self.origin and not self.originals
        return is_cast and isinstance(self.dtype, np.dtype) and self.dtype.kind in "iuf"

    @property
    def identity(self) -> list[Any]:
        """What the batch's numbers do not say of the data."""
        return [self.origin, list(map(str, self.originals.values()))] if self.origin or self.originals else []

    def column(self, numbers: NDArray[Any]) -> Any:
        dtype = self.dtype if holds(self.dtype, numbers, self.origin) else FLOAT
        if self.is_numpy:
            return numbers.astype(dtype)
        distinct, rows = np.unique(numbers, return_inverse=True)
        cells = [self.gap if math.isnan(number) else self.cell(number) for number in distinct.tolist()]
        return taken(pandas.Series(cells, dtype=dtype), rows)

    def numbers(self, cells: pandas.Series) -> NDArray[np.float64]:
        """Undo `column`. A ValueError names the first cell that the column cannot have, and the fix."""
        if self.is_numpy and cells.dtype.kind in "iuf":
            return cells.to_numpy(np.float64, na_value=np.nan)
        pairs = zip(cells.tolist(), cells.isna().tolist(), strict=True)
        return np.array([math.nan if is_gap else self._number_of(cell) for cell, is_gap in pairs], np.float64)

    def cell(self, number: float) -> Any:
        if number in self.originals:
            return self.originals[number]
        return self._cell(self.origin + int(number) if number.is_integer() else self.origin + number)

    def value(self, number: float, *, is_whole: bool) -> Any:
        """The cell as an example holds it, in a type of JSON."""
        if isinstance(original := self.originals.get(number), int):
            return original
        return self.origin + int(number) if (is_whole or self.origin) and number.is_integer() else self.origin + number

    def number(self, value: Any) -> float:
        """Return the number for what `value` gives, or for a bound in a schema."""
        if isinstance(value, str):
            value = int(value) if value.lstrip("+-").isdecimal() else float(value)
        if isinstance(value, int) and value in self._numbers:
            return self._numbers[value]
        return float(value - self.origin)

    @cached_property
    def _numbers(self) -> dict[Any, float]:
        return {cell: number for number, cell in self.originals.items()}

    def _cell(self, amount: float) -> Any:
        return amount

    def _number_of(self, cell: Any) -> float:
        cell = cell.item() if isinstance(cell, np.generic) else cell
        if not isinstance(cell, int | float | Decimal):
            raise ValueError(f"{reprlib.repr(cell)}, which is no number. Keep the column's type.")
        return self._numbers[cell] if cell in self._numbers else float(cell - self.origin)


@dataclass(frozen=True, eq=False, kw_only=True)
class Decimals(Form):
    def _cell(self, amount: float) -> Decimal:
        # Only pyarrow's type fixes the places.
        places = getattr(getattr(self.dtype, "pyarrow_dtype", None), "scale", None)
        return Decimal(repr(amount) if places is None else f"{Decimal(repr(amount)):.{places}f}")


@dataclass(frozen=True, eq=False, kw_only=True)
class Categories(Form):
    """The form of a column of categories. Its `dtype` defaults to the one that pandas would read the cells in."""

    dtype: Any = None
    # By their codes.
    cells: tuple[Any, ...]
    has_gaps: bool = False
    # How a text file spells each of them, and then a gap. Empty for data that came with types.
    spellings: tuple[frozenset[str], ...] = ()

    def column(self, numbers: NDArray[Any]) -> Any:
        gaps = np.isnan(numbers)
        cells = self._with_gap if self.has_gaps or gaps.any() else self._without_gap
        return taken(cells, np.where(gaps, -1, numbers).astype(np.int64))

    @cached_property
    def as_numbers(self) -> NDArray[np.float64] | None:
        """The cells as numbers by their codes, and then NaN for a gap. None where they are names."""
        if not self.spellings and any(isinstance(cell, str) for cell in self.cells):
            return None
        try:
            return np.array([*self.cells, np.nan], np.float64)
        except (TypeError, ValueError):
            return None

    def _number_of(self, cell: Any) -> float:
        code = self._codes.get(_hashable(cell))
        if code is None:
            raise ValueError(f"{reprlib.repr(cell)}, which is none of its categories. List it in the schema's values.")
        return code

    @cached_property
    def _codes(self) -> dict[Any, int]:
        # Beside a gap, pandas may hold the cells in another type.
        forms = (self._with_gap.tolist()[:-1], self._without_gap.tolist())
        return {_hashable(cell): code for cells in forms for code, cell in enumerate(cells)}

    @cached_property
    def _without_gap(self) -> pandas.Series:
        return pandas.Series(list(self.cells), dtype=self.dtype)

    @cached_property
    def _with_gap(self) -> pandas.Series:
        lacks_gaps = isinstance(self.dtype, np.dtype) and self.dtype.kind in "biu"
        return pandas.Series([*self.cells, self.gap], dtype=None if lacks_gaps else self.dtype)


def holds(dtype: Any, numbers: NDArray[Any], origin: int = 0) -> bool:
    """Whether the type has these numbers. An integer of NumPy has no gaps either."""
    kind = getattr(dtype, "kind", "O")
    if kind not in "biu":
        return True
    gaps = np.isnan(numbers)
    if gaps.any():
        return not isinstance(dtype, np.dtype) and holds(dtype, numbers[~gaps], origin)
    if not numbers.size:
        return True
    limits = None if kind == "b" else np.iinfo(getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)))
    low, high = (float(limits.min - origin), float(limits.max - origin)) if limits else (0, 1)
    return bool((numbers % 1 == 0).all() and low <= numbers.min() and numbers.max() <= high)


def taken(cells: pandas.Series, rows: NDArray[Any]) -> Any:
    """A DataFrame would infer another type for a bare array of objects."""
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind != "O":
        return cells.to_numpy()[rows]
    return pandas.Series(cells.array.take(rows), dtype=cells.dtype, copy=False)


def _hashable(cell: Any) -> Any:
    """Return a key for a category, which may be a list or an array."""
    return cell if pandas.api.types.is_hashable(cell) else str(cell.tolist() if isinstance(cell, np.ndarray) else cell)
