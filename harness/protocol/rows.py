"""The rows of a batch that are still in play."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def flagged(flags: Tensor) -> tuple[Tensor, NDArray[Any]]:
    """Return the indices of the true flags, one row an axis: on their device and on the host, for one wait."""
    indices = np.stack(flags.cpu().numpy().nonzero())
    return torch.from_numpy(indices).to(flags.device, non_blocking=True), indices


class ActiveRows:
    """Rows leave as an attack finishes with them. `indices` are those of the rest, in the whole batch."""

    def __init__(self, mask: Tensor) -> None:
        """Begin with the rows for which `mask` is true."""
        self.indices = mask.nonzero()[:, 0]
        self._total = len(mask)

    @classmethod
    def all_of(cls, values: Tensor) -> Self:
        return cls(values.new_ones(len(values), dtype=torch.bool))

    def __len__(self) -> int:
        return len(self.indices)

    def of(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the active rows of a NumPy array, wherever the tensors are."""
        return values[self.indices.cpu().numpy()]

    def keep(self, staying: Tensor) -> None:
        """`staying` selects among the active rows."""
        self.indices = self.indices[staying]

    def drop(self, finished: Tensor) -> Tensor:
        """`finished` has one flag per active row. Returns the indices of the rows that leave."""
        leaving = self.indices[finished]
        self.keep(~finished)
        return leaving

    def repeat(self, times: int) -> None:
        """Hold each row several times, for tries that run side by side."""
        self.indices = self.indices.repeat(times)

    def mask(self) -> Tensor:
        """Return, per row of the whole batch, whether it is active."""
        return self.indices.new_zeros(self._total, dtype=torch.bool).index_fill_(0, self.indices, True)

    def progress(self, share: float) -> float:
        """Return the share of all the work that is done, once the active rows have had `share` of theirs."""
        return 1 - len(self) / self._total * (1 - share)
