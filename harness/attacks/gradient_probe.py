"""Whether a model's gradient can be trusted: two facts for the masking checks, measured once per model."""

import math
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.attacks.gradient.ball import Ball
from harness.attacks.gradient.check import DIRECTIONS, MAX_ERROR, gradient_errors, short_step_errors
from harness.attacks.gradient.pgd import PGD
from harness.attacks.noise import gaussian_rows
from harness.core.dataset import Dataset
from harness.core.outcomes import NO_PREDICTION, Records, Status
from harness.core.seeds import keyed_seeds
from harness.core.specs import Protocol
from harness.models.classifier import TILE, Classifier
from harness.models.glance import PAIR, NeedsFullChecks
from harness.models.seeding import seeded
from harness.protocol.distances import StepDistance
from harness.protocol.domain import Domain
from harness.protocol.goal import Goal, Misclassify
from harness.protocol.order import sample_order
from harness.protocol.run import run_protocol
from harness.protocol.threat import Box, ContinuousThreat

UNBOUNDED_SAMPLES = 20
# The brief check takes at most so many steps. It passes a mean error of `FALSE_ERROR` with at most this chance.
MOST_STEPS = 32
FALSE_ERROR = 0.3
CHANCE = 1e-3


class _Unbounded(PGD):
    """Without a bound PGD takes a step or two, for which no twin pays."""

    @property
    def passes_per_try(self) -> float:
        return 0


def gradient_error(domain: Domain, model: Classifier, dataset: Dataset) -> float:
    """Return the mean of `gradient_errors`. One tile settles it for most models, and the others get a closer look."""
    with seeded(0, model.device), model.cores_reserved():
        for count, directions in ((TILE, 1), (2 * TILE, DIRECTIONS)):
            errors, _ = gradient_errors(model, *_first(domain, model, dataset, count), directions)
            if errors.mean() <= MAX_ERROR / 2:
                break
    return errors.mean().item()


def unbounded_survival(domain: Domain, model: Classifier, dataset: Dataset, samples: Records) -> float:
    """Return the share of the first `samples` that hold against PGD, with the whole range to move in. None should."""
    first = samples[:UNBOUNDED_SAMPLES]
    if model.random or model.multi_label:
        return _survivors(domain, model, dataset, first["id"]) / len(first)
    right = first[first["prediction"] == first["label"]]
    classes = _classes_at_the_start(domain, model, dataset, right["id"])
    unbroken = right["id"][(classes == right["label"]) | (classes == NO_PREDICTION)]
    return _survivors(domain, model, dataset, unbroken) / len(first)


def brief_gradient_error(domain: Domain, model: Classifier, dataset: Dataset, samples: Records) -> float:
    """Make both checks on a pair of samples or two, and return the error. Raise `NeedsFullChecks` unless both pass."""
    # Whole tiles would multiply the cost.
    in_pairs = replace(model, batch_size=min(PAIR, model.batch_size))
    in_pairs.clean_predictions = model.clean_predictions
    first = samples[:UNBOUNDED_SAMPLES]
    right = first[first["prediction"] == first["label"]]
    count = PAIR * max(1, len(right) // TILE)
    # The starts are mostly noise, so the samples at risk are of the classes that the model gives to any start.
    classes = _classes_at_the_start(domain, in_pairs, dataset, right["id"][:count])
    at_risk = right["id"][np.isin(right["label"], classes)]
    if NO_PREDICTION in classes or _survivors(domain, in_pairs, dataset, at_risk[:count]):
        raise NeedsFullChecks
    seen: list[float] = []
    with seeded(0, model.device), model.cores_reserved():
        for errors in islice(short_step_errors(in_pairs, *_first(domain, model, dataset, PAIR)), MOST_STEPS // PAIR):
            seen += errors.tolist()
            if sum(seen) <= _clearly_true(len(seen)):
                return float(np.mean(seen))
            if sum(seen) > _clearly_true(MOST_STEPS):
                break
    raise NeedsFullChecks


def _first(
    domain: Domain, model: Classifier, dataset: Dataset, count: int
) -> tuple[Tensor, Goal, NDArray[np.uint64], Box]:
    """Return the first samples of the order, with their goal, seeds and bounds."""
    ids = sample_order(len(dataset.test), 0)[:count]
    goal = Misclassify(torch.from_numpy(dataset.test.labels[ids]).to(model.device))
    return domain.batch(dataset.test, ids, model.device), goal, ids.astype(np.uint64), _linf(domain).bounds


def _clearly_true(steps: int) -> float:
    """Return the sum that so many errors of a false gradient stay below only by `CHANCE`.

    Each is half-normal, with a density of at most d. So n of them add up to less than s by a chance below (d·s)ⁿ / n!.
    """
    density = 2 / (math.pi * FALSE_ERROR)
    return float((CHANCE * math.factorial(steps)) ** (1 / steps) / density)


def _classes_at_the_start(
    domain: Domain, model: Classifier, dataset: Dataset, ids: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Return the model's answers for the random starts of unbounded PGD. Most are wrong, and need no gradient."""
    threat = _linf(domain)
    assert isinstance(threat.distance, StepDistance)
    if not len(ids):
        return ids
    inputs = domain.batch(dataset.test, ids, model.device)
    ball = Ball(inputs, float(threat.bounds.width), threat.distance, threat.bounds)
    starts = ball.random_point(gaussian_rows(keyed_seeds(0, PGD.kind, np.zeros_like(ids), ids), 0, inputs))
    with model.cores_reserved():
        logits = model.logits(starts)
    return logits.argmax(1).where(logits.isfinite().all(1), NO_PREDICTION).cpu().numpy()


def _survivors(domain: Domain, model: Classifier, dataset: Dataset, ids: NDArray[np.int64]) -> int:
    """Count the samples that hold against unbounded PGD."""
    if not len(ids):
        return 0
    attack, budget = _Unbounded(eot=2), float(_linf(domain).bounds.width)
    protocol = Protocol(samples="all", repeats=1)
    result = run_protocol(
        domain, lambda: model, attack, dataset.test, protocol, [budget], order=ids, random=model.random, title="Probing"
    )
    return int((result.outcomes.status(budget, 1) == Status.HELD).sum())


def _linf(domain: Domain) -> ContinuousThreat:
    threat = domain.threat("linf")
    assert isinstance(threat, ContinuousThreat)
    return threat
