"""Starting points that already meet their goal, for attacks that walk towards the original."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from harness.attacks.base import AttackBatch, distances, per_row
from harness.core.budgets import Norm
from harness.core.seeds import keyed_seeds
from harness.models.classifier import Classifier
from harness.models.goals import reached

NOISE_IMAGES = 100
BISECTIONS = 10


@dataclass(frozen=True)
class Starts:
    """Rows without a start hold their original."""

    inputs: Tensor
    found: Tensor
    queries: Tensor


def find_starts(model: Classifier, targets: AttackBatch, query_limit: int | None = None) -> Starts:
    """Give each row a random pool image that meets its goal, or else a noise image.

    A row pays for the images that it would have tried, in its own order, and keeps enough to bisect once.
    """
    starts = targets.inputs.clone()
    found = torch.zeros_like(targets.goals, dtype=torch.bool)
    queries = torch.zeros_like(targets.goals)
    for pool in (targets.pool, _noise_images(targets.inputs)):
        if found.all():
            break
        logits = model.logits(pool)
        goals, rows = targets.goals.unique(return_inverse=True)
        usable = torch.stack([reached(logits, goal) for goal in goals])[rows]
        orders = keyed_seeds(targets.seeds[:, None], np.arange(len(pool))).argsort(1)
        order = torch.from_numpy(orders).to(pool.device)
        exists, tries = usable.gather(1, order).max(1)
        queries += torch.where(exists, tries + 1, len(pool)) * ~found
        new = exists & ~found & (query_limit is None or queries + BISECTIONS <= query_limit)
        starts[new] = pool[order.gather(1, tries[:, None])[new, 0]]
        found |= new
    return Starts(starts, found, queries if query_limit is None else queries.clamp_max(query_limit))


def blend_towards_originals(model: Classifier, targets: AttackBatch, starts: Starts, norm: Norm = "l2") -> Starts:
    blended = bisect(model, starts.inputs, targets.inputs, targets.goals, norm)
    return Starts(blended, starts.found, starts.queries + BISECTIONS * starts.found)


def bisect(model: Classifier, points: Tensor, originals: Tensor, goals: Tensor, norm: Norm) -> Tensor:
    """Pull each point towards its original while it still meets its goal: along the line, or by clipping for L∞."""
    offset = points - originals
    radius = per_row(distances(points, originals, "linf"), points)
    low, high = torch.zeros_like(radius), torch.ones_like(radius)
    for _ in range(BISECTIONS):
        share = (low + high) / 2
        pulled = offset.clamp(-share * radius, share * radius) if norm == "linf" else offset * share
        middle = pulled.add_(originals).clamp_(0, 1)
        fooled = per_row(model.fooled(middle, goals), middle)
        points, low, high = middle.where(fooled, points), low.where(fooled, share), share.where(fooled, high)
    return points


def _noise_images(like: Tensor) -> Tensor:
    noise = np.random.default_rng(0).random((NOISE_IMAGES, *like.shape[1:]), dtype=np.float32)
    return torch.from_numpy(noise).to(like.device)
