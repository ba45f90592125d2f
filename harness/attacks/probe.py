"""What is measured once per model: whether it fits its data, its cost, and facts for the masking checks."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from harness.attacks.gradient_probe import unbounded_survival
from harness.core.console import progress
from harness.core.dataset import Dataset
from harness.core.deadline import seconds_left
from harness.core.outcomes import Records
from harness.models.classifier import TILE, Classifier
from harness.models.seeding import seeded
from harness.models.served.memory import asking_anew
from harness.protocol.clean import clean_predictions
from harness.protocol.domain import Domain
from harness.protocol.order import BLOCK_SIZE, blocks, sample_order
from harness.stats.answers import unanswered

# From about here on, the other classes' probabilities are zero in float32, and so is cross-entropy's gradient.
SATURATING_MARGIN = 87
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
# One that only measures the accuracy for the record ends sooner, since the first attack waits for it.
RECORD_SECONDS = 1
# Cohen's kappa: the share of the way from guessing to perfect.
NEAR_CHANCE = 0.15


def first_predictions(domain: Domain, model: Classifier, dataset: Dataset, most: int | None = None) -> Records:
    """Return the clean predictions on the start of the order: `most` of them, or as many as are quick to compute.

    Under a time limit, a slow model gets fewer.
    """
    seconds = TESTING_SHARE * seconds_left()
    if not most and math.isfinite(seconds):
        seconds = min(seconds, RECORD_SECONDS)
    most = most or domain.most_tested or max(2 * BLOCK_SIZE, VALUES_TESTED // math.prod(dataset.shape))
    if model.metered:
        most = METERED_TESTED
        # One draw must do, where a verdict on a random model takes several.
        model = replace(model, random=False) if model.random else model
    count = min(most, len(dataset.test))
    ids = sample_order(len(dataset.test), 0)
    predicted = []
    enough_time = time.monotonic() + seconds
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
    domain: Domain,
    model: Classifier,
    dataset: Dataset,
    samples: Records,
    *,
    gradients: bool = True,
    briefly: bool = False,
) -> dict[str, float]:
    """Return the facts that are stored with a model.

    Args:
        domain: What the samples are.
        model: The model to measure.
        dataset: Its data.
        samples: From `first_predictions`.
        gradients: Whether to try PGD, which a black box does not allow.
        briefly: Whether the passes so far give the latency of a quick model too.
    """
    latency, saturated = _latency_and_saturation(domain, model, dataset, samples, briefly=briefly)
    return {
        "test_accuracy": accuracy_of(samples),
        "nan_output_rate": float(unanswered(samples).mean()),
        "test_samples": len(samples),
        "latency_ms": 1000 * latency,
        "saturated_share": saturated,
        "unbounded_survival": unbounded_survival(domain, model, dataset, samples) if gradients else 0.0,
    }


def _latency_and_saturation(
    domain: Domain, model: Classifier, dataset: Dataset, samples: Records, *, briefly: bool
) -> tuple[float, float]:
    """Return the seconds that a sample takes, and the share of the samples whose top logit saturates."""
    count, timings = min(BLOCK_SIZE, max(TILE, model.batch_size * 2)), TIMINGS
    if model.metered:
        count, timings = METERED_TIMED, 1
    # The clean predictions were timed too, but without a defence, a wait for the GPU, or the answers remembered.
    is_timed = model.seconds_per_row and model.device.type == "cpu" and not (model.metered or model.is_defended)
    # A few small batches overstate the time of a quick model, which can afford to be timed again.
    is_quick = model.seconds_per_row * len(samples[:count]) < TIMING_SECONDS
    is_timed = is_timed and (briefly or not is_quick or len(samples) >= TIMINGS * model.batch_size)
    # The top logit leads by no more than the label leads or trails.
    if is_timed and not model.multi_label and (np.abs(samples["lead"][:count]) <= SATURATING_MARGIN).all():
        return model.seconds_per_row, 0.0
    inputs = domain.batch(dataset.test, samples["id"][:count], model.device)
    seconds: list[float] = []
    with seeded(0, model.device), model.cores_reserved(), asking_anew():
        while len(seconds) < timings and sum(seconds) < TIMING_SECONDS:
            start = time.perf_counter()
            top = model.logits(inputs).topk(2).values.cpu()
            seconds.append(time.perf_counter() - start)
    return min(seconds) / len(inputs), float((top[:, 0] - top[:, 1] > SATURATING_MARGIN).float().mean())
