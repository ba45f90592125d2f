"""A sample scores in a batch as it does alone. A model for which that fails is asked one sample at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from harness.core.errors import HarnessError
from harness.models.classifier import TILE
from harness.models.failures import ModelFailure
from harness.models.network import Function
from harness.models.odds import MASKED

ALONE_NOTE = "its answer for a sample depends on the others in the batch, so it is asked one sample at a time"
ROWS_CHECKED = 4
# Shares of the largest logit. A batch of another size may get other kernels, and half precision keeps two digits.
ROUNDING = 1e-4
KERNEL_ROUNDING = 0.05
# The logarithm of a probability near 0 is mostly rounding, so the probabilities themselves may agree instead.
PROBABILITY_ROUNDING = 1e-3


@dataclass(eq=False)
class AsAlone:
    """A function to logits, which is checked on each batch that is larger than any before."""

    function: Function
    checked_size: float = 1
    one_at_a_time: bool = False

    def __call__(self, batch: Tensor) -> Tensor:
        if not self.one_at_a_time:
            logits = self.function(batch)
            if len(batch) > self.checked_size:
                self.check(batch, logits, torch.linspace(0, len(batch) - 1, ROWS_CHECKED).long().unique().tolist())
            if not self.one_at_a_time:
                return logits
        return torch.cat([self.function(row) for row in batch.split(1)])

    @torch.no_grad()
    def check(self, batch: Tensor, logits: Tensor, rows: Sequence[int]) -> None:
        """Compare these rows of the batch's `logits` with what their samples score alone."""
        batch, together = batch.detach(), logits.detach()[list(rows)]
        failure = None
        try:
            alone = torch.cat([self.function(batch[[row]]) for row in rows])
        except ModelFailure as error:
            # Such as one that squeezes away a batch axis of 1.
            failure = error
            alone = torch.cat([self.function(batch[[row] * min(TILE, len(batch))])[:1] for row in rows])
        if not differ(alone, together) or self._only_rounds(batch, rows, alone, together):
            self.checked_size = max(self.checked_size, len(batch))
        elif failure:
            raise HarnessError(
                "The model's answer for a sample depends on the others in the batch, and it fails on one sample "
                "alone. Make it use no statistics of the batch, as in inference mode."
            ) from failure
        else:
            self.one_at_a_time = True

    def _only_rounds(self, batch: Tensor, rows: Sequence[int], alone: Tensor, together: Tensor) -> bool:
        """Whether the difference is small, and comes from the batch's size and not from its other samples."""
        same_probabilities = torch.allclose(alone.softmax(1), together.softmax(1), 0, PROBABILITY_ROUNDING)
        if differ(alone, together, KERNEL_ROUNDING) and not same_probabilities:
            return False
        worst = int((alone - together).nan_to_num(0, 0, 0).abs().amax(1).argmax())
        among_copies = together.clone()
        among_copies[worst] = self.function(batch[[rows[worst]] * len(batch)])[rows[worst]]
        return not differ(together, among_copies)


def differ(first: Tensor, second: Tensor, share: float = ROUNDING) -> bool:
    """Whether two results differ by more than a share of the first one's largest value."""
    first = first.nan_to_num(0, 0, 0)
    second = second.nan_to_num(0, 0, 0)
    # A masked class would set the scale, and hide any difference in the others.
    masked = (first <= MASKED) | ((first == first[0]).all(0) & (len(first) > 1))
    return bool((first - second).abs().max() > share * first.masked_fill(masked, 0).abs().max())
