"""The gradient at noisy points. It is that of a smoothed model, so it sees across flat stretches and ripples."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from harness.attacks.gradients import Loss
from harness.attacks.noise import gaussian_rows
from harness.core.seeds import keyed_seeds
from harness.models.classifier import Classifier
from harness.protocol.distances import per_row
from harness.protocol.goal import Goal
from harness.protocol.threat import Box


@dataclass(frozen=True)
class Blur:
    # One of each for every point. A deviation is in widths of the bounds.
    deviations: Tensor
    seeds: NDArray[np.uint64]
    bounds: Box
    draws: int = 1
    # Clipping puts half of the draws of a value at its bound on one point, whose ripple then does not average out.
    is_mirrored: bool = False

    def gradient(self, model: Classifier, points: Tensor, goal: Goal, loss: Loss, step: int, fade: float = 1) -> Tensor:
        """Return the sum over the draws. `step` tells this noise from the rest, and `fade` scales it."""
        points, deviations = (each.repeat_interleave(self.draws, 0) for each in (points, self.deviations))
        seeds = keyed_seeds(self.seeds[:, None], np.arange(self.draws)).flatten()
        noise = gaussian_rows(seeds, step, points).mul_(per_row(fade * self.bounds.width * deviations, points))
        noisy = noise.add_(points)
        if self.is_mirrored:
            noisy = 2 * self.bounds.clip(noisy) - noisy
        gradients = model.gradient(self.bounds.clip_(noisy), goal.repeated(self.draws), loss)
        return gradients.nan_to_num_(0, 0, 0).unflatten(0, (-1, self.draws)).sum(1)
