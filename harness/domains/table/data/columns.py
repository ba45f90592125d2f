"""From a column's cells and its entry in the schema to a feature and its numbers. Problems raise ValueError."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.domains.table.data.cells import as_number, category_values, like
from harness.domains.table.data.reading import RawTable
from harness.domains.table.data.schema_file import Entry
from harness.domains.table.features import Feature

# Beyond this, float64 cannot tell whole numbers apart.
LARGEST_WHOLE = 2**53
# A column in which more of the cells than this are numbers is one of numbers, and the others are mistakes.
MOSTLY = 0.9
# Categories such as 1, 2 and 3+ are mostly numbers too, but there are few of them.
FEWEST_NUMBERS = 10


@dataclass(frozen=True)
class Columns:
    table: RawTable
    # The decimal mark.
    mark: str

    def inferred(self, name: str) -> dict[str, Any]:
        """Its entry in a schema."""
        values = self.table.records.columns[name]
        if name in self.table.dtypes or any(isinstance(value, bool) for value in values):
            return {"type": "category"}
        if self.table.is_typed and any(isinstance(value, str) for value in values):
            return {"type": "category"}
        numbers = {value: as_number(value, self.mark) for value in set(values)}
        known = [number for number in numbers.values() if number is not None and not math.isnan(number)]
        if None in numbers.values():
            share = np.mean([numbers[value] is not None for value in values])
            if share < MOSTLY or len(known) < FEWEST_NUMBERS:
                return {"type": "category"}
        if not known:
            return {"type": "category"}
        # This raises the error that names a cell which is no number.
        self._numbers(name)
        if all(number.is_integer() and abs(number) < LARGEST_WHOLE for number in known):
            return {"type": "integer", "min": int(min(known)), "max": int(max(known))}
        return {"type": "real", "min": min(known), "max": max(known)}

    def read(self, name: str, entry: Entry) -> tuple[Feature, NDArray[np.float64]]:
        if entry.type == "category":
            return self._categories(name, entry)
        numbers = self._numbers(name)
        known = numbers[~np.isnan(numbers)] if not np.isnan(numbers).all() else np.zeros(1)
        low = float(known.min() if entry.min is None else entry.min)
        high = float(known.max() if entry.max is None else entry.max)
        if entry.type == "integer":
            low, high = float(math.ceil(low)), float(math.floor(high))
        if low > high:
            raise ValueError(f"no value lies between the bounds of {name}, {low:g} and {high:g}. Set its min and max.")
        has_gaps = bool(np.isnan(numbers).any())
        return Feature(name, entry.type, low, high, entry.mutable, entry.direction, has_gaps=has_gaps), numbers

    def _numbers(self, name: str) -> NDArray[np.float64]:
        records = self.table.records
        values = records.columns[name]
        numbers = {value: as_number(value, self.mark) for value in dict.fromkeys(values)}
        for value, number in numbers.items():
            if number is None or math.isinf(number):
                raise ValueError(
                    f"{records.places[values.index(value)]} has '{str(value)[:40]}' in {name}, which is no finite "
                    "number. Write one or leave the cell empty, or make the column a category in the schema."
                )
        # Adding zero turns −0.0 into 0.0, which hashes differently.
        return np.array([numbers[value] for value in values], np.float64) + 0.0

    def _categories(self, name: str, entry: Entry) -> tuple[Feature, NDArray[np.float64]]:
        cells = self.table.records.columns[name]
        distinct = set(cells) - {None}
        if self.table.is_typed and all(isinstance(cell, str) for cell in distinct):
            values = {cell: cell for cell in distinct}
        else:
            values = category_values(distinct, self.mark)
        present = sorted(set(values.values()))
        allowed = list(dict.fromkeys(like(text, present) for text in entry.values)) if entry.values else present
        codes = {category: code for code, category in enumerate(dict.fromkeys([*allowed, *present]))}
        numbers = np.array([math.nan if cell is None else codes[values[cell]] for cell in cells], np.float64)
        feature = Feature(
            name,
            "category",
            0.0,
            float(max(0, len(allowed) - 1)),
            entry.mutable,
            categories=tuple(codes),
            is_listed=entry.values is not None,
            has_gaps=None in cells,
            dtype=self.table.dtypes.get(name),
        )
        return feature, numbers
