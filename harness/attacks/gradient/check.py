"""Whether a model's gradient describes its outputs, by finite differences."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.attacks.gradients import margin_loss
from harness.attacks.noise import gaussian_rows, uniform_rows
from harness.models.classifier import Classifier
from harness.protocol.goal import Goal
from harness.protocol.threat import Box

# In widths of the bounds. Rounding spoils a short step and curvature a long one, but a true gradient suits one of them.
STEPS = (1e-4, 3e-3, 0.02, 0.05)
# The share of noise in the point that is tested. A sample itself lies on kinks: at its bounds, and where values tie.
NOISE_SHARE = 0.2
# A true gradient errs by a few hundredths, and one that lacks one of two equal branches by about a half.
MAX_ERROR = 0.2
DIRECTIONS = 4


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
    noise = bounds.low + bounds.width * (0.25 + uniform_rows(seeds, 0, samples) / 2)
    points = samples.lerp(noise, NOISE_SHARE)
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
            change = (ahead - behind) / 2
            parts = (gradient[rows] * moves).flatten(1)
            errors.append(((change - parts.sum(1)).abs() / parts.norm(dim=1)).nan_to_num(1).clamp_max(1))
        least[rows] = least[rows].minimum(torch.stack(errors).mean(0))
        queries[rows] += 2 * directions
    return least, queries
