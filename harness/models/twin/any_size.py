"""A recorded graph on batches of other sizes than those that were recorded."""

from dataclasses import dataclass

import torch
from torch import Tensor, fx

from harness.models.alone import differ
from harness.models.twin.recording import OtherPath

# The twin's logits may differ by this share of the largest one.
LOGIT_TOLERANCE = 1e-4


@dataclass(eq=False)
class AnySize:
    """A graph that is checked on the first batch of each size. It takes a size that does not suit it in tiles.

    A model's code may treat a large batch otherwise than those that were recorded, as by running it in parts.
    """

    graph: fx.GraphModule
    tile: int
    suits: dict[int, bool]
    tolerance: float = LOGIT_TOLERANCE

    def __call__(self, batch: Tensor) -> Tensor:
        if len(batch) not in self.suits:
            logits = self._checked(batch)
            self.suits[len(batch)] = logits is not None
            if logits is not None:
                return logits
        if self.suits[len(batch)]:
            return self.graph(batch)
        if len(batch) % self.tile:
            raise OtherPath
        return torch.cat([self.graph(part) for part in batch.split(self.tile)])

    def _checked(self, batch: Tensor) -> Tensor | None:
        """Return the batch's logits, if rows from all over it score as they do in one tile."""
        try:
            logits = self.graph(batch)
        except (RuntimeError, IndexError):
            return None
        rows = torch.linspace(0, len(batch) - 1, self.tile).round().long()
        in_a_tile = self.graph(batch.detach()[rows])
        has_all_rows = logits.shape == (len(batch), in_a_tile.shape[1])
        return logits if has_all_rows and not differ(in_a_tile, logits.detach()[rows], self.tolerance) else None
