"""HopSkipJump: estimate the boundary's normal from labels, step along it, bisect back."""

import itertools
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from harness.attacks.black_box.base import LabelAttack
from harness.attacks.black_box.starts import BISECTIONS, bisect, blend_towards_originals, find_starts
from harness.attacks.noise import gaussian_rows
from harness.core.budgets import Norm
from harness.core.fields import Queries, Rounds
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, Proposal
from harness.protocol.distances import L2, per_row
from harness.protocol.rows import ActiveRows
from harness.protocol.traits import Method, Traits

# As a share of the L2 distance. It must reach across the gap that bisection leaves.
PROBE_RADIUS = 0.1
MAX_HALVINGS = 8


class HopSkipJump(LabelAttack):
    """HopSkipJump estimates the normal of the decision boundary from labels, steps along it, and bisects back to the
    boundary.

    A row stops when it cannot afford another step.

    Chen, Jordan and Wainwright 2020, "HopSkipJumpAttack: A Query-Efficient Decision-Based Attack",
    https://arxiv.org/abs/1904.02144

    Args:
        probes: How many queries estimate the normal in the first step. Step t takes √t times as many.
    """

    kind = "hop_skip_jump"
    request_keys = ("eps", "curve", "stop_early")
    norms = ("l2", "linf")
    norm: Norm = "l2"
    queries: Queries = 5000
    probes: Rounds = 30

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

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        (stop,) = budgets
        distance = batch.step_distance
        starts = blend_towards_originals(model, batch, find_starts(model, batch, self.queries), distance)
        points = starts.inputs.clone()
        best = starts.inputs.clone()
        best_length = batch.continuous_threat.distances(best, batch.inputs)
        queries = starts.queries.clone()
        active = ActiveRows(starts.found)
        for step in itertools.count(1):
            probes = int(self.probes * math.sqrt(step))
            affordable = queries + probes + MAX_HALVINGS + BISECTIONS <= self.queries
            active.keep((affordable & (best_length > stop))[active.indices])
            if not active:
                break
            rows = active.indices
            walking = batch.only(active)
            current = points[rows]
            normal = _normal(model, walking, current, step, probes)
            size = batch.continuous_threat.distances(current, walking.inputs) / math.sqrt(step)
            ahead, tries = _step_inside(model, walking, current, normal * per_row(size, normal))
            current = bisect(model, ahead, walking.inputs, walking.goal, distance, batch.bounds)
            points[rows] = current
            queries[rows] += probes + tries + BISECTIONS

            length = batch.continuous_threat.distances(current, walking.inputs)
            closer = rows[length < best_length[rows]]
            best[closer] = points[closer]
            best_length[rows] = torch.minimum(length, best_length[rows])
            batch.report(active.progress(float(queries[rows].sum()) / (len(active) * self.queries)))
        # Every kept point is misclassified.
        yield Proposal(best, queries, no_start=~starts.found, claimed=starts.found)


def _normal(model: Classifier, batch: AttackBatch, points: Tensor, step: int, probes: int) -> Tensor:
    """Return the boundary's normal at `points`, of length 1 in the threat's norm."""
    bounds = batch.bounds
    scale = per_row(PROBE_RADIUS * L2.lengths(points - batch.inputs) / math.sqrt(points[0].numel()), points)
    total = torch.zeros_like(points)
    signed = torch.zeros_like(points)
    votes = points.new_zeros(len(points))
    for index in range(probes):
        noise = gaussian_rows(batch.seeds, step << 32 | index, points)
        probe = bounds.clip_(noise.mul_(scale).add_(points))
        vote = batch.goal.reached(model.logits(probe)) * 2.0 - 1
        offset = probe.sub_(points)
        total += offset
        signed.addcmul_(offset, per_row(vote, offset))
        votes += vote
    # Taking out the mean vote lowers the variance, unless the votes are all alike and nothing would be left.
    mean_vote = torch.where(votes.abs() < probes, votes / probes, 0)
    return batch.step_distance.steepest_(signed - total * per_row(mean_vote, total))


def _step_inside(model: Classifier, batch: AttackBatch, points: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
    """Halve each row's step until it stays misclassified. Also returns the queries that took."""
    ahead = points.clone()
    tries = batch.filled(0)
    active = ActiveRows.all_of(points)
    for halvings in range(MAX_HALVINGS):
        rows = active.indices
        candidates = batch.bounds.clip_(points[rows] + step[rows] / 2**halvings)
        fooled = batch.goal[rows].reached(model.logits(candidates))
        tries[rows] += 1
        ahead[active.drop(fooled)] = candidates[fooled]
        if not active:
            break
    return ahead, tries
