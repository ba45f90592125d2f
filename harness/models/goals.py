"""What an attack wants of a row, as one integer: its label, to be left, or `towards(target)`, to be reached.

With that encoding every attack is written once, for targeted and untargeted use alike.
"""

import torch
from torch import Tensor


def towards(classes: Tensor) -> Tensor:
    """The goals of reaching these classes. They are negative, unlike labels."""
    return ~classes


def goal_classes(goals: Tensor) -> Tensor:
    """The label to leave, or the class to reach."""
    return torch.where(goals < 0, ~goals, goals)


def is_success(predictions: Tensor, goals: Tensor) -> Tensor:
    """Per row: whether the predicted class is what the goal asks for."""
    return torch.where(goals < 0, predictions == ~goals, predictions != goals)


def reached(logits: Tensor, goals: Tensor) -> Tensor:
    """Like `is_success`, from logits. Those that are not finite make no prediction, so they are never a success."""
    return is_success(logits.argmax(1), goals) & logits.isfinite().all(1)
