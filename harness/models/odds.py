"""A model's probability of each class, held as log-odds, which stay apart where probabilities round to 1."""

from collections.abc import Callable

import torch
from torch import Tensor

# Stands for a logit of −inf, with which a model rules a class out. No loss has a gradient at −inf.
MASKED = -1e9
# From a batch and its logits to the log-odds of each class.
LogOdds = Callable[[Tensor, Tensor], Tensor]


def clamped_log(probabilities: Tensor) -> Tensor:
    return probabilities.clamp_min(torch.finfo(probabilities.dtype).tiny).log()


def softmax_log_odds(logits: Tensor) -> Tensor:
    """Return the log-odds of the probabilities that a softmax makes of these logits."""
    logs = logits.cpu().double().log_softmax(1)
    top = logs.argmax(1, keepdim=True)
    # Only the top class can be so likely that 1 - p loses its digits.
    others = logs.scatter(1, top, -torch.inf).logsumexp(1, keepdim=True)
    return logs - (-logs.exp()).log1p().scatter(1, top, others)


def probability_log_odds(probabilities: Tensor) -> Tensor:
    """Return the log-odds of probabilities, which need not add up to 1, as those of one classifier per class do not."""
    probabilities = probabilities.cpu().double()
    logs = clamped_log(probabilities)
    add_up = (probabilities.sum(1, keepdim=True) - 1).abs() < 1e-5
    return softmax_log_odds(logs).where(add_up, logs - clamped_log(1 - probabilities))
