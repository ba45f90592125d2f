"""Each column of a table as slices, and its rare rows against the common ones."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.domains.table.rows.features import Feature

RARITY = "rarity"
# A column of numbers with more values is cut at its quartiles.
MOST_VALUES = 12
# Whole numbers from here that seldom repeat may be people's IDs, so no slice is named after them.
LEAST_ID = 10**6
RARE_SHARE = 0.1
BINS = 10


def column_slices(feature: Feature, numbers: NDArray[np.float64]) -> list[str]:
    """Name the slice of each row by its value in this column. A gap's slice is the empty text."""
    distinct, rows = np.unique(numbers, return_inverse=True)
    known = distinct[~np.isnan(distinct)]
    if feature.is_category or len(known) <= MOST_VALUES:
        names = [str(feature.value(number)) for number in known.tolist()]
    else:
        cuts = np.searchsorted(known, np.nanquantile(numbers, [0.25, 0.5, 0.75], method="lower"), side="right")
        may_be_ids = (
            not (known % 1).any() and 2 * len(known) > len(numbers) and _is_long(feature.value(float(known[-1])))
        )
        names = []
        for part, (start, end) in enumerate(pairwise(sorted({0, *cuts.tolist(), len(known)})), start=1):
            ends = dict.fromkeys(_short(feature.value(float(known[at]))) for at in (start, end - 1))
            names += [f"quartile {part}" if may_be_ids else " to ".join(ends)] * (end - start)
    return np.array([*names, ""], object)[rows].tolist()


def _is_long(value: Any) -> bool:
    return not isinstance(value, str) and value >= LEAST_ID


def _short(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.10g}"


def rarity(features: Sequence[Feature], rows: NDArray[np.float64]) -> list[str]:
    """Call each row rare or common. The tenth whose values, each taken alone, are the least frequent is rare."""
    surprise = np.zeros(len(rows))
    for feature, numbers in zip(features, rows.T, strict=True):
        bins: NDArray[Any] = numbers
        if not feature.is_category and feature.low < feature.high:
            bins = np.floor((numbers - feature.low) / (feature.high - feature.low) * BINS).clip(None, BINS - 1)
        _, members, counts = np.unique(bins, return_inverse=True, return_counts=True)
        surprise -= np.log(counts[members] / len(rows))
    is_rare = surprise > np.quantile(surprise, 1 - RARE_SHARE)
    return ["rare" if flag else "common" for flag in is_rare]
