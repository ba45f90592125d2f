"""What the tests of several attacks share."""

import math

import pytest
import torch

from harness.domains.image.dataset import ImageSplit
from harness.models.classifier import Classifier
from harness.protocol.run import budgets_to_run
from harness.training.frameworks import FRAMEWORKS
from tests.support import attacked, broken, matrix, targets_of


def name(attack):
    return "-".join([attack.label, *map(str, attack.model_dump(exclude_defaults=True).values())])


def rate(model, attack, split, budget, samples=20, **options):
    outcomes = attacked(model, attack, split, budgets_to_run(attack, [budget]), samples=samples, **options)
    return broken(outcomes, budget).mean()


def random_linear(shape, classes=2, samples=12):
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(math.prod(shape), classes, generator=generator)
    model = Classifier(lambda inputs: (inputs.flatten(1) - 0.5) @ weights)
    inputs = 0.4 + 0.2 * torch.rand(samples, *shape, generator=generator)
    return model, targets_of(inputs, model.logits(inputs).argmax(1), inputs)


def distances(first, second, norm):
    """Per row, without the harness's own code."""
    return torch.linalg.vector_norm((first - second).flatten(1), {"linf": math.inf, "l2": 2, "l1": 1}[norm], dim=1)


def linear_problem(samples=50):
    """A linear model of three classes, and data that it gets right."""
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(36, 3, generator=generator)
    model = Classifier(lambda inputs: (inputs.flatten(1) - 0.5) @ weights)
    pixels = torch.randint(60, 200, (samples, 1, 6, 6), generator=generator, dtype=torch.uint8)
    return model, ImageSplit(pixels.numpy(), model.logits(pixels / 255).argmax(1).numpy())


def highest_leads(weights, logits, images, labels, norm, budget):
    """Per sample, the most that another class of a linear model can lead, within the budget and [0, 1]."""
    slopes = (weights[None] - weights[labels][:, None]).double()
    values = images.flatten(1)[:, None].double()
    room = torch.where(slopes > 0, 1 - values, values)
    slopes = slopes.abs()
    if norm == "linf":
        gains = (slopes * room.clamp_max(budget)).sum(2)
    elif norm == "l0":
        gains = (slopes * room).unflatten(2, (images.shape[1], -1)).sum(2).topk(int(budget)).values.sum(2)
    elif norm == "l1":
        slopes, order = slopes.sort(2, descending=True)
        room = room.gather(2, order)
        gains = (slopes * (budget - room.cumsum(2) + room).clamp_min(0).minimum(room)).sum(2)
    else:
        low, high = torch.zeros_like(slopes[..., :1]), torch.full_like(slopes[..., :1], 1e6)
        for _ in range(60):
            middle = (low + high) / 2
            fits = (middle * slopes).minimum(room).norm(dim=2, keepdim=True) <= budget
            low, high = middle.where(fits, low), high.where(fits, middle)
        gains = (slopes * (low * slopes).minimum(room)).sum(2)
    leads = logits - logits.gather(1, labels[:, None]) + gains
    return leads.scatter(1, labels[:, None], -math.inf).amax(1)


# For a test that takes the fixture any_framework_model.
every_framework = pytest.mark.parametrize("any_framework_model", matrix(FRAMEWORKS, quick=["torch"]), indirect=True)
