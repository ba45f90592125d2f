"""A threshold as part of a model's logits, so that the top class stays its decision for every attack and check."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from harness.core.behaviour import OperatingPoint
from harness.core.errors import HarnessError
from harness.models.network import Function
from harness.models.odds import MASKED, LogOdds, softmax_log_odds

# Within this many log-odds of the threshold, rounding could give another answer than the model's own probability does.
NEAR_THRESHOLD = 1e-4
# The lead of a score that is on its threshold. A softmax in float32 can still tell it from zero.
LEAST_LEAD = 5e-6
# Beyond these log-odds, a float64 probability has too few digits left to guide an attack.
SATURATED = 30
SATURATED_FIX = (
    "Choose a laxer operating point, or cut the raw score: add model.returns=logits for scikit-learn or a booster, and "
    "otherwise make that score the one output."
)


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
        others = self._others(logits)
        lead = self._flagged_log_odds(batch, logits, others) - self._cut
        if (is_near := lead.abs() < self._near).any():
            lead = self._decided(batch, lead, is_near)
        half = lead.to(logits)[:, None] / 2
        return half.where(self._is_first(logits), others - (others.amax(1, keepdim=True) + half))

    def log_odds(self, batch: Tensor, logits: Tensor) -> Tensor:
        """Return the log-odds of the model's own probabilities, given the logits that a call returned."""
        logits = logits.cpu().double()
        others = self._others(logits)
        lead = logits[:, self.point.classes[0]] - others.amax(1)
        flagged = others.logsumexp(1) + lead + self._cut
        return softmax_log_odds(flagged[:, None].where(self._is_first(logits), others))

    @property
    def _cut(self) -> float:
        return math.log(self.point.threshold / (1 - self.point.threshold))

    @property
    def _near(self) -> float:
        """Close to 0 or 1, a probability's last digit spans many log-odds."""
        room = min(self.point.threshold, 1 - self.point.threshold)
        return NEAR_THRESHOLD + (math.log1p(2 * torch.finfo().eps / room) if self.probabilities else 0)

    def _decided(self, batch: Tensor, lead: Tensor, is_near: Tensor) -> Tensor:
        """Return leads whose signs are the model's own decisions. A tie is not above the threshold."""
        is_above = lead > 0
        if self.probabilities:
            own = self.probabilities(batch.detach()[is_near])[:, list(self.point.classes)].sum(1)
            if torch.tensor(self.point.threshold, dtype=own.dtype) == 1:
                raise HarnessError(f"The threshold {self.point.threshold!r} rounds to 1 in the model. {SATURATED_FIX}")
            is_above[is_near] = (own > self.point.threshold).to(is_above.device)
        return siding_with(is_above, lead)

    def _flagged_log_odds(self, batch: Tensor, logits: Tensor, others: Tensor) -> Tensor:
        of_logits = self._flagged(logits) - others.logsumexp(1)
        if self.own_log_odds is None:
            return of_logits
        own = self.own_log_odds(batch, logits).to(logits.device)
        if len(self.point.classes) == 1:
            flagged = self._flagged(own)
        else:
            flagged = self._flagged(logsigmoid(own)) - self._others(logsigmoid(own)).logsumexp(1)
        return flagged.where(flagged.abs() < SATURATED, flagged.sign() * of_logits.abs().clamp_min(SATURATED))

    def _flagged(self, logits: Tensor) -> Tensor:
        first, *more = self.point.classes
        return logits[:, [first, *more]].logsumexp(1) if more else logits[:, first]

    def _others(self, logits: Tensor) -> Tensor:
        return logits.index_fill(1, torch.tensor(self.point.classes, device=logits.device), MASKED)

    def _is_first(self, logits: Tensor) -> Tensor:
        return torch.arange(logits.shape[1], device=logits.device) == self.point.classes[0]


def siding_with(is_above: Tensor, leads: Tensor) -> Tensor:
    """Return leads whose signs are these decisions. One that had to change still rises, and keeps its gradient."""
    signs = is_above * 2 - 1
    sided = signs * LEAST_LEAD / (1 + leads.detach().abs()) + (leads - leads.detach())
    return sided.where(signs * leads < LEAST_LEAD, leads)


def as_one_class(logits: Tensor, classes: tuple[int, ...]) -> Tensor:
    """Return logits in which the first of these classes stands for them all, and the rest are ruled out."""
    columns = torch.tensor(classes, device=logits.device)
    highest = logits[:, columns].amax(1, keepdim=True)
    return logits.index_fill(1, columns, MASKED).index_copy(1, columns[:1], highest)
