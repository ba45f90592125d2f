"""The check that a model answers our rows as it answers the user's own DataFrame."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas
from numpy.typing import NDArray

from harness.core.errors import HarnessError
from harness.domains.table.rows.feed import Feed

# This many rows from all over the data are checked, and as many of those whose cells we could not give back.
ROWS_CHECKED = 200
# A function may bill each row.
ROWS_OF_A_FUNCTION = 16
# A model whose own answers vary within this many calls is random.
CALLS = 8


def require_users_answers(
    predict: Callable[[Any], Any], feed: Feed, rows: NDArray[Any], original: pandas.DataFrame, *, is_function: bool
) -> None:
    """`original` has the columns of the schema. A function is asked only if we would give it something else."""
    original = original.iloc[:, list(feed.columns)]
    changed = _changed_cells(feed, rows, original)
    has_own_index = not original.index.equals(pandas.RangeIndex(len(original)))
    if is_function and not (changed or has_own_index):
        return
    count = ROWS_OF_A_FUNCTION if is_function and not changed else ROWS_CHECKED
    suspects = np.unique(np.concatenate([np.empty(0, int), *changed.values()]))
    chosen = np.union1d(_spread(np.arange(len(rows)), count), _spread(suspects, count))
    given = original.iloc[chosen]

    def own_call() -> NDArray[Any] | None:
        return answers(predict, given.to_numpy(copy=True) if feed.as_array and not is_function else given.copy())

    own, ours = own_call(), answers(predict, feed.rows(rows[chosen]))
    # Where the user's own call fails there is nothing to agree with. A failure of ours is reported by the next call.
    if own is None or ours is None or own.shape != ours.shape or not _differ(own, ours).any():
        return
    if any((again := own_call()) is None or _differ(own, again).any() for _ in range(CALLS)):
        return
    wrong = chosen[_differ(own, ours)]
    cause = "It may read the index, which it does not get here. Make that a column."
    if names := [name for name, cells in changed.items() if np.isin(wrong, cells).any()]:
        cause = (
            f"It would get other cells in {names[0]}. Give that column one type and one kind of gap, which its entry "
            "in the schema suits."
        )
    raise HarnessError(
        f"On {len(wrong)} of {len(chosen)} rows, first on row {wrong[0]}, the model would answer otherwise than "
        f"on your DataFrame. {cause}"
    )


def _changed_cells(feed: Feed, rows: NDArray[Any], original: pandas.DataFrame) -> dict[str, NDArray[Any]]:
    """Return, by a column's name, the rows in which its cell has another type than in the original."""
    changed = {}
    for index, (_, column) in zip(feed.columns, original.items(), strict=True):
        form = feed.form(index)
        if form.dtype != column.dtype:
            cells = np.arange(len(rows))
        elif column.dtype == object:
            pairs = zip(form.column(rows[:, index]), column, strict=True)
            cells = np.flatnonzero([type(ours) is not type(own) or str(ours) != str(own) for ours, own in pairs])
        else:
            continue
        if len(cells):
            changed[feed.schema.features[index].name] = cells
    return changed


def _spread(rows: NDArray[Any], count: int) -> NDArray[Any]:
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows)), dtype=int)]


def answers(predict: Callable[[Any], Any], inputs: Any) -> NDArray[Any] | None:
    """Return the model's answers with a row for each input, or None if the model fails."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return np.asarray(predict(inputs)).reshape(len(inputs), -1)
    except HarnessError:
        raise
    except Exception:
        return None


def _differ(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.bool_]:
    if first.dtype.kind == second.dtype.kind == "f":
        return ~np.isclose(first, second, rtol=1e-4, atol=1e-6, equal_nan=True).all(1)
    return np.not_equal(first, second).any(1)
