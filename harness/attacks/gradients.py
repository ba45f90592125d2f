"""Losses for gradient attacks, and the test for a gradient that is of no use."""

import torch
from torch import Tensor


def log_odds_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Has the gradient direction of cross-entropy, but does not vanish on confident predictions."""
    true = labels[:, None]
    return logits.scatter(1, true, -torch.inf).logsumexp(1) - logits.gather(1, true)[:, 0]


def unusable(gradient: Tensor) -> Tensor:
    """Rows whose gradient is zero throughout, or not finite."""
    largest = gradient.flatten(1).abs().amax(1)
    return (largest == 0) | ~largest.isfinite()
