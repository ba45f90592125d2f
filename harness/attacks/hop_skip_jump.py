"""HopSkipJump (Chen et al. 2020): estimate the boundary's normal from labels, step along it, bisect back."""

import itertools
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from harness.attacks.base import AttackBatch, Proposal, Traits, distances, per_row, unit_length
from harness.attacks.black_box import LabelAttack
from harness.attacks.method import Method
from harness.attacks.noise import gaussian_rows
from harness.attacks.starts import BISECTIONS, bisect, blend_towards_originals, find_starts
from harness.core.budgets import Norm
from harness.core.fields import Count
from harness.models.classifier import Classifier

# As a share of the L2 distance. It must reach across the gap that bisection leaves.
PROBE_RADIUS = 0.1
MAX_HALVINGS = 8


class HopSkipJump(LabelAttack):
    """Step t spends `probes` × √t queries on the normal. A row stops when it cannot afford another step."""

    kind = "hop_skip_jump"
    norms = ("l2", "linf")
    norm: Norm = "l2"
    queries: Count = 5000
    probes: Count = 30

    @property
    def traits(self) -> Traits:
        method = Method(starts_adversarial=True, stops_early=True, query_limit=self.queries)
        return Traits(
            norm=self.norm,
            access="labels",
            targeted=self.targeted,
            minimises=True,
            needs_pool=True,
            method=method,
        )

    def propose(self, model: Classifier, targets: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        (stop,) = budgets
        starts = blend_towards_originals(model, targets, find_starts(model, targets, self.queries), self.norm)
        points, best, queries = starts.inputs.clone(), starts.inputs.clone(), starts.queries.clone()
        best_distance = distances(best, targets.inputs, self.norm)
        rows = starts.found.nonzero()[:, 0]
        for step in itertools.count(1):
            probes = int(self.probes * math.sqrt(step))
            affordable = queries[rows] + probes + MAX_HALVINGS + BISECTIONS <= self.queries
            rows = rows[affordable & (best_distance[rows] > stop)]
            if not len(rows):
                break
            originals, goals = targets.inputs[rows], targets.goals[rows]
            normal = self._normal(model, targets, rows, points[rows], step, probes)
            size = distances(points[rows], originals, self.norm) / math.sqrt(step)
            ahead, tries = _step_inside(model, points[rows], normal * per_row(size, normal), goals)
            points[rows] = bisect(model, ahead, originals, goals, self.norm)
            queries[rows] += probes + tries + BISECTIONS

            distance = distances(points[rows], originals, self.norm)
            closer = rows[distance < best_distance[rows]]
            best[closer] = points[closer]
            best_distance[rows] = torch.minimum(distance, best_distance[rows])
            targets.report(1 - float((self.queries - queries[rows]).sum()) / (len(targets) * self.queries))
        # Every kept point is misclassified.
        yield Proposal(best, queries, no_start=~starts.found, claimed=starts.found)

    def _normal(
        self, model: Classifier, targets: AttackBatch, rows: Tensor, points: Tensor, step: int, probes: int
    ) -> Tensor:
        """Of unit length in the attack's norm."""
        seeds, goals = targets.seeds[rows.cpu().numpy()], targets.goals[rows]
        scale = PROBE_RADIUS * distances(points, targets.inputs[rows], "l2") / math.sqrt(points[0].numel())
        total, signed, votes = torch.zeros_like(points), torch.zeros_like(points), torch.zeros_like(scale)
        for index in range(probes):
            probe = (
                gaussian_rows(seeds, step << 32 | index, points).mul_(per_row(scale, points)).add_(points).clamp_(0, 1)
            )
            vote = model.fooled(probe, goals) * 2.0 - 1
            total += probe.sub_(points)
            signed.addcmul_(probe, per_row(vote, probe))
            votes += vote
        # Taking out the mean vote lowers the variance, unless the votes are all alike and nothing would be left.
        normal = signed - total * per_row((votes / probes).where(votes.abs() < probes, 0), total)
        return normal.sign_() if self.norm == "linf" else unit_length(normal)


def _step_inside(model: Classifier, points: Tensor, step: Tensor, goals: Tensor) -> tuple[Tensor, Tensor]:
    """Halve each row's step until it stays misclassified. Also returns the queries that took."""
    ahead, tries = points.clone(), torch.zeros_like(goals)
    rows = torch.arange(len(points), device=points.device)
    for halvings in range(MAX_HALVINGS):
        candidates = (points[rows] + step[rows] / 2**halvings).clamp_(0, 1)
        fooled = model.fooled(candidates, goals[rows])
        tries[rows] += 1
        ahead[rows[fooled]] = candidates[fooled]
        if not len(rows := rows[~fooled]):
            break
    return ahead, tries
