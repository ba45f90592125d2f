"""Values that lie in a flat stretch, as behind a clamp or a steep sigmoid, so that the gradient hides their worth."""

import torch
from torch import Tensor

from harness.attacks.gradient.blur import Blur
from harness.attacks.gradients import margin_loss
from harness.models.classifier import Classifier
from harness.protocol.distances import per_row
from harness.protocol.goal import Goal

# A value is flat if its slope is below this share of its row's mean slope.
FLAT_SLOPE = 0.02
# So many values are tried for each leap that is kept.
TRIED_PER_LEAP = 2


def are_flat(gradient: Tensor) -> Tensor:
    slopes = gradient.abs()
    return slopes <= FLAT_SLOPE * per_row(slopes.flatten(1).mean(1), slopes)


def filled_in(model: Classifier, points: Tensor, goal: Goal, gradient: Tensor, elsewhere: Tensor) -> Tensor:
    """Give the flat values of `gradient` the slopes that they have once they alone are moved to `elsewhere`."""
    is_flat = are_flat(gradient)
    return model.gradient(elsewhere.where(is_flat, points), goal, margin_loss).where(is_flat, gradient)


def best_leaps(
    model: Classifier, points: Tensor, goal: Goal, blur: Blur, length: float, count: int
) -> tuple[Tensor, Tensor, int]:
    """Move one value of each point by up to `length`, in `count` ways. The results may lie beyond the budget.

    Noise shows which values have a slope further out, and the scores then show what moving each of those gains.

    Returns the moved points, what each gains in margin beyond what the gradient predicts, and one point's queries.
    """
    logits, near = model.logits_and_gradient(points, goal, margin_loss)
    near = near.nan_to_num_(0, 0, 0).flatten(1)
    far = blur.gradient(model, points, goal, margin_loss, 0) / blur.draws
    moves = (blur.bounds.clip(points + length * far.sign()) - points).flatten(1)
    tried = min(TRIED_PER_LEAP * count, moves.shape[1])
    places = ((far.flatten(1) - near) * moves).topk(tried).indices
    moves = moves.gather(1, places)
    leaps = points.flatten(1)[:, None].repeat(1, tried, 1).scatter_add_(2, places[:, :, None], moves[:, :, None])
    margins = goal.repeated(tried).margin(model.logits(leaps.view(-1, *points.shape[1:]))).view(-1, tried)
    gains = margins - goal.margin(logits)[:, None] - (near.gather(1, places) * moves).clamp_min(0)
    gains, best = gains.nan_to_num(-torch.inf).topk(min(count, tried))
    return leaps.take_along_dim(best[:, :, None], 1).unflatten(2, points.shape[1:]), gains, 1 + blur.draws + tried
