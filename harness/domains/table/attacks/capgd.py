"""CAPGD: gradient steps under a table's constraints."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from harness.attacks.gradients import log_odds_loss, margin_loss, unusable
from harness.attacks.noise import uniform_rows
from harness.core.budgets import COST
from harness.core.fields import Steps
from harness.core.outcomes import Cause
from harness.domains.table.attacks.asking import Asking
from harness.domains.table.attacks.base import Found, RowAttack
from harness.domains.table.rows.region import Region
from harness.domains.table.rows.schema import Schema
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch
from harness.protocol.goal import Goal
from harness.protocol.traits import ENOUGH_DRAWS, Method, Traits

# The weight of a new step against the last one.
NEW_STEP = 0.75
# The step is halved at a checkpoint if fewer than this share of the steps since the last one raised the objective.
ENOUGH_GAINS = 0.75
# As shares of the steps, from APGD.
CHECKPOINTS = (0.22, 0.41, 0.57, 0.7, 0.8, 0.87, 0.93)
# From each start, as a stage.
STEPS = 20


class CAPGD(RowAttack):
    """CAPGD is APGD with a penalty for each broken constraint, from the clean row and from a random one. It changes no
    category.

    Each step is rounded and repaired to a valid row before it is tried.

    Simonetto, Ghamizi and Cordy 2024, "Constrained Adaptive Attack: Effective Adversarial Attack Against Deep Neural
    Networks for Tabular Data", https://arxiv.org/abs/2406.00775

    Args:
        steps: How many steps the attack takes from each of its two starts.
    """

    kind = "capgd"
    revision = 2
    steps: Steps = 10
    targeted: bool = False

    @property
    def traits(self) -> Traits:
        method = Method(iterative=True, scale_free=True)
        return Traits(norm=self.norm, access="gradients", targeted=self.targeted, method=method)

    def find(self, model: Classifier, batch: AttackBatch, region: Region) -> Found:
        descent = _Descent(model, batch.goal, region)
        descent.run_twice(batch, self.steps)
        is_blind = descent.blind & ~descent.broken & region.movable[:, 0].any(1)
        causes = np.where(is_blind, Cause.NO_GRADIENT, Cause.NONE)
        causes = np.where(descent.unanswered & ~descent.broken, Cause.NAN_OUTPUT, causes).astype(np.int8)
        return Found(descent.rows, descent.queries, descent.broken, causes, descent.tried)


def descend_at_any_scale(asking: Asking, batch: AttackBatch) -> None:
    """CAPGD as a stage, with as many steps as its queries allow."""
    steps = min(STEPS, int(asking.left[asking.goes_on].min()) // (2 * (_draws(asking.model) + 1)))
    _Stage(asking).run_twice(batch, steps)


def _draws(model: Classifier) -> int:
    return ENOUGH_DRAWS if model.random else 1


class _Descent:
    def __init__(self, model: Classifier, goal: Goal, region: Region) -> None:
        self._model = model
        self._goal = goal
        self._region = region
        self.movable = region.movable & ~region.schema.is_category
        self.rows = region.clean[:, 0].clone()
        self.queries = torch.zeros(len(goal), dtype=torch.long)
        self.broken = torch.zeros(len(goal), dtype=torch.bool)
        self.blind = torch.ones(len(goal), dtype=torch.bool)
        self.tried = torch.zeros(len(goal), dtype=torch.bool)
        self.unanswered = torch.zeros(len(goal), dtype=torch.bool)

    def run_twice(self, batch: AttackBatch, steps: int) -> None:
        region = self._region
        noise = uniform_rows(batch.seeds, 0, region.clean).double()
        random = region.low + noise * (region.high - region.low)
        for start in (region.clean, region.projected(random.where(self.movable, region.clean), noise)):
            self._run(start, steps)

    def _run(self, start: Tensor, steps: int) -> None:
        region = self._region
        point = previous = start
        first_size = 2.0 if region.norm in ("l0", COST) else 2 * region.budget
        size = torch.full((len(point), 1, 1), first_size, dtype=point.dtype)
        checkpoints = {math.ceil(share * steps) for share in CHECKPOINTS}
        last = torch.full((len(point),), -torch.inf)
        gains: list[Tensor] = []
        for step in range(steps):
            if self.broken.all():
                return
            objective, gradient = self._objective(point)
            gains.append(objective > last)
            last = objective
            if step in checkpoints:
                size[torch.stack(gains).float().mean(0) < ENOUGH_GAINS] /= 2
                gains = []
            target = self._projected(point + size * self._direction(gradient) * region.schema.scale, gradient)
            weight = NEW_STEP if step else 1
            moved = point + weight * (target - point) + (1 - weight) * (point - previous)
            point, previous = self._projected(moved, gradient), point
            self._try(region.repaired(region.rounded(point), region.clean))

    def _objective(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss less the penalties, and its gradient for features that are scaled to their range."""
        region = self._region
        rows = (~self.broken).nonzero()[:, 0]
        loss = torch.zeros(len(points))
        gradient = torch.zeros_like(points)
        loss[rows], gradient[rows, 0] = self._loss_and_gradient(rows, points[rows, 0].to(self._model.device))
        gradient = gradient.where(self.movable, 0)
        self.blind &= unusable(gradient)
        penalty, penalty_gradient = _penalty(region.schema, points)
        gradient = ((gradient - penalty_gradient) * region.schema.scale).nan_to_num(0, 0, 0)
        # A push against a bound would use up a step's length and move nothing.
        blocked = ((points <= region.low) & (gradient < 0)) | ((points >= region.high) & (gradient > 0))
        return loss - penalty.float(), gradient.masked_fill(blocked | ~self.movable, 0)

    def _loss_and_gradient(self, rows: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        goal = self._goal[rows]
        logits, gradients = self._model.logits_and_gradient(points, goal, log_odds_loss)
        self.queries[rows] += 1
        return goal.smooth_margin(logits).cpu(), gradients.cpu()

    def _direction(self, gradient: Tensor) -> Tensor:
        if self._region.norm == "l2":
            return (gradient / gradient.norm(dim=2, keepdim=True)).nan_to_num(0)
        return gradient.sign()

    def _projected(self, points: Tensor, gradient: Tensor) -> Tensor:
        region = self._region
        changes = region.schema.changes(points.clamp(region.low, region.high), region.clean)
        at_bound = (gradient == 0) & (changes != 0)
        # In L0 the changes stay that gain the most. One that has reached its bound has been worth the most so far.
        gains = gradient * changes
        if region.norm == COST:
            gains = (gains / region.schema.costs(points.clamp(region.low, region.high), region.clean)).nan_to_num(0)
        return region.projected(points, gains.masked_fill(at_bound, torch.inf))

    def _try(self, candidates: Tensor) -> None:
        rows = (self._region.contains(candidates)[:, 0] & ~self.broken).nonzero()[:, 0]
        if not len(rows):
            return
        logits = self._model.logits(candidates[rows, 0].to(self._model.device))
        self.queries[rows] += 1
        self.rows[rows] = candidates[rows, 0]
        self.tried[rows] |= ((candidates - self._region.clean)[rows, 0].abs() > 0).any(1)
        self.broken[rows] = self._goal[rows].reached(logits).cpu()
        self.unanswered[rows] |= ~logits.isfinite().all(1).cpu()


class _Stage(_Descent):
    """The loss is the margin as a share of the first one, so that the penalties weigh the same at any scale."""

    def __init__(self, asking: Asking) -> None:
        model = replace(asking.model, draws=_draws(asking.model))
        super().__init__(model, asking.goal.to(model.device), asking.region)
        self._asking = asking
        self._units = torch.full((len(asking.goal),), torch.nan)
        self.broken = ~asking.goes_on

    def _loss_and_gradient(self, rows: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        goal = self._goal[rows]
        logits, gradients = self._model.logits_and_gradient(points, goal, margin_loss)
        self._asking.queries[rows] += self._model.draws
        margins = goal.margin(logits).cpu()
        units = self._units[rows] = self._units[rows].where(self._units[rows] > 0, margins.abs())
        return margins / units, gradients.cpu() / units[:, None]

    def _try(self, candidates: Tensor) -> None:
        rows = (~self.broken).nonzero()[:, 0]
        self._asking.ask(rows, candidates[rows], self._region.contains(candidates)[rows])
        self.broken = ~self._asking.is_open | (self._asking.left <= self._model.draws)


@torch.enable_grad()
def _penalty(schema: Schema, points: Tensor) -> tuple[Tensor, Tensor]:
    points = points.detach().requires_grad_()
    total = (points * 0).nan_to_num(0).sum((1, 2))
    for constraint in schema.constraints:
        total = total + constraint.formula.violation(points)[:, 0].nan_to_num(0, 0, 0)
    (gradient,) = torch.autograd.grad(total.sum(), points)
    return total.detach(), gradient.nan_to_num(0, 0, 0)
