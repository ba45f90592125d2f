"""What is measured once per model: whether it fits its data, its cost, and facts for the masking checks."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from harness.attacks.gradient.ball import Ball
from harness.attacks.gradient.check import DIRECTIONS, MAX_ERROR, gradient_errors
from harness.attacks.gradient.pgd import PGD
from harness.attacks.noise import gaussian_rows
from harness.core.console import progress
from harness.core.dataset import Dataset
from harness.core.deadline import seconds_left
from harness.core.outcomes import Records
from harness.core.specs import Protocol
from harness.models.classifier import TILE, Classifier
from harness.models.seeding import seeded
from harness.models.served.memory import asking_anew
from harness.protocol.batch import AttackBatch, Proposal
from harness.protocol.clean import clean_predictions
from harness.protocol.domain import Domain
from harness.protocol.goal import Misclassify
from harness.protocol.order import BLOCK_SIZE, blocks, sample_order
from harness.protocol.run import run_protocol
from harness.protocol.threat import ContinuousThreat
from harness.stats.answers import unanswered
from harness.stats.summary import summarise

# From about here on, the other classes' probabilities are zero in float32, and so is cross-entropy's gradient.
SATURATING_MARGIN = 87
UNBOUNDED_SAMPLES = 20
TIMINGS = 5
TIMING_SECONDS = 0.2
# As many as CIFAR-10's test split has. Larger data is tested on as much of the order as holds that many.
VALUES_TESTED = 10_000 * 3 * 32 * 32
# With these, all the checks on a served model stay within `runner.query_limits.MOST_FOR_CHECKS`.
METERED_TESTED = 36
METERED_TIMED = 4
# Under a time limit, a test ends once it has taken this share of the time, and has this many samples.
TESTING_SHARE = 0.02
FEWEST_TESTED = 50
# Cohen's kappa: the share of the way from guessing to perfect.
NEAR_CHANCE = 0.15


class _Unbounded(PGD):
    """Without a bound PGD takes a step or two, and often none: then no gradient is needed."""

    @property
    def passes_per_try(self) -> float:
        return 0

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        (budget,) = budgets
        ball = Ball(batch.inputs, budget, batch.step_distance, batch.bounds)
        starts = ball.random_point(gaussian_rows(batch.seeds, 0, batch.inputs))
        if not model.random and batch.goal.reached(model.logits(starts)).all():
            yield Proposal(starts, 1)
        else:
            yield from super().propose(model, batch, budgets)


def first_predictions(domain: Domain, model: Classifier, dataset: Dataset, most: int | None = None) -> Records:
    """Return the clean predictions on the start of the order: `most` of them, or as many as are quick to compute.

    Under a time limit, a slow model gets fewer.
    """
    most = most or domain.most_tested or max(2 * BLOCK_SIZE, VALUES_TESTED // math.prod(dataset.shape))
    if model.metered:
        most = METERED_TESTED
        # One draw must do, where a verdict on a random model takes several.
        model = replace(model, random=False) if model.random else model
    count = min(most, len(dataset.test))
    ids = sample_order(len(dataset.test), 0)
    predicted = []
    enough_time = time.monotonic() + TESTING_SHARE * seconds_left()
    with progress("Testing", count) as bar:
        for block in blocks(count):
            predicted.append(clean_predictions(domain, model, dataset.test, ids[block]))
            bar.update(len(predicted[-1]))
            if block.stop >= FEWEST_TESTED and time.monotonic() > enough_time:
                break
    return np.concatenate(predicted)


def accuracy_of(samples: Records) -> float:
    return float(np.mean(samples["prediction"] == samples["label"]))


def accuracy_text(facts: Mapping[str, float]) -> str:
    accuracy = facts["test_accuracy"]
    unknown = facts.get("nan_output_rate", 0)
    if unknown:
        return f"test accuracy {accuracy:.2%} to {accuracy + unknown:.2%} (NaN outputs)"
    return f"test accuracy {accuracy:.2%}"


def near_chance(samples: Records) -> bool:
    """Return whether the model is little better than guessing with its own frequencies of the classes.

    Kappa is low for a good model where one class fills the data, so it must be low with the classes weighted alike
    as well. On a single class, accuracy is a recall, and no value but 0 shows that the model does not fit.
    """
    labels, rows, counts = np.unique(samples["label"], return_inverse=True, return_counts=True)
    right = samples["prediction"] == samples["label"]
    if len(labels) == 1:
        return not right.any()

    def kappa(weights: NDArray[np.float64]) -> float:
        chance = np.bincount(rows, weights) @ ((samples["prediction"] == labels[:, None]) @ weights)
        return float((weights @ right - chance) / (1 - chance))

    return max(kappa(np.full(len(rows), 1 / len(rows))), kappa(1 / (len(labels) * counts[rows]))) < NEAR_CHANCE


def probe(
    domain: Domain, model: Classifier, dataset: Dataset, samples: Records, *, gradients: bool = True
) -> dict[str, float]:
    """Return the facts that are stored with a model.

    Args:
        domain: What the samples are.
        model: The model to measure.
        dataset: Its data.
        samples: From `first_predictions`.
        gradients: False for a black box, on which PGD cannot be tried.
    """
    count, timings = min(BLOCK_SIZE, max(TILE, model.batch_size * 2)), TIMINGS
    if model.metered:
        count, timings = METERED_TIMED, 1
    inputs = domain.batch(dataset.test, samples["id"][:count], model.device)
    seconds: list[float] = []
    with seeded(0, model.device), model.cores_reserved(), asking_anew():
        while len(seconds) < timings and sum(seconds) < TIMING_SECONDS:
            start = time.perf_counter()
            top = model.logits(inputs).topk(2).values.cpu()
            seconds.append(time.perf_counter() - start)
    return {
        "test_accuracy": accuracy_of(samples),
        "nan_output_rate": float(unanswered(samples).mean()),
        "test_samples": len(samples),
        "latency_ms": 1000 * min(seconds) / len(inputs),
        "saturated_share": float((top[:, 0] - top[:, 1] > SATURATING_MARGIN).float().mean()),
        "unbounded_survival": _unbounded_survival(domain, model, dataset) if gradients else 0.0,
    }


def gradient_error(domain: Domain, model: Classifier, dataset: Dataset) -> float:
    """Return the mean of `gradient_errors`. A glance settles it for most models, and the others get a closer look."""
    threat = domain.threat("linf")
    assert isinstance(threat, ContinuousThreat)
    for count, directions in ((TILE, 1), (2 * TILE, DIRECTIONS)):
        ids = sample_order(len(dataset.test), 0)[:count]
        inputs = domain.batch(dataset.test, ids, model.device)
        goal = Misclassify(torch.from_numpy(dataset.test.labels[ids]).to(model.device))
        with seeded(0, model.device), model.cores_reserved():
            errors, _ = gradient_errors(model, inputs, goal, ids.astype(np.uint64), threat.bounds, directions)
        if errors.mean() <= MAX_ERROR / 2:
            break
    return errors.mean().item()


def _unbounded_survival(domain: Domain, model: Classifier, dataset: Dataset) -> float:
    """With the whole range to move in, any sample can become one of another class."""
    attack = _Unbounded(eot=2)
    threat = domain.threat(attack.norm)
    assert isinstance(threat, ContinuousThreat)
    budget = float(threat.bounds.width)
    protocol = Protocol(samples=UNBOUNDED_SAMPLES, repeats=1)
    result = run_protocol(
        domain, lambda: model, attack, dataset.test, protocol, [budget], random=model.random, title="Probing"
    )
    return summarise(result.outcomes, budget, UNBOUNDED_SAMPLES, 1).robust_accuracy
