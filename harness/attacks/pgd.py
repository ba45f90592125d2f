"""Projected gradient descent (Madry et al. 2018)."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, Self

import torch
from torch import Tensor

from harness.attacks.base import AttackBatch, Proposal, Traits, per_row, unit_length, without_blocked
from harness.attacks.gradients import GradientAttack, log_odds_loss, margin_loss, unusable
from harness.attacks.method import Method
from harness.attacks.noise import gaussian_rows
from harness.core.budgets import Budget, Norm
from harness.core.fields import Count, Positive
from harness.models.classifier import Classifier
from harness.models.goals import reached

LOSSES = {"ce": log_odds_loss, "margin": margin_loss}
Report = Callable[[float], None]


class Descent(GradientAttack):
    """Random starts, then steps of `step_size` × the budget. By default they add up to 2.5 budgets."""

    norms = ("linf", "l2")
    norm: Norm = "linf"
    steps: Count = 20
    restarts: Count = 1
    step_size: Positive | None = None
    loss: Literal["ce", "margin"] = "ce"
    targeted: bool = False

    def strongest(self, model: Classifier, targets: AttackBatch, budget: float, report: Report) -> Proposal:
        """Run every step, and give each row its highest-loss iterate, among those that meet its goal if any do."""
        best, ball = targets.inputs.clone(), _Ball(targets.inputs, budget, self.norm)
        best_loss = torch.full_like(targets.goals, -torch.inf, dtype=best.dtype)
        fooled = torch.zeros_like(targets.goals, dtype=torch.bool)
        blind, queries = ~fooled, torch.zeros_like(targets.goals)
        for restart in range(self.restarts):
            points = ball.random_point(gaussian_rows(targets.seeds, restart, ball.centre))
            for index in range(self.steps + 1):
                logits, gradient = model.logits_and_gradient(points, targets.goals, LOSSES[self.loss])
                blind &= unusable(gradient)
                queries += ~fooled
                # On a random model, one lucky draw proves nothing.
                losses, hits = (
                    LOSSES[self.loss](logits, targets.goals),
                    reached(logits, targets.goals) & (not model.random),
                )
                better = torch.where(hits == fooled, losses > best_loss, hits)
                best[better], best_loss[better], fooled = points[better], losses[better], fooled | hits
                points = ball.step(points, gradient, self._step_share)
                report((restart + index / (self.steps + 1)) / self.restarts)
        return Proposal(best, queries * model.draws, no_gradient=blind)

    def first_success(
        self, model: Classifier, targets: AttackBatch, budget: float, report: Report, wanted: Tensor
    ) -> tuple[Proposal, Tensor]:
        """Each wanted row's first iterate that meets its goal, and which rows have one.

        Once few rows are left, several restarts share a batch. The result is that of running them in turn.
        """
        best, blind, never = targets.inputs.clone(), wanted.clone(), self.restarts * (self.steps + 1)
        # Counted over all restarts, from zero.
        first_iterate = torch.full_like(targets.goals, never)
        started = 0
        while started < self.restarts and len(rows := (wanted & (first_iterate == never)).nonzero()[:, 0]):
            together = max(1, model.batch_size // len(rows)) if started else 1
            restarts = range(started, min(started + together, self.restarts))
            seeds, originals = targets.seeds[rows.cpu().numpy()], targets.inputs[rows]
            noise = torch.cat([gaussian_rows(seeds, restart, originals) for restart in restarts])
            iterate = rows.new_tensor(restarts).repeat_interleave(len(rows)) * (self.steps + 1)
            rows = rows.repeat(len(restarts))
            ball, goals = _Ball(targets.inputs[rows], budget, self.norm), targets.goals[rows]
            points = ball.random_point(noise)
            for index in range(self.steps + 1):
                if index == self.steps:
                    logits, gradient = model.logits(points), None
                else:
                    logits, gradient = model.logits_and_gradient(points, goals, LOSSES[self.loss])
                    if blind[rows].any():
                        blind[rows[~unusable(gradient)]] = False
                if any_hit := (hits := reached(logits, goals)).any():
                    first_iterate.scatter_reduce_(0, rows[hits], iterate[hits] + index, "amin")
                    earliest = first_iterate[rows] == iterate + index
                    best[rows[earliest]] = points[earliest]
                if gradient is None:
                    break
                points = ball.step(points, gradient, self._step_share)
                if any_hit:
                    stay = (iterate + index < first_iterate[rows]).nonzero()[:, 0]
                    rows, goals, iterate, points = (each[stay] for each in (rows, goals, iterate, points))
                    ball = ball.rows(stay)
                    if not len(rows):
                        break
                report((started + len(restarts) * index / (self.steps + 1)) / self.restarts)
            started = restarts.stop
        queries = (first_iterate + 1).clamp_max(never) * wanted
        return Proposal(best, queries, no_gradient=blind), first_iterate < never

    @property
    def _step_share(self) -> float:
        return self.step_size or 2.5 / self.steps


class PGD(Descent):
    """A row leaves at its first success, unless `stop_early` is off or the model is random.

    With `skip_survived`, budgets run from the largest down, and a row that survives one is assumed to
    survive the smaller ones. The result then depends on the other budgets, which `grid` records.
    """

    kind = "pgd"
    stop_early: bool = True
    skip_survived: bool = False
    grid: tuple[Budget, ...] = ()

    @property
    def traits(self) -> Traits:
        method = Method(
            iterative=True,
            scale_free=True,
            draws=self.eot,
            naive=self.naive,
            steps_per_restart=self.steps,
            skips_survivors=self.skip_survived,
        )
        return Traits(
            norm=self.norm,
            access="gradients",
            targeted=self.targeted,
            runs_to_the_end=not self.stop_early,
            method=method,
        )

    def for_budgets(self, budgets: Sequence[float]) -> Self:
        grid = tuple(sorted({*self.grid, *budgets} - {0})) if self.skip_survived else ()
        return self.model_copy(update={"grid": grid})

    def propose(self, model: Classifier, targets: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        descending = sorted({*budgets, *(each for each in self.grid if each > budgets[0])}, reverse=True)
        proposals, wanted = {}, torch.ones_like(targets.goals, dtype=torch.bool)
        for done, budget in enumerate(descending):

            def report(share: float, done: int = done) -> None:
                targets.report((done + share) / len(descending))

            if model.random or not self.stop_early:
                proposals[budget] = self.strongest(model, targets, budget, report)
                continue
            proposals[budget], fooled = self.first_success(model, targets, budget, report, wanted)
            if self.skip_survived:
                wanted = fooled | proposals[budget].no_gradient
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

    def step(self, points: Tensor, gradient: Tensor, share: float) -> Tensor:
        """By a share of the radius. Uses up `gradient`."""
        gradient, size = gradient.nan_to_num_(0, 0, 0), share * self._radius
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
