"""Projected gradient descent (Madry et al. 2018)."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, Self

import torch
from torch import Tensor

from harness.attacks.base import Proposal, Targets, Traits, per_row, unit_length, without_blocked
from harness.attacks.gradients import GradientAttack, log_odds_loss, margin_loss, unusable
from harness.attacks.noise import gaussian_rows
from harness.budgets import Budget, Norm
from harness.fields import Count, Positive
from harness.models.classifier import Classifier
from harness.models.goals import reached

LOSSES = {"ce": log_odds_loss, "margin": margin_loss}


class Descent(GradientAttack):
    """Random starts, then steps of `step_size` × the budget. By default they add up to 2.5 budgets."""

    norms = ("linf", "l2")
    norm: Norm = "linf"
    steps: Count = 20
    restarts: Count = 1
    step_size: Positive | None = None
    loss: Literal["ce", "margin"] = "ce"
    targeted: bool = False

    def descend(
        self,
        model: Classifier,
        targets: Targets,
        budget: float,
        *,
        leave_early: bool,
        report: Callable[[float], None],
        skipped: Tensor | None = None,
    ) -> tuple[Proposal, Tensor]:
        """Also returns which rows were fooled. Without `leave_early`, each row gets its highest-loss iterate."""
        loss, step = LOSSES[self.loss], budget * (self.step_size or 2.5 / self.steps)
        best, queries = targets.inputs.clone(), torch.zeros_like(targets.goals)
        best_loss = torch.full_like(queries, -torch.inf, dtype=best.dtype)
        fooled = torch.zeros_like(queries, dtype=torch.bool)
        blind = ~fooled if skipped is None else ~skipped
        for restart in range(self.restarts):
            rows = (~fooled if skipped is None else ~fooled & ~skipped).nonzero()[:, 0]
            if not len(rows):
                break
            ball, goals = _Ball(targets.inputs[rows], budget, self.norm), targets.goals[rows]
            points = ball.random_point(gaussian_rows(targets.seeds[rows.cpu().numpy()], restart, ball.centre))
            for index in range(self.steps + 1):
                if index == self.steps and not model.random:
                    logits, gradient = model.logits(points), None
                else:
                    logits, gradient = model.logits_and_gradient(points, goals, loss)
                queries[rows] += 1
                if gradient is not None and blind[rows].any():
                    blind[rows] &= unusable(gradient)
                if leave_early:
                    kept = reached(logits, goals)
                    fooled[rows] = kept
                else:
                    losses = loss(logits, goals)
                    kept = losses > best_loss[rows]
                    best_loss[rows[kept]] = losses[kept]
                best[rows[kept]] = points[kept]
                if gradient is None:
                    break
                points = ball.step(points, gradient.nan_to_num_(0, 0, 0), step)
                if leave_early and kept.any():
                    stay = (~kept).nonzero()[:, 0]
                    rows, goals, points, ball = rows[stay], goals[stay], points[stay], ball.rows(stay)
                    if not len(rows):
                        break
                report((restart + index / (self.steps + 1)) / self.restarts)
        return Proposal(best, queries * model.draws, blind), fooled


class PGD(Descent):
    """A row leaves at its first success, except on a random model, where one lucky draw proves nothing.

    With `skip_survived`, budgets run from the largest down, and a row that survives one is assumed to
    survive the smaller ones. The result then depends on the other budgets, which `grid` records.
    """

    kind = "pgd"
    skip_survived: bool = False
    grid: tuple[Budget, ...] = ()

    @property
    def traits(self) -> Traits:
        return Traits(norm=self.norm, access="gradients", targeted=self.targeted)

    def for_budgets(self, budgets: Sequence[float]) -> Self:
        grid = tuple(sorted({*self.grid, *budgets} - {0})) if self.skip_survived else ()
        return self.model_copy(update={"grid": grid})

    def propose(self, model: Classifier, targets: Targets, budgets: Sequence[float]) -> Iterator[Proposal]:
        descending = sorted({*budgets, *(each for each in self.grid if each > budgets[0])}, reverse=True)
        proposals, survived = {}, None
        for done, budget in enumerate(descending):

            def report(share: float, done: int = done) -> None:
                targets.report((done + share) / len(descending))

            proposals[budget], fooled = self.descend(
                model, targets, budget, leave_early=not model.random, report=report, skipped=survived
            )
            if self.skip_survived and not model.random:
                survived = ~fooled & ~torch.as_tensor(proposals[budget].inconclusive)
        yield from (proposals[budget] for budget in budgets)


class _Ball:
    """The inputs within a budget of each row's original, and inside [0, 1]."""

    def __init__(self, centre: Tensor, radius: float, norm: Norm) -> None:
        self.centre, self._radius, self._norm = centre, radius, norm

    def rows(self, kept: Tensor) -> "_Ball":
        return _Ball(self.centre[kept], self._radius, self._norm)

    def random_point(self, gaussian: Tensor) -> Tensor:
        if self._norm == "linf":
            return self._projected(gaussian.mul_(0.5**0.5).erf_().mul_(self._radius))
        return self._projected(unit_length(gaussian) * self._radius)

    def step(self, points: Tensor, gradient: Tensor, size: float) -> Tensor:
        if self._norm == "linf":
            return self._projected(gradient.sign_().mul_(size).add_(points).sub_(self.centre))
        gradient = without_blocked(gradient, points)
        return self._projected(unit_length(gradient).mul_(size).add_(points).clamp_(0, 1).sub_(self.centre))

    def _projected(self, offset: Tensor) -> Tensor:
        if self._norm == "linf":
            offset.clamp_(-self._radius, self._radius)
        else:
            offset.mul_(per_row((self._radius / offset.flatten(1).norm(dim=1)).clamp_max(1), offset))
        return offset.add_(self.centre).clamp_(0, 1)
