"""SPSA: Adam on gradients estimated from the scores along random directions."""

from collections.abc import Iterator, Sequence
from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor

from harness.attacks.black_box.base import ScoreAttack
from harness.attacks.gradients import unusable
from harness.attacks.noise import gaussian_rows
from harness.core.errors import HarnessError
from harness.core.fields import Positive, Rounds
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, Proposal
from harness.protocol.distances import per_row
from harness.protocol.rows import ActiveRows
from harness.protocol.traits import Method, Traits

MOMENTUM = 0.9
SQUARE_MOMENTUM = 0.999


class SPSA(ScoreAttack):
    """SPSA runs Adam on gradients that it estimates from the scores along random directions.

    Uesato, O'Donoghue, van den Oord and Kohli 2018, "Adversarial Risk and the Dangers of Evaluating Against Weak
    Attacks", https://arxiv.org/abs/1802.05666

    Args:
        directions: How many random directions estimate each gradient. A step costs two queries for each, and one more.
        probe_size: How far the attack probes along each direction, as a share of the budget.
        step_size: Adam's step size, as a share of the budget.
    """

    kind = "spsa"
    revision = 2
    directions: Rounds = 32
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

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        for budget in budgets:
            yield self._search(model, batch, budget)

    def _search(self, model: Classifier, batch: AttackBatch, budget: float) -> Proposal:
        points = batch.inputs.clone()
        mean = torch.zeros_like(points)
        square = torch.zeros_like(points)
        queries = batch.filled(0)
        flat = batch.filled(True)
        active = ActiveRows.all_of(points)
        cost = 2 * self.directions + 1
        for step in range(1, self.queries // cost + 1):
            rows = active.indices
            searching = batch.only(active)
            gradient = self._estimate(model, searching, points[rows], step, budget)
            flat[rows] &= unusable(gradient)
            mean[rows] = mean[rows].lerp(gradient, 1 - MOMENTUM)
            square[rows] = square[rows].lerp(gradient.square(), 1 - SQUARE_MOMENTUM)
            spread = (square[rows] / (1 - SQUARE_MOMENTUM**step)).sqrt().clamp_min(1e-20)
            moved = points[rows] + self.step_size * budget * mean[rows] / (1 - MOMENTUM**step) / spread
            points[rows] = batch.bounds.clip_(moved.clamp_(searching.inputs - budget, searching.inputs + budget))
            queries[rows] += cost
            active.drop(searching.goal.reached(model.logits(points[rows])))
            if not active:
                break
            batch.report(active.progress(step * cost / self.queries))
        return Proposal(points, queries, no_gradient=flat, claimed=~active.mask())

    def _estimate(self, model: Classifier, batch: AttackBatch, points: Tensor, step: int, budget: float) -> Tensor:
        """Return the gradient of the margin at `points`, up to a factor."""
        goal = batch.goal[torch.arange(len(batch), device=points.device).repeat(2)]
        gradient = torch.zeros_like(points)
        for index in range(self.directions):
            signs = gaussian_rows(batch.seeds, step * self.directions + index, points).sign_()
            probe = signs.mul_(self.probe_size * budget)
            both_ways = batch.bounds.clip_(torch.cat([points + probe, points - probe]))
            ahead, behind = goal.margin(model.logits(both_ways)).chunk(2)
            # A probe without an answer says nothing, and must not spoil those that were answered.
            slope = (ahead - behind).nan_to_num(0) if model.refuses or model.metered else ahead - behind
            gradient.addcmul_(probe, per_row(slope, probe))
        return gradient
