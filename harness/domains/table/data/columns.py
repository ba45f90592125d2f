"""From a column's cells and its entry in the schema to a feature and its numbers. Problems raise ValueError."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.domains.table.data.amounts import Amounts, read_amounts, read_times
from harness.domains.table.data.categories import read_categories
from harness.domains.table.data.cell_values import LARGEST_WHOLE, as_number, is_zero_padded
from harness.domains.table.data.raw_table import RawTable
from harness.domains.table.data.schema_file import Entry
from harness.domains.table.data.slices import MOST_VALUES, column_slices
from harness.domains.table.rows.features import Feature, Kind

# A column in which more of the cells than this are numbers is one of numbers, and the others are mistakes.
MOSTLY = 0.9
# Categories such as 1, 2 and 3+ are mostly numbers too, but there are few of them.
FEWEST_NUMBERS = 10


@dataclass(frozen=True)
class Columns:
    table: RawTable
    # The decimal mark.
    mark: str
    # The columns whose digits are codes. None where nothing has said which those are.
    codes: tuple[str, ...] | None

    def inferred(self, name: str) -> dict[str, Any]:
        """Infer the column's entry in a schema."""
        kind = self.table.kind_of(name) if self.table.is_typed else self._kind_in_text(name)
        if kind == "category":
            return {"type": "category"}
        amounts = self._amounts(name, is_time=kind == "time")
        ends = [amounts.form.value(number, is_whole=amounts.are_whole) for number in amounts.ends]
        if kind != "time":
            kind = "integer" if amounts.are_whole else "real"
        return {"type": kind, "min": ends[0], "max": ends[1]}

    def read(self, name: str, entry: Entry, *, is_inferred: bool) -> tuple[Feature, NDArray[np.float64]]:
        is_code = name in (self.codes or ())
        if entry.type == "category":
            is_doubtful = is_inferred and self.codes is None
            return read_categories(self.table, name, entry, self.mark, is_code=is_code, is_doubtful=is_doubtful)
        if is_code:
            raise ValueError(f"dataset.codes has {name}, whose type in the schema is {entry.type}. Change one.")
        amounts = self._amounts(name, is_time=entry.type == "time")
        low, high = (
            end if bound is None else _bound(amounts, bound, name)
            for bound, end in zip((entry.min, entry.max), amounts.ends, strict=True)
        )
        is_countable = max(abs(low), abs(high)) < LARGEST_WHOLE
        # A batch holds a number that is counted from an origin only if it is whole.
        is_whole = entry.type == "integer" or (is_countable and (entry.type == "time" or bool(amounts.form.origin)))
        if is_whole:
            low, high = float(math.ceil(low)), float(math.floor(high))
        if low > high:
            ends = " and ".join(str(amounts.form.value(end, is_whole=is_whole)) for end in (low, high))
            raise ValueError(f"no value lies between the bounds of {name}, {ends}. Set its min and max.")
        kind: Kind = "integer" if is_whole else "real"
        form = amounts.form_within(low, high, is_whole=is_whole)
        has_gaps = bool(np.isnan(amounts.numbers).any())
        feature = Feature(
            name, kind, low, high, entry.mutable, entry.direction, cost=entry.cost, has_gaps=has_gaps, form=form
        )
        return feature, amounts.numbers

    def slices(self, name: str, texts: list[str]) -> list[str]:
        """Slice a column that is no feature, whose cells read `texts`. Many numbers are cut as a feature's are."""
        if len(set(texts)) <= MOST_VALUES:
            return texts
        try:
            entry = self.inferred(name)
            if entry["type"] == "category":
                return texts
            return column_slices(*self.read(name, Entry(**entry), is_inferred=True))
        except ValueError:
            return texts

    def _amounts(self, name: str, *, is_time: bool) -> Amounts:
        return read_times(self.table, name) if is_time else read_amounts(self.table, name, self.mark)

    def _kind_in_text(self, name: str) -> str:
        values = self.table.records.columns[name]
        if name in (self.codes or ()) or any(isinstance(value, bool) for value in values):
            return "category"
        numbers = {value: as_number(value, self.mark) for value in set(values)}
        known = [number for number in numbers.values() if number is not None and not math.isnan(number)]
        if not known or (self.codes is None and is_zero_padded(numbers)):
            return "category"
        if None in numbers.values():
            share = np.mean([numbers[value] is not None for value in values])
            if share < MOSTLY or len(known) < FEWEST_NUMBERS:
                return "category"
        return "number"


def _bound(amounts: Amounts, text: str, name: str) -> float:
    try:
        number = amounts.form.number(text)
    except ValueError as error:
        example = amounts.form.value(amounts.ends[0], is_whole=True)
        raise ValueError(f"the bound {text[:40]} does not suit {name}. Write it like {example}.") from error
    return number + 0.0
