"""Projected gradient descent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import model_validator
from torch import Tensor

from harness.attacks.gradient.ball import Ball
from harness.attacks.gradient.base import GradientAttack
from harness.attacks.gradients import log_odds_loss, margin_loss, unusable
from harness.attacks.noise import gaussian_rows
from harness.core.budgets import Budget, Norm
from harness.core.fields import Positive, Rounds, Steps, require_few_steps
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, Proposal, Report, part_of
from harness.protocol.distances import per_row
from harness.protocol.rows import ActiveRows
from harness.protocol.traits import Method, Traits

LOSSES = {"ce": log_odds_loss, "margin": margin_loss}


class Descent(GradientAttack):
    """Random starts, then gradient steps that are projected back into the budget.

    Args:
        steps: How many steps follow each start.
        restarts: How many random starts a sample gets.
        step_size: The size of a step, as a share of the budget. Default: 2.5 / `steps`.
        loss: The loss to climb: `ce` for cross-entropy, or `margin`.
    """

    norms = ("linf", "l2")
    norm: Norm = "linf"
    steps: Steps = 20
    restarts: Rounds = 1
    step_size: Positive | None = None
    loss: Literal["ce", "margin"] = "ce"
    targeted: bool = False

    @model_validator(mode="after")
    def _has_few_steps(self) -> Self:
        require_few_steps(self.steps, self.restarts, "restarts")
        return self

    def strongest(self, model: Classifier, batch: AttackBatch, budget: float, report: Report) -> Proposal:
        """Run every step, and give each row its highest-loss iterate, among those that reach its goal if any do."""
        ball = Ball(batch.inputs, budget, batch.step_distance, batch.bounds)
        loss = LOSSES[self.loss]
        best = batch.inputs.clone()
        best_loss = batch.filled(-torch.inf).to(best.dtype)
        fooled = batch.filled(False)
        blind = torch.ones_like(fooled)
        queries = batch.filled(0)
        for restart in range(self.restarts):
            points = ball.random_point(gaussian_rows(batch.seeds, restart, batch.inputs))
            for index in range(self.steps + 1):
                logits, gradient = model.logits_and_gradient(points, batch.goal, loss)
                blind &= unusable(gradient)
                queries += ~fooled
                losses = loss(logits, batch.goal)
                # On a random model, one lucky draw proves nothing.
                hits = torch.zeros_like(fooled) if model.random else batch.goal.reached(logits)
                better = torch.where(hits == fooled, losses > best_loss, hits)
                best = points.where(per_row(better, points), best)
                best_loss = losses.where(better, best_loss)
                fooled |= hits
                points = ball.step(points, gradient, self._step_share)
                report((restart + index / (self.steps + 1)) / self.restarts)
        return Proposal(best, queries * model.draws, no_gradient=blind)

    def first_success(
        self, model: Classifier, batch: AttackBatch, budget: float, report: Report, attacked: Tensor
    ) -> tuple[Proposal, Tensor]:
        """Return the first iterate that reaches its goal, for each row that is `attacked`, and which rows have one.

        Once few rows are left, several restarts share a batch. The result is that of running them in turn.
        """
        never = self.restarts * (self.steps + 1)
        found = _FirstSuccesses(batch.inputs.clone(), batch.filled(never), attacked.clone())
        started = 0
        while started < self.restarts:
            active = ActiveRows(attacked & (found.iterate == never))
            if not active:
                break
            together = max(1, model.batch_size // len(active)) if started else 1
            restarts = range(started, min(started + together, self.restarts))
            self._descend(model, batch, budget, report, active, restarts, found)
            started = restarts.stop
        queries = (found.iterate + 1).clamp_max(never).where(attacked, 0)
        return Proposal(found.inputs, queries, no_gradient=found.blind), found.iterate < never

    def _descend(
        self,
        model: Classifier,
        batch: AttackBatch,
        budget: float,
        report: Report,
        active: ActiveRows,
        restarts: range,
        found: "_FirstSuccesses",
    ) -> None:
        """Run these restarts of the active rows side by side, and write their successes into `found`."""
        seeds = active.of(batch.seeds)
        originals = batch.inputs[active.indices]
        noise = torch.cat([gaussian_rows(seeds, restart, originals) for restart in restarts])
        first_iterate = active.indices.new_tensor(restarts).repeat_interleave(len(active)) * (self.steps + 1)
        active.repeat(len(restarts))
        ball = Ball(batch.inputs[active.indices], budget, batch.step_distance, batch.bounds)
        goal = batch.goal[active.indices]
        points = ball.random_point(noise)
        any_blind = True
        for index in range(self.steps):
            logits, gradient = model.logits_and_gradient(points, goal, LOSSES[self.loss])
            if any_blind:
                found.note_gradients(active.indices, gradient)
            staying, any_blind = found.add(active.indices, points, goal.reached(logits), first_iterate + index)
            points = ball.step(points, gradient, self._step_share)
            if len(staying) < len(active):
                active.keep(staying)
                if not active:
                    return
                ball = replace(ball, centre=ball.centre[staying])
                goal = goal[staying]
                first_iterate = first_iterate[staying]
                points = points[staying]
            report((restarts.start + len(restarts) * index / (self.steps + 1)) / self.restarts)
        # The last iterate needs no gradient.
        found.add(active.indices, points, goal.reached(model.logits(points)), first_iterate + self.steps)

    @property
    def _step_share(self) -> float:
        return self.step_size or 2.5 / self.steps


class PGD(Descent):
    """Projected gradient descent starts at a random point, and takes gradient steps that are projected back into the
    budget.

    Madry, Makelov, Schmidt, Tsipras and Vladu 2018, "Towards Deep Learning Models Resistant to Adversarial Attacks",
    https://arxiv.org/abs/1706.06083

    Args:
        stop_early: Leave a sample at its first success, unless the model is random. Calibration under attack needs
            `false`.
        skip_survived: Run the budgets from the largest down, and assume that a sample which survives one survives the
            smaller ones.
        grid: With `skip_survived`, all the budgets to descend through, since the result depends on them. Default: those
            of `attack.eps` and `attack.curve`.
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

    @property
    def passes_per_try(self) -> float:
        return self.steps * self.restarts

    def for_budgets(self, budgets: Sequence[float]) -> Self:
        grid = tuple(sorted({*self.grid, *budgets} - {0})) if self.skip_survived else ()
        return self.model_copy(update={"grid": grid})

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        larger = [budget for budget in self.grid if budget > budgets[0]]
        descending = sorted({*budgets, *larger}, reverse=True)
        proposals = {}
        attacked = batch.filled(True)
        for done, budget in enumerate(descending):
            report = part_of(batch.report, done, len(descending))
            if model.random or not self.stop_early:
                proposals[budget] = self.strongest(model, batch, budget, report)
                continue
            proposals[budget], fooled = self.first_success(model, batch, budget, report, attacked)
            if self.skip_survived:
                attacked = fooled | proposals[budget].no_gradient
        for budget in budgets:
            yield proposals[budget]


