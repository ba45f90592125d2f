"""The last way from a row that nearly fools a network to one that does.

A program allows for rounding, so its solution may lie just outside a narrow region of successes.
"""

import time
from collections.abc import Callable

import torch
from torch import Tensor

from harness.domains.table.rows.region import Region

# Each step is a share of its feature's box, down to what float32 can tell.
SHARES = torch.tensor([sign * 0.5**power for power in range(25) for sign in (1, -1)], dtype=torch.float64)
MOST_ROUNDS = 20
FEATURES_PER_CALL = 64


def nudged(rows: Tensor, region: Region, margins: Callable[[Tensor], Tensor], deadline: float) -> Tensor:
    """Return the best valid row that steps in one feature at a time reach from the best of these, or none.

    `region` is of one row, and `margins` are positive for a success.
    """

    def best_of(candidates: Tensor) -> tuple[Tensor, float]:
        valid = candidates[region.contains(candidates[None])[0]]
        if not len(valid):
            return valid, -torch.inf
        margin, at = margins(valid).nan_to_num(-torch.inf).max(0)
        return valid[at][None], float(margin)

    row, margin = best_of(rows)
    for _ in range(MOST_ROUNDS * len(row)):
        before = margin
        for features in (region.low < region.high)[0, 0].nonzero()[:, 0].split(FEATURES_PER_CALL):
            if margin > 0 or time.monotonic() > deadline:
                return row
            row, margin = best_of(torch.cat([row, _neighbours(row, features, region)]))
        if not margin > before:
            break
    return row


def _neighbours(row: Tensor, features: Tensor, region: Region) -> Tensor:
    columns = features.repeat_interleave(len(SHARES))
    low, high, start = region.low[0, 0, columns], region.high[0, 0, columns], row[0, columns]
    values = start + (high - low) * SHARES.repeat(len(features))
    values = values.round().where((region.schema.is_whole | region.schema.is_category)[columns], values)
    values = values.clamp(low, high)
    moved = row.repeat(len(columns), 1).scatter_(1, columns[:, None], values[:, None])
    return region.with_equations_kept(moved[values != start])
