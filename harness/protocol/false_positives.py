"""The harmless samples under `evade`: some may choose a model's threshold, and others measure how many it flags."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logit

from harness.core.behaviour import OperatingPoint
from harness.core.console import progress
from harness.core.dataset import Split
from harness.core.errors import HarnessError
from harness.core.outcomes import SAMPLE, Records, joined
from harness.core.seeds import keyed_seeds
from harness.core.specs import Protocol
from harness.models.classifier import Classifier
from harness.models.operating_point import SATURATED_FIX
from harness.protocol.clean import clean_predictions
from harness.protocol.domain import Domain
from harness.protocol.order import blocks, sample_order

# A threshold is chosen on as many samples as put this many above it, which finds its rate to within about 14%.
ABOVE_THRESHOLD = 50
# A small rate needs many samples, and each costs only one pass.
MEASURED_PER_SAMPLE = 10
FEWEST_MEASURED = 1000
FEWEST_MEASURED_IF_METERED = 200
# Leads that differ by less than this may be one score, rounded in two ways.
TIE = 1e-5
# This close to 0 or 1, probabilities may tie although their logits do not.
EXTREME = 1e-4


def threshold_ids(split: Split, rate: float) -> NDArray[np.int64]:
    """Return the harmless samples that choose a threshold: at most half, and the same for every model and seed."""
    assert split.evasion is not None
    ids = np.flatnonzero(split.evasion.harmless)
    fewest = 2 * math.ceil(1 / rate - 1)
    if len(ids) < max(2, fewest):
        raise HarnessError(
            f"model.false_positive_rate={rate:g} needs at least {max(2, fewest):,} harmless samples, half to choose "
            f"the threshold and half to measure it, and the data has {len(ids):,}. Add more, or set model.threshold."
        )
    return ids[keyed_seeds("threshold", ids).argsort()][: min(len(ids) // 2, math.ceil(ABOVE_THRESHOLD / rate))]


def measured_ids(split: Split, protocol: Protocol, spent: ArrayLike = (), *, metered: bool) -> NDArray[np.int64]:
    """Return the harmless samples that measure the false-positive rate. None of them is among those `spent`."""
    assert split.evasion is not None
    order = sample_order(len(split), protocol.seed)
    ids = order[split.evasion.harmless[order] & ~np.isin(order, spent)]
    if protocol.samples == "all":
        return ids
    if metered:
        return ids[: max(FEWEST_MEASURED_IF_METERED, protocol.samples)]
    return ids[: max(FEWEST_MEASURED, MEASURED_PER_SAMPLE * protocol.samples)]


def harmless_predictions(
    domain: Domain, model: Callable[[], Classifier], split: Split, ids: NDArray[np.int64], known: Records | None = None
) -> Records:
    """Return the clean predictions on these samples. `known` holds those on the first of them."""
    parts = [np.zeros(0, SAMPLE) if known is None else known[: len(ids)]]
    missing = ids[len(parts[0]) :]
    if len(missing):
        classifier = model()
        with progress("Testing harmless samples", len(missing)) as bar:
            for block in blocks(len(missing)):
                parts.append(clean_predictions(domain, classifier, split, missing[block]))
                bar.update(len(parts[-1]))
    return joined(*parts)


def chosen_threshold(domain: Domain, model: Classifier, split: Split, rate: float) -> float:
    """Return a threshold above which at most `rate` of new harmless samples lie, on average.

    `model` has some threshold already, from which its leads are measured.
    """
    point = model.operating_point
    assert point is not None and split.evasion is not None
    # A defence that scales the logits changes no decision.
    unscaled = replace(model, postprocess=lambda logits: logits)
    leads = harmless_predictions(domain, lambda: unscaled, split, threshold_ids(split, rate))["lead"].astype(float)
    leads = np.sort(leads[np.isfinite(leads)])[::-1]
    # A new sample is as likely to fall into each of the gaps around these.
    above = math.floor(rate * (len(leads) + 1) + 1e-9)
    if not above:
        raise HarnessError("The model answers too few harmless samples to choose a threshold. Set model.threshold.")
    low = leads[above - 1]
    low += TIE * (1 + abs(low))
    high = leads[leads > low].min(initial=low + 1)
    ends = [_score_at(lead, point, split.evasion.label) for lead in (low, low + (high - low) / 10)]
    return _roundest_between(min(ends), max(ends), is_probability=point.is_probability)


def require_rate_met(domain: Domain, model: Classifier, split: Split, rate: float) -> None:
    """Refuse a chosen threshold that flags more than its rate, as where many probabilities round to 1."""
    point = model.operating_point
    assert point is not None and split.evasion is not None
    if not point.is_probability or EXTREME < point.threshold < 1 - EXTREME:
        return
    harmless = harmless_predictions(domain, lambda: model, split, threshold_ids(split, rate))
    if (flagged := np.mean(harmless["prediction"] == split.evasion.label)) > rate:
        raise HarnessError(
            f"No threshold gives model.false_positive_rate={rate:g}: the model is certain of {flagged:.1%} of the "
            f"harmless samples, with a probability that rounds to 1. {SATURATED_FIX}"
        )


def _score_at(lead: float, point: OperatingPoint, label: int) -> float:
    if point.is_probability:
        return float(expit(logit(point.threshold) + lead))
    return point.threshold + (lead if label in point.classes else -lead)


def _roundest_between(low: float, high: float, *, is_probability: bool) -> float:
    """People copy the threshold into their own code, so it gets no more digits than it needs."""
    middle = (low + high) / 2
    roundest = next((value for digits in range(17) if low <= (value := float(f"{middle:.{digits}e}")) <= high), middle)
    return float(np.clip(roundest, 1e-300, np.nextafter(1, 0))) if is_probability else roundest
