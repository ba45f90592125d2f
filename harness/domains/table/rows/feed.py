"""From a batch to the raw rows that a model takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas
from numpy.typing import NDArray
from torch import Tensor

from harness.core.errors import HarnessError, suggest
from harness.core.names import tidy_cell
from harness.domains.table.rows.features import Feature
from harness.domains.table.rows.forms import Form, holds
from harness.domains.table.rows.schema import Schema


@dataclass(frozen=True)
class Feed:
    schema: Schema
    # The features that the model takes, in its order.
    columns: Sequence[int]
    # What it calls them.
    headings: Sequence[Any]
    # For a model that was fitted on an array, and would warn of names.
    as_array: bool = False
    # By a feature's index: its form, where the model knows its categories in another than the data's.
    forms: Mapping[int, Form] = field(default_factory=dict)

    @classmethod
    def of(cls, schema: Schema, names: Sequence[str] | None, count: int | None = None) -> "Feed":
        """Return the feed of a model that knows the names of its features, or else perhaps their number."""
        if names is None:
            if count not in (None, len(schema.features)):
                raise HarnessError(
                    f"The model takes {count} features, and the data has {len(schema.features)}. It must take the raw "
                    "rows, so include its encoders in it; list other columns under ignore in the schema."
                )
            return cls(schema, range(len(schema.features)), schema.names, as_array=count is not None)
        # LightGBM writes underscores for spaces, and pandas keeps the spaces around a file's headings.
        indices = {_bare(name): index for index, name in enumerate(schema.names)}
        indices |= {name: index for index, name in enumerate(schema.names)}
        if absent := [name for name in names if name not in indices and _bare(name) not in indices]:
            raise HarnessError(
                f"The model takes the column {absent[0]}, which is no feature of the data. It must take the raw rows, "
                f"so include its encoders in it. {suggest(absent[0], schema.names)}"
            )
        return cls(schema, [indices[name if name in indices else _bare(name)] for name in names], names)

    def __call__(self, batch: Tensor) -> Any:
        return self.rows(batch.detach().cpu().numpy())

    def form(self, index: int) -> Form:
        return self.forms.get(index) or self.schema.features[index].form

    @property
    def doubtful(self) -> list[Feature]:
        """The features with cells such as 007, of which nothing says whether they are codes or numbers."""
        return [self.schema.features[index] for index in self.columns if self.form(index).is_doubtful]

    def rows(self, numbers: NDArray[Any]) -> Any:
        if not self.as_array:
            return self.frame(numbers)
        if sum(map(len, self._blocks.values())) == len(self.columns):
            dtype, taken = np.result_type(*self._blocks), numbers.take(self.columns, 1)
            return taken.astype(dtype, copy=False) if holds(dtype, taken) else taken
        frame = self.frame(numbers)
        array = frame.to_numpy(copy=True)
        # pandas makes objects of numbers beside booleans or nullable types, which boosters refuse.
        if array.dtype == object and all(dtype.kind in "biuf" for dtype in frame.dtypes):
            return frame.to_numpy(np.float64, copy=True, na_value=np.nan)
        return array

    def frame(self, numbers: NDArray[Any]) -> pandas.DataFrame:
        """Columns of one NumPy type are cast together, since pandas is slow to join a thousand single ones."""
        numbers = numbers[:, self.columns]
        parts = []
        left = set(range(len(self.columns)))
        for dtype, positions in self._blocks.items():
            block = numbers[:, positions]
            if holds(dtype, block):
                parts.append(pandas.DataFrame(block.astype(dtype, copy=False), columns=positions, copy=False))
                left.difference_update(positions)
        if left:
            parts.append(
                pandas.DataFrame({at: self.form(self.columns[at]).column(numbers[:, at]) for at in sorted(left)})
            )
        frame = parts[0] if len(parts) == 1 else pandas.concat(parts, axis=1).sort_index(axis=1)
        frame.columns = self._headings.copy()
        return frame

    def numbers(self, frame: Any, *, by_index: bool) -> NDArray[np.float64]:
        """Undo `frame` for what users' code gave, or raise a ValueError.

        With `by_index`, rows that the code has only sorted go back to the places that their index names.
        """
        if not isinstance(frame, pandas.DataFrame):
            raise ValueError(f"a {type(frame).__name__}. Give a DataFrame with the data's columns.")
        if absent := [heading for heading in self.headings if heading not in frame.columns]:
            raise ValueError(f"a DataFrame without the column {absent[0]}. Keep all the data's columns.")
        if others := frame.columns[frame.columns.duplicated() | ~frame.columns.isin(self.headings)].tolist():
            raise ValueError(f"a DataFrame with an extra column {others[0]}. Give only the data's columns.")
        if by_index and set(frame.index) == set(range(len(frame))):
            frame = frame.sort_index()
        numbers = np.empty((len(frame), len(self.columns)))
        for position, (index, heading) in enumerate(zip(self.columns, self.headings, strict=True)):
            try:
                numbers[:, position] = self.form(index).numbers(frame[heading])
            except ValueError as error:
                raise ValueError(f"a DataFrame whose column {heading} holds {error}") from error
        return numbers

    @cached_property
    def _headings(self) -> pandas.Index:
        return pandas.Index(list(self.headings))

    @cached_property
    def _blocks(self) -> dict[Any, list[int]]:
        blocks: dict[Any, list[int]] = {}
        for position, form in enumerate(map(self.form, self.columns)):
            if form.is_numpy:
                blocks.setdefault(form.dtype, []).append(position)
        return blocks


def _bare(name: str) -> str:
    return tidy_cell(name.replace("_", " "))
