"""Changing one feature at a time, to each of its values in turn. It needs no scores."""

from itertools import zip_longest

import numpy as np
import torch
from torch import Tensor

from harness.domains.table.attacks.asking import Asking
from harness.domains.table.attacks.usual_values import sorted_values
from harness.domains.table.rows.features import Feature
from harness.protocol.batch import AttackBatch

CHANGES_PER_ROUND = 32
# Changes that a row may not make cost no query, so this many times as many are listed as can be paid for.
SPARE = 4
# No value of a category says anything of another, so they come up this many times as often as those of a number.
CATEGORY_PACE = 8


def try_single_changes(asking: Asking, batch: AttackBatch, queries: int) -> None:
    """`queries` is the most that any row may have left."""
    features = asking.region.schema.features
    count = SPARE * queries // max(1, sum(feature.can_change for feature in features)) + 2
    data = sorted_values(batch).numpy()
    changes = sorted(
        (turn / (CATEGORY_PACE if feature.is_category else 1), index, value)
        for index, feature in enumerate(features)
        if feature.can_change
        for turn, value in enumerate(_values_of(feature, data[:, index], count))
    )
    for done, part in enumerate(torch.tensor(changes, dtype=torch.float64).split(CHANGES_PER_ROUND)):
        rows = asking.goes_on.nonzero()[:, 0]
        if not len(rows):
            return
        _ask(asking, rows, part[:, 1].long(), part[:, 2])
        batch.report(min(1, done * CHANGES_PER_ROUND / queries))


def _ask(asking: Asking, rows: Tensor, columns: Tensor, values: Tensor) -> None:
    region = asking.region[rows]
    candidates = region.clean.repeat(1, len(values), 1)
    candidates[:, torch.arange(len(values)), columns] = values
    candidates = region.with_equations_kept(candidates)
    asking.ask(rows, candidates, region.contains(candidates) & (region.clean[:, 0, columns] != values))


def _values_of(feature: Feature, data: np.ndarray, count: int) -> list[float]:
    """Return the feature's ends, and then ever finer steps through the data's values and through its range."""
    if feature.is_category:
        return list(range(int(feature.high) + 1))
    shares = _ever_finer(count)
    known = np.unique(data[(data >= feature.low) & (data <= feature.high)])
    usual = known[(shares * len(known)).astype(int)].tolist() if len(known) else []
    even = feature.low + shares * (feature.high - feature.low)
    in_turn = zip_longest(usual, (even.round() if feature.is_whole else even).tolist(), fillvalue=feature.low)
    return list(dict.fromkeys([feature.low, feature.high, *(value for pair in in_turn for value in pair)]))


def _ever_finer(count: int) -> np.ndarray:
    """1/2, then 1/4 and 3/4, then the eighths, and so on."""
    return np.array([int(f"{number:b}"[::-1], 2) / 2 ** number.bit_length() for number in range(1, count + 1)])
