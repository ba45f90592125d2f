"""The fast minimum-norm attack (Pintor et al. 2021), in any of the four norms.

Foolbox's version stays selectable. It ends far from the minimum in L2, often finds nothing in L1, and on a
linear model approaches the boundary without crossing it.
"""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from harness.attacks.base import AttackBatch, Proposal, Traits, distances, per_row, unit_length, without_blocked
from harness.attacks.gradients import GradientAttack, margin_loss, unusable
from harness.attacks.method import Method
from harness.core.budgets import Norm
from harness.core.fields import Count
from harness.models.classifier import Classifier
from harness.models.goals import reached

# The L2 length of the first gradient step. It decays to a hundredth of that.
FIRST_STEP = {"linf": 10.0, "l2": 1.0, "l1": 5.0, "l0": 5.0}
DUAL_ORDER = {"linf": 1, "l2": 2, "l1": torch.inf}
# By how much the radius changes per step, at first and at last.
FIRST_RATE, LAST_RATE = 0.1, 0.001


class FMN(GradientAttack):
    """Descends inside a ball that shrinks while the input is adversarial, and grows while it is not."""

    kind = "fmn"
    norm: Norm = "linf"
    targeted: bool = False
    steps: Count = 100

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

    def propose(self, model: Classifier, targets: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        originals, goals = targets.inputs, targets.goals
        points, best = originals.clone(), originals.clone()
        smallest = originals.new_full((len(targets),), torch.inf)
        radius = torch.zeros_like(smallest)
        blind = torch.ones_like(goals, dtype=torch.bool)
        for step in range(self.steps):
            remaining = (1 + math.cos(math.pi * step / self.steps)) / 2
            rate = LAST_RATE + (FIRST_RATE - LAST_RATE) * remaining
            logits, gradient = model.logits_and_gradient(points, goals, margin_loss)
            blind &= unusable(gradient)
            gradient = without_blocked(gradient.nan_to_num_(0, 0, 0), points)
            fooled, distance = reached(logits, goals), distances(points, originals, self.norm)
            closer = fooled & (distance < smallest)
            best[closer], smallest[closer] = points[closer], distance[closer]

            if self.norm == "l0":
                change = (radius * rate).floor().clamp_min(1)
                radius = torch.where(fooled, torch.minimum(radius - change, smallest), radius + change).clamp_min(1)
            else:
                slope = torch.linalg.vector_norm(gradient.flatten(1), DUAL_ORDER[self.norm], dim=1).clamp_min(1e-30)
                # Beyond the linear estimate, which a flat model would approach for ever.
                to_boundary = (distance + margin_loss(logits, goals).abs() / slope) * (1 + rate)
                wider = torch.where(smallest.isfinite(), radius * (1 + rate), to_boundary)
                radius = torch.where(fooled, torch.minimum(radius * (1 - rate), smallest), wider)
            moved = points + unit_length(gradient) * FIRST_STEP[self.norm] * (0.01 + 0.99 * remaining)
            points = _projected(moved.clamp_(0, 1).sub_(originals), radius, self.norm).add_(originals).clamp_(0, 1)
            targets.report((step + 1) / self.steps)
        # On a random model, what fooled the mean of the draws may not fool their majority.
        found = smallest.isfinite()
        yield Proposal(best, self.steps * model.draws, no_gradient=blind & ~found, claimed=found)


def _projected(offset: Tensor, radius: Tensor, norm: Norm) -> Tensor:
    """The nearest point of each row's ball. It only shrinks coordinates, so it stays inside [0, 1]."""
    limit = per_row(radius, offset)
    if norm == "linf":
        return offset.clamp(-limit, limit)
    if norm == "l2":
        return offset * (limit / per_row(offset.flatten(1).norm(dim=1), offset).clamp_min(1e-30)).clamp_max(1)
    if norm == "l0":
        ranks = offset.square().sum(1, keepdim=True).flatten(1).argsort(1, descending=True).argsort(1)
        return offset * (ranks < radius[:, None]).view_as(offset[:, :1])
    sizes = offset.flatten(1).abs().sort(1, descending=True).values
    counts = torch.arange(1, sizes.shape[1] + 1, device=offset.device)
    threshold = ((sizes.cumsum(1) - radius[:, None]) / counts).amax(1).clamp_min(0)
    return offset.sign() * (offset.abs() - per_row(threshold, offset)).clamp_min(0)
