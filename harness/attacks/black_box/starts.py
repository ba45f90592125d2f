"""Starting points that already reach their goal, for attacks that walk towards the original."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from harness.core.seeds import keyed_seeds
from harness.models.classifier import Classifier
from harness.protocol.batch import POOL_SIZE, AttackBatch
from harness.protocol.distances import L2, StepDistance, per_row
from harness.protocol.goal import Goal
from harness.protocol.rows import ActiveRows
from harness.protocol.threat import Box

NOISE_SAMPLES = 100
BISECTIONS = 10


@dataclass(frozen=True)
class Starts:
    """Rows without a start hold their original."""

    inputs: Tensor
    found: Tensor
    queries: Tensor


def find_starts(model: Classifier, batch: AttackBatch, query_limit: int | None = None, nearest: bool = False) -> Starts:
    """Give each row a random or the `nearest` sample of the pool that reaches its goal, or else noise that does.

    A row pays for the samples that it would have tried, in its own order, and keeps enough queries to bisect once.
    """
    starts = batch.inputs.clone()
    found = batch.filled(False)
    queries = batch.filled(0)
    for pool in (batch.pool, _uniform_noise(batch)):
        if found.all():
            break
        lots = keyed_seeds(batch.seeds[:, None], np.arange(len(pool)))
        order = torch.from_numpy(lots.argsort(1)).to(pool.device)
        if nearest:
            order = torch.stack([L2.lengths(pool - row) for row in batch.inputs]).argsort(dim=1, stable=True)
        if model.metered:
            allowed = (query_limit - BISECTIONS if query_limit else POOL_SIZE + NOISE_SAMPLES) - queries
            logits = _asked_in_turn(model, pool, order, batch.goal, allowed.where(~found, 0))
        else:
            logits = model.logits(pool)
        usable = batch.goal[:, None].reached(logits)
        exists, tries = usable.gather(1, order).max(1)
        queries += torch.where(exists, tries + 1, len(pool)).where(~found, 0)
        new = exists & ~found
        if query_limit is not None:
            new &= queries + BISECTIONS <= query_limit
        starts[new] = pool[order.gather(1, tries[:, None])[new, 0]]
        found |= new
    if query_limit is not None:
        queries = queries.clamp_max(query_limit)
    return Starts(starts, found, queries)


def blend_towards_originals(
    model: Classifier, batch: AttackBatch, starts: Starts, distance: StepDistance = L2
) -> Starts:
    """Move the starts to the decision boundary, by default along a straight line."""
    blended = bisect(model, starts.inputs, batch.inputs, batch.goal, distance, batch.bounds)
    return Starts(blended, starts.found, torch.where(starts.found, starts.queries + BISECTIONS, starts.queries))


def bisect(
    model: Classifier, points: Tensor, originals: Tensor, goal: Goal, distance: StepDistance, bounds: Box
) -> Tensor:
    """Pull each point towards its original for as long as it still reaches its goal."""
    offsets = points - originals
    lengths = per_row(distance.lengths(offsets), points)
    low = torch.zeros_like(lengths)
    high = torch.ones_like(lengths)
    for _ in range(BISECTIONS):
        share = (low + high) / 2
        middle = bounds.clip_(distance.shrunk(offsets, lengths, share).add_(originals))
        fooled = per_row(goal.reached(model.logits(middle)), middle)
        points = torch.where(fooled, middle, points)
        low = torch.where(fooled, low, share)
        high = torch.where(fooled, share, high)
    return points


def _asked_in_turn(model: Classifier, pool: Tensor, order: Tensor, goal: Goal, allowed: Tensor) -> Tensor:
    """Return the pool's logits as far as some row gets in its `order` with its `allowed` queries. The rest are NaN."""
    logits = pool.new_full((len(pool), 1), torch.nan)
    is_asked = pool.new_zeros(len(pool), dtype=torch.bool)
    active = ActiveRows.all_of(order)
    for turn in range(len(pool)):
        active.drop(allowed[active.indices] <= turn)
        if not active:
            break
        tried = order[active.indices, turn]
        new = tried[~is_asked[tried]].unique()
        if len(new):
            answers = model.logits(pool[new])
            logits = logits.expand(-1, answers.shape[1]).index_copy(0, new, answers)
            is_asked[new] = True
        active.drop(goal[active.indices].reached(logits[tried]))
    return logits


def _uniform_noise(batch: AttackBatch) -> Tensor:
    noise = np.random.default_rng(0).random((NOISE_SAMPLES, *batch.inputs.shape[1:]), dtype=np.float32)
    return torch.from_numpy(noise).to(batch.inputs.device).mul_(batch.bounds.width).add_(batch.bounds.low)
