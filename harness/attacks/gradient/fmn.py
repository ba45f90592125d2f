"""The fast minimum-norm attack, in any of the four norms.

Foolbox's version stays selectable. It ends far from the minimum in L2, often finds nothing in L1, and on a
linear model approaches the boundary without crossing it.
"""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from harness.attacks.gradient.base import GradientAttack
from harness.attacks.gradients import margin_loss, unusable
from harness.core.budgets import Norm
from harness.core.fields import Steps
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, Proposal
from harness.protocol.distances import L2, TINY, LpDistance
from harness.protocol.traits import Method, Traits

# The L2 length of the first gradient step. It decays to a hundredth of that.
FIRST_STEP = {"linf": 10.0, "l2": 1.0, "l1": 5.0, "l0": 5.0}
# By how much the radius changes per step, at first and at last.
FIRST_RATE = 0.1
LAST_RATE = 0.001


class FMN(GradientAttack):
    """The fast minimum-norm attack descends inside a ball that shrinks while the input is adversarial, and grows while
    it is not.

    Pintor, Roli, Brendel and Biggio 2021, "Fast Minimum-norm Adversarial Attacks through Adaptive Norm Constraints",
    https://arxiv.org/abs/2102.12827

    Args:
        steps: How many gradient steps the attack takes.
    """

    kind = "fmn"
    norm: Norm = "linf"
    targeted: bool = False
    steps: Steps = 100

    @property
    def traits(self) -> Traits:
        method = Method(iterative=True, scale_free=True, draws=self.eot, naive=self.naive)
        return Traits(
            norm=self.norm,
            access="gradients",
            targeted=self.targeted,
            deterministic=True,
            minimises=True,
            method=method,
        )

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        bounds = batch.bounds
        distance = batch.continuous_threat.distance
        originals = batch.inputs
        points = originals.clone()
        best = originals.clone()
        smallest = originals.new_full((len(batch),), torch.inf)
        radius = torch.zeros_like(smallest)
        blind = batch.filled(True)
        for step in range(self.steps):
            remaining = (1 + math.cos(math.pi * step / self.steps)) / 2
            rate = LAST_RATE + (FIRST_RATE - LAST_RATE) * remaining
            logits, gradient = model.logits_and_gradient(points, batch.goal, margin_loss)
            blind &= unusable(gradient)
            gradient = bounds.without_blocked(gradient.nan_to_num_(0, 0, 0), points)
            fooled = batch.goal.reached(logits)
            lengths = batch.continuous_threat.distances(points, originals)
            closer = fooled & (lengths < smallest)
            best[closer] = points[closer]
            smallest[closer] = lengths[closer]

            if isinstance(distance, LpDistance):
                to_boundary = batch.goal.margin(logits).abs() / distance.slopes(gradient).clamp_min(TINY)
                radius = _scaled_radius(radius, rate, fooled, smallest, lengths + to_boundary)
            else:
                radius = _whole_radius(radius, rate, fooled, smallest)
            moved = points + L2.steepest_(gradient) * FIRST_STEP[self.norm] * (0.01 + 0.99 * remaining)
            offsets = distance.project_(bounds.clip_(moved).sub_(originals), radius)
            points = bounds.clip_(offsets.add_(originals))
            batch.report((step + 1) / self.steps)
        # On a random model, what fooled the mean of the draws may not fool their majority.
        found = smallest.isfinite()
        yield Proposal(best, self.steps * model.draws, no_gradient=blind & ~found, claimed=found)


def _scaled_radius(radius: Tensor, rate: float, fooled: Tensor, smallest: Tensor, estimate: Tensor) -> Tensor:
    """Until a row's first success, its radius follows the linear `estimate` of the distance to the boundary."""
    # It goes beyond the estimate, which a flat model would approach for ever.
    wider = torch.where(smallest.isfinite(), radius, estimate) * (1 + rate)
    return torch.where(fooled, torch.minimum(radius * (1 - rate), smallest), wider)


def _whole_radius(radius: Tensor, rate: float, fooled: Tensor, smallest: Tensor) -> Tensor:
    """Return the next radius, for a distance that counts changes."""
    change = (radius * rate).floor().clamp_min(1)
    return torch.where(fooled, torch.minimum(radius - change, smallest), radius + change).clamp_min(1)
