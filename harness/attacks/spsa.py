"""SPSA (Uesato et al. 2018): Adam on gradients estimated from the scores along random directions."""

from collections.abc import Iterator, Sequence
from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor

from harness.attacks.base import AttackBatch, Proposal, Traits, per_row
from harness.attacks.black_box import ScoreAttack
from harness.attacks.gradients import margin_loss, unusable
from harness.attacks.method import Method
from harness.attacks.noise import gaussian_rows
from harness.core.errors import HarnessError
from harness.core.fields import Count, Positive
from harness.models.classifier import Classifier

MOMENTUM, SQUARE_MOMENTUM = 0.9, 0.999


class SPSA(ScoreAttack):
    """A step costs two queries per direction and one to test it. Both sizes are shares of the budget."""

    kind = "spsa"
    directions: Count = 32
    probe_size: Positive = 0.1
    step_size: Positive = 0.2

    @model_validator(mode="after")
    def _affords_a_step(self) -> Self:
        if self.queries <= 2 * self.directions:
            raise HarnessError(f"One step of spsa takes {2 * self.directions + 1} queries. Lower attack.directions.")
        return self

    @property
    def traits(self) -> Traits:
        return Traits(
            norm="linf",
            access="scores",
            targeted=self.targeted,
            wrapped=bool(self.noise),
            method=Method(query_limit=self.queries),
        )

    def propose(self, model: Classifier, targets: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        for budget in budgets:
            yield self._search(model, targets, budget)

    def _search(self, model: Classifier, targets: AttackBatch, budget: float) -> Proposal:
        points, queries = targets.inputs.clone(), torch.zeros_like(targets.goals)
        mean, square = torch.zeros_like(points), torch.zeros_like(points)
        rows = torch.arange(len(targets), device=points.device)
        flat = torch.ones_like(targets.goals, dtype=torch.bool)
        cost = 2 * self.directions + 1
        for step in range(1, self.queries // cost + 1):
            gradient = self._estimate(model, targets, rows, points[rows], step, budget)
            flat[rows] &= unusable(gradient)
            mean[rows] = mean[rows].lerp(gradient, 1 - MOMENTUM)
            square[rows] = square[rows].lerp(gradient.square(), 1 - SQUARE_MOMENTUM)
            spread = (square[rows] / (1 - SQUARE_MOMENTUM**step)).sqrt().clamp_min(1e-20)
            moved = points[rows] + self.step_size * budget * mean[rows] / (1 - MOMENTUM**step) / spread
            originals = targets.inputs[rows]
            points[rows] = moved.clamp(originals - budget, originals + budget).clamp_(0, 1)
            queries[rows] += cost
            rows = rows[~model.fooled(points[rows], targets.goals[rows])]
            if not len(rows):
                break
            targets.report(1 - len(rows) / len(targets) * (1 - step * cost / self.queries))
        claimed = torch.ones_like(flat).index_fill_(0, rows, False)
        return Proposal(points, queries, no_gradient=flat, claimed=claimed)

    def _estimate(
        self, model: Classifier, targets: AttackBatch, rows: Tensor, points: Tensor, step: int, budget: float
    ) -> Tensor:
        seeds, goals = targets.seeds[rows.cpu().numpy()], targets.goals[rows].repeat(2)
        gradient = torch.zeros_like(points)
        for index in range(self.directions):
            probe = gaussian_rows(seeds, step * self.directions + index, points).sign_().mul_(self.probe_size * budget)
            ahead, behind = margin_loss(
                model.logits(torch.cat([points + probe, points - probe]).clamp_(0, 1)), goals
            ).chunk(2)
            gradient.addcmul_(probe, per_row(ahead - behind, probe))
        return gradient
