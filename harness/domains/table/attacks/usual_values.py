"""The values that the data has. A skewed feature has most of its splits where it has most of its values."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.core.dataset import Split
from harness.protocol.batch import AttackBatch

# At most this many rows are drawn from.
VALUE_ROWS = 1000


def usual_ids(split: Split) -> NDArray[np.int64]:
    """Return rows from all over the data."""
    return np.linspace(0, len(split) - 1, min(len(split), VALUE_ROWS), dtype=np.int64)


def sorted_values(batch: AttackBatch) -> Tensor:
    """Return values of the data. Each column ascends, and ends in an infinity for each gap."""
    assert batch.split is not None
    return torch.from_numpy(batch.split.inputs(usual_ids(batch.split))).nan_to_num(torch.inf).sort(0).values


class UsualValues:
    """Those of `sorted_values` that lie in each row's box. Its ends are shaped (row, 1, feature)."""

    def __init__(self, values: Tensor, low: Tensor, high: Tensor) -> None:
        self._values = values
        columns = values.T.contiguous()
        first = torch.searchsorted(columns, low[:, 0].T.contiguous())
        last = torch.searchsorted(columns, high[:, 0].T.contiguous(), right=True)
        self._first, self.count = first.T[:, None].contiguous(), (last - first).T[:, None].contiguous()

    def at(self, rows: Tensor, places: Tensor) -> Tensor:
        """`places` run from 0 to 1. The result means nothing where `count` is not positive."""
        positions = self._positions(self._first[rows], self.count[rows], places)
        return self._values.gather(0, positions.flatten(0, 1)).view_as(places)

    def in_cells(self, rows: Tensor, features: Tensor, places: Tensor) -> Tensor:
        """Return what `at` does, for single cells. Each argument has an entry for each."""
        cells = rows * self._values.shape[1] + features
        return self._values[self._positions(self._first.take(cells), self.count.take(cells), places), features]

    def _positions(self, first: Tensor, count: Tensor, places: Tensor) -> Tensor:
        return (first + places * count).long().clamp(0, len(self._values) - 1)
