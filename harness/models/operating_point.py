"""A threshold as part of a model's logits, so that the top class stays its decision for every attack and check."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from harness.core.behaviour import OperatingPoint
from harness.models.network import Function
from harness.models.odds import MASKED, LogOdds, softmax_log_odds

# Within this many log-odds of the threshold, rounding could give another answer than the model's own probability does.
NEAR_THRESHOLD = 1e-4
# Beyond these log-odds, a float64 probability has too few digits left to guide an attack.
SATURATED = 30


@dataclass(frozen=True)
class AtThreshold:
    """A model that gives its flagged class where its probability is above the threshold, and else the likeliest other.

    The flagged class leads the others by its log-odds less those of the threshold.
    """

    point: OperatingPoint
    logits: Function
    # See `Classifier.log_odds`.
    own_log_odds: LogOdds | None = None
    # The probabilities as the model gives them, unless it gives only logits.
    probabilities: Callable[[Tensor], Tensor] | None = None

    def __call__(self, batch: Tensor) -> Tensor:
        logits = self.logits(batch)
        lead = (self._flagged_log_odds(batch, logits) - self._cut).to(logits)
        is_near = lead.abs() < NEAR_THRESHOLD
        is_above = lead > 0
        if self.probabilities and is_near.any():
            own = self.probabilities(batch.detach()[is_near])[:, list(self.point.classes)].sum(1)
            is_above[is_near] = (own > self.point.threshold).to(is_above.device)
        # A tie is not above the threshold, and would go to the lower class.
        is_unclear = (is_above != (lead > 0)) | (lead.abs() < NEAR_THRESHOLD / 100)
        lead = lead + ((is_above * 2 - 1) * NEAR_THRESHOLD / 100 - lead.detach()).where(is_unclear & ~lead.isnan(), 0)
        others = self._others(logits)
        others = others - others.amax(1, keepdim=True) - lead[:, None] / 2
        return others.clamp_min(MASKED).where(~self._is_first(logits), lead[:, None] / 2)

    def log_odds(self, batch: Tensor, logits: Tensor) -> Tensor:
        """Return the log-odds of the model's own probabilities, given the logits that a call returned."""
        logits = logits.cpu().double()
        others = self._others(logits)
        lead = logits[:, self.point.classes[0]] - others.amax(1)
        flagged = others.logsumexp(1) + lead + self._cut
        return softmax_log_odds(others.where(~self._is_first(logits), flagged[:, None]))

    @property
    def _cut(self) -> float:
        return math.log(self.point.threshold / (1 - self.point.threshold))

    def _flagged_log_odds(self, batch: Tensor, logits: Tensor) -> Tensor:
        of_logits = self._against_others(logits)
        if self.own_log_odds is None:
            return of_logits
        own = self.own_log_odds(batch, logits).to(logits.device)
        flagged = (
            own[:, self.point.classes[0]] if len(self.point.classes) == 1 else self._against_others(logsigmoid(own))
        )
        return flagged.where(flagged.abs() < SATURATED, flagged.sign() * of_logits.abs().clamp_min(SATURATED))

    def _against_others(self, logits: Tensor) -> Tensor:
        return logits[:, list(self.point.classes)].logsumexp(1) - self._others(logits).logsumexp(1)

    def _others(self, logits: Tensor) -> Tensor:
        return logits.index_fill(1, torch.tensor(self.point.classes, device=logits.device), MASKED)

    def _is_first(self, logits: Tensor) -> Tensor:
        return torch.arange(logits.shape[1], device=logits.device) == self.point.classes[0]


def as_one_class(logits: Tensor, classes: tuple[int, ...]) -> Tensor:
    """Return logits in which the first of these classes stands for them all, and the rest are ruled out."""
    columns = torch.tensor(classes, device=logits.device)
    highest = logits[:, columns].amax(1, keepdim=True)
    return logits.index_fill(1, columns, MASKED).index_copy(1, columns[:1], highest)
