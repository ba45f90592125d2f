"""A goal's margins as the losses that `Classifier.gradient` takes, and the test for a gradient that is of no use."""

from collections.abc import Callable

from torch import Tensor

from harness.protocol.goal import Goal

Loss = Callable[[Tensor, Goal], Tensor]
# By about this much, a trained network's top logit leads its median one.
USUAL_SPREAD = 8


def margin_loss(logits: Tensor, goal: Goal) -> Tensor:
    return goal.margin(logits)


def log_odds_loss(logits: Tensor, goal: Goal) -> Tensor:
    """This loss has the gradient direction of cross-entropy, but does not vanish on confident predictions."""
    return goal.smooth_margin(logits)


def scale_free_loss(logits: Tensor, goal: Goal) -> Tensor:
    """Return the log-odds of the logits at a usual spread, so that rescaling them changes no gradient."""
    spread = (logits.amax(1, keepdim=True) - logits.median(1, keepdim=True).values).detach()
    return goal.smooth_margin(logits / spread.where(spread > 0, 1) * USUAL_SPREAD)


def unusable(gradient: Tensor) -> Tensor:
    """Flag the rows whose gradient is zero throughout, or not finite."""
    largest = gradient.flatten(1).abs().amax(1)
    return (largest == 0) | ~largest.isfinite()
