"""A search on labels that draws changes in a wider budget, learns from those that are mistakes, and narrows it again.

A walk sees only the piece of the boundary that it stands on. These draws also see past its steps.
"""

import torch
from torch import Tensor

from harness.attacks.noise import gaussian_rows
from harness.core.seeds import keyed_seeds
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, Proposal
from harness.protocol.distances import L2, TINY, per_row

NORMS = ("linf", "l2")
DRAWS = 50
# The first radius, in budgets. It then moves at this pace, so that this share of the draws are mistakes.
FIRST_WIDTH = 4
PACE = 0.5
AIM = 0.25
RATE = 1.5


def widen_and_learn(model: Classifier, batch: AttackBatch, budget: float, left: Tensor) -> Proposal:
    """`left` holds each row's queries."""
    found, fooled, queries = batch.inputs.clone(), batch.filled(False), batch.filled(0)
    means, radii = torch.zeros_like(found), batch.filled(FIRST_WIDTH * float(budget))
    seeds = keyed_seeds(batch.seeds, "widening")
    for number in range(int(left.max()) // DRAWS):
        rows = (~fooled & (queries + DRAWS <= left)).nonzero()[:, 0]
        if not len(rows):
            break
        clean, mean, radius = batch.inputs[rows], means[rows], radii[rows]
        goal, row_seeds = batch.goal[rows], seeds[rows.cpu().numpy()]
        sums, totals, hits = torch.zeros_like(mean), torch.zeros_like(mean), torch.zeros_like(radius)
        for draw in range(DRAWS):
            # The first draw is the mean alone, and keeps to the budget.
            noise = gaussian_rows(row_seeds, number * DRAWS + draw, mean) * bool(draw)
            size = radius if draw else torch.full_like(radius, budget)
            points = _along(batch, clean, mean + noise, size)
            is_mistake = goal.reached(model.logits(points))
            wins = is_mistake & (size <= budget)
            found[rows[wins]], fooled[rows[wins]] = points[wins], True
            sums += noise * per_row(is_mistake, noise)
            totals += noise
            hits += is_mistake
        queries[rows] += DRAWS
        share = hits / DRAWS
        means[rows] += (sums - totals * per_row(share, totals)) * (RATE / (AIM * DRAWS))
        radii[rows] = (radius * (PACE * (AIM - share)).exp()).clamp_min(budget)
    return Proposal(found, queries, claimed=fooled)


def _along(batch: AttackBatch, clean: Tensor, directions: Tensor, sizes: Tensor) -> Tensor:
    if batch.threat.norm == "linf":
        return batch.bounds.clip_(clean + directions.sign() * per_row(sizes, clean))
    directions = batch.bounds.without_blocked(directions, clean)
    return batch.bounds.clip_(clean + directions * per_row(sizes / L2.lengths(directions).clamp_min(TINY), clean))