@dataclass(frozen=True)
class _FirstSuccesses:
    """The earliest success so far of each row of the batch."""

    inputs: Tensor
    # The number of the iterate, counted over all restarts from zero.
    iterate: Tensor
    # Whether no gradient has been of use so far.
    blind: Tensor

    def note_gradients(self, rows: Tensor, gradient: Tensor) -> None:
        usable = rows.new_zeros(len(self.blind)).index_add_(0, rows, (~unusable(gradient)).long())
        self.blind.logical_and_(usable == 0)

    def add(self, rows: Tensor, points: Tensor, hits: Tensor, iterate: Tensor) -> tuple[Tensor, bool]:
        """A row may be among `rows` several times, and keeps its earliest hit.

        Returns the positions of those that could still succeed before any other of their row, and whether any is blind.
        """
        self.iterate.scatter_reduce_(0, rows, iterate.where(hits, self.iterate[rows]), "amin")
        earliest = self.iterate[rows]
        # This is the step's one wait for the device.
        flags = torch.stack([iterate == earliest, iterate < earliest, self.blind[rows]]).cpu().numpy()
        is_first, goes_on, blind = flags
        if is_first.any():
            firsts = _positions(is_first, rows.device)
            self.inputs[rows[firsts]] = points[firsts]
        return _positions(goes_on, rows.device), bool(blind.any())


def _positions(flags: NDArray[np.bool_], device: torch.device) -> Tensor:
    return torch.from_numpy(np.flatnonzero(flags)).to(device, non_blocking=True)
