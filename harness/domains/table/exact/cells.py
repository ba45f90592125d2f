"""Each feature's range in cells. Within one, no split changes its side, and a linear model's inputs are straight."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.domains.table.exact.monotone import floats_at, ranks_of
from harness.domains.table.exact.trees import Forest, Split, nodes_of
from harness.domains.table.rows.features import Feature

# By the index of a feature.
Arrays = dict[int, NDArray[Any]]
# Given values for some features, the classifier's inputs.
InputsAt = Callable[[Arrays], NDArray[Any]]


@dataclass(frozen=True)
class Cells:
    # The first value of each, ascending.
    starts: NDArray[Any]
    # By the position of each input that the feature moves. At a value, that input is its cell's level, plus the slope
    # times the distance from the first start. Under trees the slopes are zero.
    levels: Mapping[int, NDArray[Any]]
    slopes: Mapping[int, float]

    def input_at(self, column: int, values: NDArray[Any]) -> NDArray[Any]:
        cells = np.searchsorted(self.starts, values, side="right") - 1
        return self.levels[column][cells] + self.slopes[column] * (values - self.starts[0])


def just_below(feature: Feature, values: Any) -> Any:
    below = np.nextafter(values, -np.inf)
    return np.floor(below) if feature.is_whole else below


def ends_of(feature: Feature, starts: NDArray[Any]) -> NDArray[Any]:
    """Return the last value of each cell."""
    return np.append(just_below(feature, starts[1:]), feature.high)


def pieces_of(feature: Feature, special: Sequence[float]) -> NDArray[Any]:
    """Return the starts of cells such that each category and each special value has one to itself."""
    if feature.is_category:
        return np.arange(feature.high + 1.0)
    values = np.array([value for value in special if not (feature.is_whole and value % 1)], float)
    starts = np.unique([feature.low, *values, *-just_below(feature, -values)])
    return starts[(starts >= feature.low) & (starts <= feature.high)]


def cells_of(
    features: Sequence[Feature], pieces: Arrays, owners: Mapping[int, int], forest: Forest | None, inputs_at: InputsAt
) -> dict[int, Cells]:
    """Return the cells of each feature of `pieces`.

    Within a piece, each input that the feature owns only rises or only falls.
    """
    starts = pieces | (_cut(features, pieces, owners, forest, inputs_at) if forest else {})
    ends = {index: ends_of(features[index], starts[index]) for index in starts}
    at_starts, at_ends = inputs_at(starts), None if forest else inputs_at(ends)
    levels: dict[int, Arrays] = {index: {} for index in starts}
    slopes: dict[int, dict[int, float]] = {index: {} for index in starts}
    for column, index in owners.items():
        widths = ends[index] - starts[index]
        widest = widths.argmax()
        slope = 0.0
        if at_ends is not None and widths[widest]:
            slope = float((at_ends[widest, column] - at_starts[widest, column]) / widths[widest])
        slopes[index][column] = slope
        levels[index][column] = at_starts[: len(widths), column] - slope * (starts[index] - starts[index][0])
    return {index: Cells(starts[index], levels[index], slopes[index]) for index in starts}


def _thresholds(forest: Forest) -> Iterator[tuple[int, float]]:
    for node in (node for tree in forest.trees for node in nodes_of(tree) if isinstance(node, Split)):
        if node.codes is None:
            yield node.column, node.threshold
        # A code stands for every number whose whole part it is.
        for code in node.codes or ():
            yield node.column, float(np.nextafter(code, -np.inf)) if code else -1.0
            yield node.column, float(np.nextafter(code + 1, -np.inf))
        if node.zero_is_gap:
            yield node.column, 0.0
            yield node.column, float(np.nextafter(0, -1))


def _cut(
    features: Sequence[Feature], pieces: Arrays, owners: Mapping[int, int], forest: Forest, inputs_at: InputsAt
) -> Arrays:
    """Cut the pieces at the first value after each turn of a test `input <= threshold`, which bisection finds."""
    spans = {
        index: [(low, high) for low, high in zip(starts, ends_of(features[index], starts), strict=True) if low < high]
        for index, starts in pieces.items()
    }
    tests: dict[int, list[tuple[float, ...]]] = {}
    for column, threshold in sorted(set(_thresholds(forest))):
        for span in spans[owners[column]] if column in owners else ():
            tests.setdefault(owners[column], []).append((column, threshold, *span))
    if not tests:
        return {}
    columns, thresholds, lows, highs = (
        {index: np.array([test[part] for test in tests[index]]) for index in tests} for part in range(4)
    )

    def sides(ranks: Arrays) -> Arrays:
        inputs = inputs_at({index: _values(features[index], ranks[index]) for index in tests})
        return {index: inputs[np.arange(len(ranks[index])), columns[index]] <= thresholds[index] for index in tests}

    low, high = ({index: ranks_of(ends[index]) for index in tests} for ends in (lows, highs))
    at_low, at_high = sides(low), sides(high)
    while any((low[index] + 1 < high[index]).any() for index in tests):
        # The sum of two ranks could overflow.
        middle = {index: (low[index] >> 1) + (high[index] >> 1) + (low[index] & high[index] & 1) for index in tests}
        for index, side in sides(middle).items():
            low[index] = np.where(side == at_low[index], middle[index], low[index])
            high[index] = np.where(side == at_low[index], high[index], middle[index])
    cuts = {index: _values(features[index], high[index][at_low[index] != at_high[index]]) for index in tests}
    return {index: np.union1d(pieces[index], cuts[index]) for index in tests}


def _values(feature: Feature, ranks: NDArray[Any]) -> NDArray[Any]:
    values = floats_at(ranks)
    return np.floor(values) if feature.is_whole else values
