"""What an attack wants of a row, as one integer: its label, to be left, or `towards(target)`, to be reached.

With that encoding every attack is written once, for targeted and untargeted use alike.
"""

import torch
from torch import Tensor


def towards(targets: Tensor) -> Tensor:
    return ~targets


def goal_classes(goals: Tensor) -> Tensor:
    """The label to leave, or the class to reach."""
    return torch.where(goals < 0, ~goals, goals)


def met(predictions: Tensor, goals: Tensor) -> Tensor:
    return torch.where(goals < 0, predictions == ~goals, predictions != goals)


def reached(logits: Tensor, goals: Tensor) -> Tensor:
    """Logits that are not finite make no prediction, so they are never a success."""
    return met(logits.argmax(1), goals) & logits.isfinite().all(1)
