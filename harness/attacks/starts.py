"""Misclassified starting points for attacks that walk towards the original."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from harness.attacks.base import Targets, per_row
from harness.models.classifier import Classifier, misclassified
from harness.randomness import keyed_seeds

NOISE_IMAGES = 100
BISECTIONS = 10


@dataclass(frozen=True)
class Starts:
    """Rows without a start hold their original."""

    inputs: Tensor
    found: Tensor
    queries: Tensor


def find_starts(model: Classifier, targets: Targets) -> Starts:
    """Give each row a random pool image that the model puts in another class, or else a noise image."""
    starts = targets.inputs.clone()
    found = torch.zeros_like(targets.labels, dtype=torch.bool)
    queries = torch.zeros_like(targets.labels)
    for pool in (targets.pool, _noise_images(targets.inputs)):
        if found.all():
            break
        logits = model.logits(pool)
        classes, rows = targets.labels.unique(return_inverse=True)
        usable = torch.stack([misclassified(logits, label) for label in classes])[rows]
        orders = keyed_seeds(targets.seeds[:, None], np.arange(len(pool))).argsort(1)
        order = torch.from_numpy(orders).to(pool.device)
        exists, tries = usable.gather(1, order).max(1)
        queries += torch.where(exists, tries + 1, len(pool)) * ~found
        new = exists & ~found
        starts[new] = pool[order.gather(1, tries[:, None])[new, 0]]
        found |= new
    return Starts(starts, found, queries)


def blend_towards_originals(model: Classifier, targets: Targets, starts: Starts) -> Starts:
    """Bisect the line from each start to its original, keeping the misclassified end."""
    misled, correct = starts.inputs, targets.inputs
    for _ in range(BISECTIONS):
        middle = (misled + correct) / 2
        fooled = per_row(model.fooled(middle, targets.labels), middle)
        misled, correct = middle.where(fooled, misled), correct.where(fooled, middle)
    return Starts(misled, starts.found, starts.queries + BISECTIONS * starts.found)


def _noise_images(like: Tensor) -> Tensor:
    noise = np.random.default_rng(0).random((NOISE_IMAGES, *like.shape[1:]), dtype=np.float32)
    return torch.from_numpy(noise).to(like.device)
