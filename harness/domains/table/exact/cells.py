"""Each feature's range in cells, within which no split of any tree changes its side."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.domains.table.exact.trees import Forest, Split
from harness.domains.table.features import Feature

# Given values for some features, the classifier's inputs.
InputsAt = Callable[[dict[int, NDArray[Any]]], NDArray[Any]]


@dataclass(frozen=True)
class Cells:
    # The first value of each, ascending. For a number under a linear model, they are the two ends of its range.
    starts: NDArray[Any]
    # By the position of each input that the feature moves: its value at each start.
    inputs: Mapping[int, NDArray[Any]]


def cells_of(
    features: Sequence[Feature], owners: Mapping[int, int], forest: Forest | None, inputs_at: InputsAt
) -> dict[int, Cells]:
    """By the index of each feature that moves an input."""
    tests: dict[int, set[tuple[int, float]]] = {index: set() for index in owners.values()}
    for column, threshold in _thresholds(forest) if forest else ():
        if column in owners and not features[owners[column]].is_category:
            tests[owners[column]].add((column, threshold))
    cuts = _cuts(features, {index: sorted(pairs) for index, pairs in tests.items() if pairs}, inputs_at)
    starts = {}
    for index in tests:
        feature = features[index]
        if feature.is_category:
            starts[index] = np.arange(feature.high + 1)
        elif forest:
            starts[index] = np.unique([feature.low, *cuts.get(index, ())])
        else:
            starts[index] = np.array([feature.low, feature.high])
    inputs = inputs_at(starts) if starts else np.zeros((0, 0))
    by_feature: dict[int, dict[int, NDArray[Any]]] = {index: {} for index in starts}
    for column, index in owners.items():
        by_feature[index][column] = inputs[: len(starts[index]), column].copy()
    return {index: Cells(starts[index], by_feature[index]) for index in starts}


def _thresholds(forest: Forest) -> Iterator[tuple[int, float]]:
    waiting = list(forest.trees)
    while waiting:
        node = waiting.pop()
        if not isinstance(node, Split):
            continue
        waiting += [node.left, node.right]
        # A number that is split by its codes has a cell for each, as zero has where it is a gap.
        for value in [*(node.codes or ()), *([0] if node.zero_is_gap else [])]:
            yield node.column, float(value)
            yield node.column, float(np.nextafter(value, -np.inf))
        if node.codes is None:
            yield node.column, node.threshold


def _cuts(
    features: Sequence[Feature], tests: Mapping[int, list[tuple[int, float]]], inputs_at: InputsAt
) -> dict[int, NDArray[Any]]:
    """For each test `input <= threshold` that turns within the range: the first value after the turn, by bisection."""
    if not tests:
        return {}
    columns = {index: np.array([column for column, _ in pairs]) for index, pairs in tests.items()}
    thresholds = {index: np.array([threshold for _, threshold in pairs]) for index, pairs in tests.items()}

    def sides(ranks: dict[int, NDArray[Any]]) -> dict[int, NDArray[Any]]:
        inputs = inputs_at({index: _values(features[index], ranks[index]) for index in tests})
        return {index: inputs[np.arange(len(ranks[index])), columns[index]] <= thresholds[index] for index in tests}

    low = {index: _ranks(features[index], np.full(len(pairs), features[index].low)) for index, pairs in tests.items()}
    high = {index: _ranks(features[index], np.full(len(pairs), features[index].high)) for index, pairs in tests.items()}
    at_low, at_high = sides(low), sides(high)
    while any((low[index] + 1 < high[index]).any() for index in tests):
        # The sum of two ranks could overflow.
        middle = {index: (low[index] >> 1) + (high[index] >> 1) + (low[index] & high[index] & 1) for index in tests}
        for index, side in sides(middle).items():
            low[index] = np.where(side == at_low[index], middle[index], low[index])
            high[index] = np.where(side == at_low[index], high[index], middle[index])
    return {index: _values(features[index], high[index][at_low[index] != at_high[index]]) for index in tests}


def _ranks(feature: Feature, values: NDArray[Any]) -> NDArray[Any]:
    """Integers in the order of the values that the feature can take, so that 64 halvings reach any float."""
    if feature.is_whole:
        return values.astype(np.int64)
    magnitudes = np.abs(values).view(np.int64)
    return np.where(values < 0, -magnitudes, magnitudes)


def _values(feature: Feature, ranks: NDArray[Any]) -> NDArray[Any]:
    if feature.is_whole:
        return ranks.astype(np.float64)
    return np.sign(ranks) * np.abs(ranks).view(np.float64)
