"""From a batch to the raw rows that a model takes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas
from numpy.typing import NDArray
from torch import Tensor

from harness.core.errors import HarnessError, suggest
from harness.domains.table.features import Feature
from harness.domains.table.schema import Schema


@dataclass(frozen=True)
class Feed:
    schema: Schema
    # The features that the model takes, in its order.
    columns: Sequence[int]
    # For a model that was fitted on an array, and would warn of names.
    as_array: bool = False
    # The features that it takes as pandas categoricals.
    categoricals: Collection[int] = ()

    @classmethod
    def of(cls, schema: Schema, names: Sequence[str] | None, count: int | None = None) -> "Feed":
        """For a model that knows the names of its features, or else perhaps their number."""
        if names is None:
            if count not in (None, len(schema.features)):
                raise HarnessError(
                    f"The model takes {count} features, and the data has {len(schema.features)}. It must take the raw "
                    "rows, so include its encoders in it; list other columns under ignore in the schema."
                )
            return cls(schema, range(len(schema.features)), as_array=count is not None)
        # LightGBM writes underscores for spaces.
        indices = {name.replace(" ", "_"): index for index, name in enumerate(schema.names)}
        indices |= {name: index for index, name in enumerate(schema.names)}
        if absent := [name for name in names if name not in indices]:
            raise HarnessError(
                f"The model takes the column {absent[0]}, which is no feature of the data. It must take the raw rows, "
                f"so include its encoders in it. {suggest(absent[0], schema.names)}"
            )
        return cls(schema, [indices[name] for name in names])

    def __call__(self, batch: Tensor) -> Any:
        return self.rows(batch.detach().cpu().numpy())

    def rows(self, numbers: NDArray[Any]) -> Any:
        features = self.schema.features
        if self.as_array and not any(features[index].is_category for index in self.columns):
            return numbers[:, self.columns]
        columns = {
            features[index].name: _column(features[index], numbers[:, index], index in self.categoricals)
            for index in self.columns
        }
        frame = pandas.DataFrame(columns)
        return frame.to_numpy() if self.as_array else frame


def _column(feature: Feature, numbers: NDArray[Any], as_categorical: bool) -> Any:
    """In the type that pandas would read it in."""
    gaps = np.isnan(numbers)
    if not feature.is_category:
        is_whole = feature.is_whole and not feature.has_gaps and bool((numbers % 1 == 0).all())
        return numbers.astype(np.int64) if is_whole else numbers
    codes = np.where(gaps, -1, numbers).astype(np.int64)
    if as_categorical or feature.dtype is not None:
        column = pandas.Categorical.from_codes(codes, list(feature.categories))
        # A user's function may rely on the codes of the DataFrame that it came with.
        return column if feature.dtype is None else column.set_categories(feature.dtype.categories)
    values = [*feature.categories, np.nan] if feature.has_gaps or gaps.any() else list(feature.categories)
    return pandas.Series(values).take(codes).reset_index(drop=True)
