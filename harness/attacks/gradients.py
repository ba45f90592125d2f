"""The losses that attacks climb, and the test for a gradient that is of no use."""

import torch
from torch import Tensor

from harness.models.goals import goal_classes

# By about this much, a trained network's top logit leads its median one.
USUAL_SPREAD = 8


def log_odds_loss(logits: Tensor, goals: Tensor) -> Tensor:
    """Has the gradient direction of cross-entropy, but does not vanish on confident predictions."""
    goal, others = _goal_and_others(logits, goals)
    return _signed(others.logsumexp(1) - goal, goals)


def margin_loss(logits: Tensor, goals: Tensor) -> Tensor:
    """Positive once the goal is reached."""
    goal, others = _goal_and_others(logits, goals)
    return _signed(others.amax(1) - goal, goals)


def scale_free_loss(logits: Tensor, goals: Tensor) -> Tensor:
    """The log-odds of the logits at a usual spread, so that rescaling them changes no gradient."""
    spread = (logits.amax(1, keepdim=True) - logits.median(1, keepdim=True).values).detach()
    return log_odds_loss(logits / spread.where(spread > 0, 1) * USUAL_SPREAD, goals)


def unusable(gradient: Tensor) -> Tensor:
    """Rows whose gradient is zero throughout, or not finite."""
    largest = gradient.flatten(1).abs().amax(1)
    return (largest == 0) | ~largest.isfinite()


def _goal_and_others(logits: Tensor, goals: Tensor) -> tuple[Tensor, Tensor]:
    """The logit of the class to leave or to reach, and the logits with that one masked."""
    classes = goal_classes(goals)[:, None]
    return logits.gather(1, classes)[:, 0], logits.scatter(1, classes, -torch.inf)


def _signed(loss: Tensor, goals: Tensor) -> Tensor:
    return torch.where(goals < 0, -loss, loss)
