"""Whether a model's gradient describes its outputs, by finite differences."""

from collections.abc import Iterator
from itertools import count

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.attacks.gradients import margin_loss
from harness.attacks.noise import gaussian_rows, uniform_rows
from harness.models.classifier import Classifier
from harness.protocol.distances import per_row
from harness.protocol.goal import Goal
from harness.protocol.threat import Box

# In widths of the bounds. Rounding spoils a short step and curvature a long one, but a true gradient suits one of them.
STEPS = (1e-4, 3e-3, 0.02, 0.05)
# The share of noise in the point that is tested. A sample itself lies on kinks: at its bounds, and where values tie.
NOISE_SHARE = 0.2
# A true gradient errs by a few hundredths, and one that lacks one of two equal branches by about a half.
MAX_ERROR = 0.2
DIRECTIONS = 4
# A jump is sought on a line along which each value moves by this share of the bounds' width.
LINE = 0.2
HALVINGS = 12
# A jump is this many times what the gradient explains, and beyond the rounding of the logits.
JUMP = 30
ROUNDING = 1e-4
JUMP_QUERIES = 3 + HALVINGS


def gradient_errors(
    model: Classifier,
    samples: Tensor,
    goal: Goal,
    seeds: NDArray[np.uint64],
    bounds: Box,
    directions: int = DIRECTIONS,
) -> tuple[Tensor, Tensor]:
    """Return, per sample, how far random steps miss the change that the gradient predicts, and the queries that this
    took.

    The error is a share of that change's usual size. It ends at 1, which a gradient that is zero or NaN gets too.
    """
    points = _near(samples, seeds, bounds)
    gradient = model.gradient(points, goal, margin_loss)
    least = points.new_ones(len(points))
    queries = torch.ones_like(least, dtype=torch.long)
    for step in STEPS:
        rows = (least > MAX_ERROR).nonzero()[:, 0]
        if not len(rows):
            break
        errors = []
        for direction in range(1, directions + 1):
            moves = gaussian_rows(seeds, direction, points)[rows].sign() * (step * bounds.width)
            ahead, behind = (goal[rows].margin(model.logits(points[rows] + way)) for way in (moves, -moves))
            errors.append(_missed((ahead - behind) / 2, gradient[rows], moves))
        least[rows] = least[rows].minimum(torch.stack(errors).mean(0))
        queries[rows] += 2 * directions
    return least, queries


def short_step_errors(
    model: Classifier, samples: Tensor, goal: Goal, seeds: NDArray[np.uint64], bounds: Box
) -> Iterator[Tensor]:
    """Yield each sample's error, as in `gradient_errors`, for one short step after another. Each takes one pass."""
    points = _near(samples, seeds, bounds)
    logits, gradient = model.logits_and_gradient(points, goal, margin_loss)
    # The margin against the point's own rival, since a step may let another class overtake that one.
    with torch.enable_grad():
        (weights,) = torch.autograd.grad(goal.margin(logits.requires_grad_()).sum(), logits)
    for direction in count(1):
        moves = gaussian_rows(seeds, direction, points).sign() * (STEPS[0] * bounds.width)
        yield _missed(((model.logits(points + moves) - logits.detach()) * weights).sum(1), gradient, moves)


def _missed(change: Tensor, gradient: Tensor, moves: Tensor) -> Tensor:
    parts = (gradient * moves).flatten(1)
    return ((change - parts.sum(1)).abs() / parts.norm(dim=1)).nan_to_num(1).clamp_max(1)


def has_jumps(model: Classifier, samples: Tensor, goal: Goal, seeds: NDArray[np.uint64], bounds: Box) -> Tensor:
    """Return, per sample, whether the margin jumps, as it does where a model compares a value with a threshold.

    Between the jumps the gradient may be true, and yet miss all that matters. A jump outlasts the halving of a line.
    """
    start = _near(samples, seeds, bounds)
    end = bounds.clip(start + LINE * bounds.width * gaussian_rows(seeds, 1, start).sign())
    first, last = (goal.margin(model.logits(point)) for point in (start, end))
    for _ in range(HALVINGS):
        middle = (start + end) / 2
        logits = model.logits(middle)
        margin = goal.margin(logits)
        is_early = (margin - first).abs() > (last - margin).abs()
        start, end = start.where(per_row(is_early, start), middle), middle.where(per_row(is_early, start), end)
        first, last = first.where(is_early, margin), margin.where(is_early, last)
    parts = (model.gradient(start, goal, margin_loss) * (end - start)).flatten(1)
    return (last - first - parts.sum(1)).abs() > JUMP * parts.norm(dim=1) + ROUNDING * logits.abs().amax(1)


def _near(samples: Tensor, seeds: NDArray[np.uint64], bounds: Box) -> Tensor:
    return samples.lerp(bounds.low + bounds.width * (0.25 + uniform_rows(seeds, 0, samples) / 2), NOISE_SHARE)
