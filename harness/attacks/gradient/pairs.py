"""Gradient ascent on (sample, class) pairs."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.attacks.black_box.starts import BISECTIONS, bisect
from harness.attacks.gradient.ball import Ball, SparseBall, ball_around
from harness.attacks.gradient.blur import Blur
from harness.attacks.gradient.flat_values import are_flat, best_leaps, filled_in
from harness.attacks.gradient.pair_records import PairRecords, counts, finite_leads
from harness.attacks.gradient.round import FIRST_STEP, Round
from harness.attacks.gradients import Loss, margin_loss, scale_free_loss, unusable
from harness.attacks.noise import gaussian_rows
from harness.core.seeds import keyed_seeds
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, Report
from harness.protocol.distances import L2, TINY, per_row
from harness.protocol.goal import Goal
from harness.protocol.rows import flagged

# The share of its direction that a step passes on to the next.
MOMENTUM = 0.5
# In L1 and L0, a longer step on a noisy gradient would throw out the few values that a run has found.
BLURRED_SPARSE_STEP = 0.6
# The deviation of the noise that finds leaps, in widths of the bounds.
LEAP_BLUR = 0.3
# A leap is worth a run if it gains this share of the margin that its pair has left.
LEAST_LEAP_GAIN = 0.3
# A diversified start takes this many steps towards a random mixture of the outputs (Tashiro, Song and Ermon 2020).
DIVERSIFYING_STEPS = 2
# The step that tests a gradient, in budgets.
TRIAL_STEP = 0.05
# A blurred run takes its gradients at noisy points for this share of its steps. The noise fades to zero at its end.
BLURRED_SHARE = 0.8
INFLATED_SHARE = 0.6
# So many steps along one gradient come close to the best point for it.
BOUNDARY_STEPS = 20
# A broken row takes this many more steps, so that its example also fools a model that differs a little.
DEEPENING_STEPS = 2


class Pairs(PairRecords):
    def __init__(self, model: Classifier, batch: AttackBatch, budget: float) -> None:
        super().__init__(model, batch)
        self._budget = budget
        # Whether no gradient has been of use so far.
        self.blind = torch.ones_like(self.fooled)
        # It tells each round's noise from that of the others.
        self._rounds = 0
        # The margin's gradient at the clean sample, for the rows on which a run has taken it.
        self._clean_gradients = torch.zeros_like(batch.inputs)
        self._has_clean_gradient = batch.filled(False)

    def foretold(self) -> Tensor:
        """Return, per row, the share of its clean margin that one whole step would close if the model were linear."""
        inputs, gradient = self._batch.inputs, self._clean_gradients
        rows = (~(self._has_clean_gradient | self.fooled) | self._model.random).nonzero()[:, 0]
        if len(rows):
            gradient[rows] = self._model.gradient(inputs[rows], self._batch.goal[rows], margin_loss)
        gradient.nan_to_num_(0, 0, 0)
        step = self._ball(torch.arange(len(inputs), device=inputs.device)).step(inputs, gradient.clone(), 1) - inputs
        self.queries += self._model.draws * ~self.fooled
        return (gradient * step).flatten(1).sum(1) / -self._clean_leads.amax(1).clamp_max(-TINY)

    def run_untargeted(self, steps: int) -> None:
        """Climb against all classes at once, which breaks the weak samples at the least cost."""
        self._run_untargeted(steps, 0)
        self._confirm()

    def try_blur(self, steps: int, blur: float, share: float) -> tuple[Tensor, Tensor]:
        """Make one blurred run against all classes.

        Returns the rows on which it led further than the true gradient, and those on which it got this share as far.
        """
        before = self._best_leads.amax(1)
        leads = self._run_untargeted(steps, blur)
        self._confirm()
        # On a random model, a second try could not be told from a lucky draw.
        is_near = (self.closed_by(leads) >= share * self.closed_by(before)) & (not self._model.random)
        return leads > before, is_near

    def run(self, plan: Round, among: Tensor, report: Report = lambda share: None) -> None:
        """`among` flags the rows that may take part."""
        self._rounds += 1
        tries = max(1, plan.starts, len(plan.blurs))
        (rows, classes, starts), keys = flagged(self._entrants(plan, among)[:, :, None].expand(-1, -1, tries))
        for part in self._parts(keys[0], plan.draws):
            seeds = keyed_seeds(self._batch.seeds[keys[0, part]], self._rounds, *keys[1:, part])
            points = self._diversified(rows[part], seeds) if plan.starts else self._batch.inputs[rows[part]]
            if plan.resumes:
                points = self._best_points(rows[part], classes[part])
            if plan.from_boundary:
                points = self._as_on_the_boundary(rows[part], classes[part])
            blur = None
            if plan.blurs:
                deviations = points.new_tensor(plan.blurs)[starts[part]]
                blur = Blur(deviations, seeds, self._batch.bounds, plan.draws, is_mirrored=plan.evens_out)
            goal = self._batch.goal[rows[part]].via(classes[part])
            self._ascend(rows[part], points, goal, margin_loss, plan, blur, seeds if plan.fills_in else None)
            report(part.stop / len(rows))
        self._confirm()

    def leap(self, plan: Round, among: Tensor) -> Tensor:
        """Run from the leaps that promise enough, and return the rows that had one."""
        self._rounds += 1
        batch, has_leapt = self._batch, torch.zeros_like(self.fooled)
        length = min(self._budget, plan.leap_length * float(batch.bounds.width))
        (all_rows, all_classes), keys = flagged(self._entrants(plan, among))
        for part in self._parts(keys[0], plan.leaps):
            rows, classes = all_rows[part], all_classes[part]
            seeds = keyed_seeds(batch.seeds[keys[0, part]], self._rounds, keys[1, part])
            points = self._best_points(rows, classes)
            blur = Blur(points.new_full((len(rows),), LEAP_BLUR), seeds, batch.bounds, plan.draws)
            goal = batch.goal[rows].via(classes)
            leaps, gains, queries = best_leaps(self._model, points, goal, blur, length, plan.leaps)
            self.queries.index_add_(0, rows, torch.full_like(rows, queries))
            pairs, numbers = (gains > -LEAST_LEAP_GAIN * self._best_leads[rows, classes, None]).nonzero().T
            if len(pairs):
                has_leapt[rows[pairs]] = True
                starts = self._ball(rows[pairs]).nearest(leaps[pairs, numbers])
                self._ascend(rows[pairs], starts, goal[pairs], margin_loss, plan, None)
        return has_leapt

    def flat_share(self) -> Tensor:
        """Return, per unbroken row, the share of its values that have no slope at its best point."""
        rows, shares = (~self.fooled).nonzero()[:, 0], torch.zeros_like(self._point_leads)
        if len(rows):
            gradient = self._model.gradient(self.points[rows], self._batch.goal[rows], margin_loss)
            shares[rows] = are_flat(gradient).flatten(1).to(shares.dtype).mean(1)
            self.queries[rows] += 1
        return shares

    def deepen(self) -> None:
        rows = self.fooled.nonzero()[:, 0]
        if self._model.random or not len(rows):
            return
        ball, goal, points = self._ball(rows), self._batch.goal[rows], self.points[rows]
        best = torch.full_like(self._point_leads[rows], -torch.inf)
        for step in range(DEEPENING_STEPS + 1):
            logits, gradient = self._model.logits_and_gradient(points, goal, margin_loss)
            leads = finite_leads(logits, goal).amax(1)
            self.points[rows] = points.where(per_row(leads > best, points), self.points[rows])
            best = best.maximum(leads)
            points = ball.step(points, gradient, 0.5 ** (step + 1))
        self.queries[rows] += DEEPENING_STEPS + 1

    def kept_promise(self, rows: Tensor, seeds: NDArray[np.uint64]) -> Tensor:
        """Return, for these rows, the gain of a small step as a share of the gain that the gradient predicts."""
        ball = self._ball(rows)
        goal = self._batch.goal[rows]
        start = ball.random_point(gaussian_rows(seeds, 0, ball.centre))
        logits, gradient = self._model.logits_and_gradient(start, goal, margin_loss)
        end = start + TRIAL_STEP * (ball.step(start, gradient.clone(), 1) - start)
        gain = goal.margin(self._model.logits(end)) - goal.margin(logits)
        self.queries[rows] += 2
        return (gain / (gradient * (end - start)).flatten(1).sum(1)).nan_to_num(0, 0, 0)

    def _run_untargeted(self, steps: int, blur: float) -> Tensor:
        """Returns each row's highest lead at its first point without noise."""
        (survivors,), (numbers,) = flagged(~self.fooled)
        leads = torch.full_like(self._point_leads, -torch.inf)
        for part in self._parts(numbers):
            rows = survivors[part]
            seeds = self._batch.seeds[numbers[part]]
            noise = Blur(leads.new_full((len(rows),), blur), seeds, self._batch.bounds) if blur else None
            inputs, goal = self._batch.inputs[rows], self._batch.goal[rows]
            leads[rows] = self._ascend(rows, inputs, goal, scale_free_loss, Round(0, steps), noise)
        return leads

    def _parts(self, rows: NDArray[np.int64], draws: int = 1) -> Iterator[slice]:
        """Batches of pairs. A row's pairs stay together, so that its first success does not depend on other rows."""
        listed = rows.tolist()
        cuts = [0]
        for index in range(1, len(listed)):
            if listed[index] != listed[index - 1] and (index - cuts[-1]) * draws >= 2 * self._model.batch_size:
                cuts.append(index)
        return (slice(start, stop) for start, stop in pairwise([*cuts, len(listed)]) if stop > start)

    def _ball(self, rows: Tensor) -> Ball | SparseBall:
        return ball_around(self._batch.inputs[rows], self._budget, self._batch.continuous_threat)

    def _best_points(self, rows: Tensor, classes: Tensor) -> Tensor:
        """Only a row's nearest pair has a best point. The others get the clean sample."""
        inputs = self._batch.inputs[rows]
        return self.points[rows].where(per_row(self._best_leads[rows].argmax(1) == classes, inputs), inputs)

    def _diversified(self, rows: Tensor, seeds: NDArray[np.uint64]) -> Tensor:
        ball = self._ball(rows)
        points = ball.random_point(gaussian_rows(seeds, 0, ball.centre))
        mixture = gaussian_rows(seeds, 1, self._best_leads[rows])
        for _ in range(DIVERSIFYING_STEPS):
            points = ball.step(points, self._model.gradient(points, mixture, _mixture_loss), 1)
        self.queries.index_add_(0, rows, torch.full_like(rows, DIVERSIFYING_STEPS * self._model.draws))
        return points

    def _as_on_the_boundary(self, rows: Tensor, classes: Tensor) -> Tensor:
        """However flat a model is around a sample, it has a slope on the way to a sample of another class."""
        batch, ball = self._batch, self._ball(rows)
        is_of_class = batch.goal[rows].reached_via(classes, self._model.logits(batch.pool))
        others, goal = batch.pool[is_of_class.long().argmax(1)], batch.goal[rows]
        boundary = bisect(self._model, others, ball.centre, goal, L2, batch.bounds)
        gradient = self._model.gradient(boundary, goal, margin_loss)
        self.queries.index_add_(0, rows, torch.full_like(rows, 1 + BISECTIONS + self._model.draws))
        points = ball.centre
        for _ in range(BOUNDARY_STEPS):
            points = ball.step(points, gradient.clone(), FIRST_STEP)
        return points

    def _ascend(
        self,
        rows: Tensor,
        points: Tensor,
        goal: Goal,
        loss: Loss,
        plan: Round,
        blur: Blur | None,
        filling_seeds: NDArray[np.uint64] | None = None,
    ) -> Tensor:
        """Make one run for each entry of `rows`. All of a row's runs end once one of them has broken it.

        Returns each run's highest lead at its first point without noise.
        """
        ball, steps = self._ball(rows), plan.steps
        direction = torch.zeros_like(points)
        blurred_steps = (steps - 1 if plan.evens_out else int(BLURRED_SHARE * steps)) if blur else 0
        sparse_step = plan.first_sparse_step or (BLURRED_SPARSE_STEP if blur else plan.first_step)
        first_step = sparse_step if isinstance(ball, SparseBall) else plan.first_step
        for step in range(steps):
            if blur and step < blurred_steps:
                gradient = blur.gradient(self._model, points, goal, loss, step, 1 - step / steps)
                self.queries.index_add_(0, rows, torch.full_like(rows, blur.draws * self._model.draws))
                excess = (plan.inflation - 1) * max(0, 1 - (step + 1) / (INFLATED_SHARE * steps))
                ball = replace(ball, radius=self._budget * (1 + excess))
            else:
                logits, gradient = self._model.logits_and_gradient(points, goal, loss)
                leads, hits = self._record(rows, logits)
                if plan.foretells and not step:
                    self._keep_clean_gradients(rows, goal, logits, gradient)
                if step == blurred_steps:
                    first_leads = leads
                self.blind &= counts(rows, ~unusable(gradient), len(self.blind)) == 0
                # This is the step's one wait for the device.
                staying = (~self.fooled[rows]).nonzero()[:, 0]
                if len(staying) < len(rows):
                    self._keep_best(rows, points, leads.masked_fill(hits, torch.inf))
                    if not len(staying):
                        return first_leads
                    rows, points, gradient, direction, centre = (
                        each.index_select(0, staying) for each in (rows, points, gradient, direction, ball.centre)
                    )
                    goal, ball = goal[staying], replace(ball, centre=centre)
                    filling_seeds = None if filling_seeds is None else filling_seeds[staying.cpu().numpy()]
                if filling_seeds is not None:
                    elsewhere = ball.random_point(gaussian_rows(filling_seeds, step, points))
                    gradient = filled_in(self._model, points, goal, gradient, elsewhere)
                    self.queries.index_add_(0, rows, torch.ones_like(rows))
            direction = ball.scaled(gradient.nan_to_num_(0, 0, 0), points).add_(direction, alpha=MOMENTUM)
            points = ball.step(points, direction.clone(), first_step * (1 + math.cos(math.pi * step / steps)) / 2)
        logits = torch.stack([self._model.logits(points) for _ in range(self._model.draws)]).mean(0)
        leads, hits = self._record(rows, logits)
        self._keep_best(rows, points, leads.masked_fill(hits, torch.inf))
        return first_leads

    def _keep_clean_gradients(self, rows: Tensor, goal: Goal, logits: Tensor, gradient: Tensor) -> None:
        """The margin has the gradient of the one pair whose lead it equals. At a tie it has that of none."""
        is_as_high = finite_leads(logits, self._batch.goal[rows]) >= goal.margin(logits)[:, None]
        is_nearest = is_as_high.sum(1) == 1
        self._clean_gradients.index_add_(0, rows, gradient.where(per_row(is_nearest, gradient), 0))
        self._has_clean_gradient |= counts(rows, is_nearest, len(self.fooled)) > 0


def _mixture_loss(logits: Tensor, mixture: Tensor) -> Tensor:
    return (logits * mixture).sum(1)
