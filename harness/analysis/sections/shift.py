"""A model on other samples than the compared: paraphrases, other datasets, and data that is out of distribution."""

from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
from scipy.special import logit

from harness.analysis.select.evidence import Evidence
from harness.core.outcomes import Records
from harness.core.roles import Role
from harness.protocol.order import sample_limit
from harness.stats.answers import confidences, right_answers, same_answers, unanswered
from harness.stats.detection import auroc
from harness.stats.estimates import Bounded, Estimate, bounded_mean, bounds_of_difference, mean_estimate
from harness.stats.intervals import Scores
from harness.store.records.evaluations import Evaluation

# Above this confidence, float32 has too few digits left to order samples by it.
COARSE_FROM = 0.99
# The least log-odds of a confidence that float32 rounds to 1.
ROUNDED_TO_ONE = float(logit(1 - np.finfo(np.float32).eps.item()))


@dataclass(frozen=True)
class InvarianceRow:
    model: str
    file: str
    # The most paraphrases that were tried for a sample.
    paraphrases: int
    # The samples that have any.
    samples: int
    invariance: Estimate


@dataclass(frozen=True)
class ShiftRow:
    model: str
    dataset: str
    samples: int
    accuracy: Estimate
    # The accuracy on the compared data minus this one.
    gap: Estimate


@dataclass(frozen=True)
class DetectionRow:
    model: str
    dataset: str
    samples: int
    auroc: Estimate
    mean_confidence: Bounded


@dataclass(frozen=True)
class Predictions:
    """One model's predictions on the compared data, and on another dataset."""

    model: str
    dataset: str
    compared: Records
    other: Records


def invariance_rows(evidence: Evidence) -> list[InvarianceRow]:
    rows = []
    for model in evidence.models:
        for runs in evidence.runs_by_attack(model, Role.PARAPHRASE).values():
            outcomes = evidence.catalogue.outcomes(runs)
            file = PurePath(runs[-1].attack.settings["path"]).name
            for budget in sorted(outcomes.trials):
                same = same_answers(outcomes.predictions(budget, evidence.samples_wanted), outcomes.samples)
                if len(same.low):
                    rows.append(InvarianceRow(model.name, file, int(budget), len(same.low), mean_estimate(same)))
    return rows


def shift_rows(evidence: Evidence) -> list[ShiftRow]:
    return list(map(_shift_row, on_other_data(evidence, labelled=True)))


def detection_rows(evidence: Evidence) -> list[DetectionRow]:
    return list(map(_detection_row, on_other_data(evidence, labelled=False)))


def on_other_data(evidence: Evidence, *, labelled: bool) -> list[Predictions]:
    """The predictions of each model's longest run on each dataset. `labelled` data has the model's classes.

    An accuracy is set against accuracies, and a recall against those of its class. One class has no AUROC.
    """
    found = []
    evaded = evidence.evaded and evidence.evaded.classes
    for model, compared in zip(evidence.models, evidence.clean, strict=True):
        longest: dict[str, Evaluation] = {}
        for run in sorted(evidence.catalogue.evaluations_of(model), key=lambda run: run.positions):
            is_alike = (run.evaded and run.evaded.classes) == evaded and (labelled or not evaded)
            if is_alike and run.data_hash != evidence.first_run.data_hash and run.attack.role.has_labels == labelled:
                longest[run.data_hash] = run
        for run in sorted(longest.values(), key=lambda run: run.dataset):
            other = evidence.catalogue.outcomes([run]).samples[: sample_limit(run.protocol.samples, run.test_size)]
            found.append(Predictions(model.name, run.dataset, compared[: evidence.samples_wanted], other))
    return found


def _shift_row(predictions: Predictions) -> ShiftRow:
    compared = mean_estimate(right_answers(predictions.compared, predictions.compared["label"]))
    other = mean_estimate(right_answers(predictions.other, predictions.other["label"]))
    low, high = bounds_of_difference(compared.bounds, other.bounds)
    # Newcombe's interval, which takes the two samples to be independent.
    compared_below, compared_above = np.subtract(compared.interval, compared.bounds)
    other_below, other_above = np.subtract(other.interval, other.bounds)
    interval = (low - float(np.hypot(compared_below, other_above)), high + float(np.hypot(compared_above, other_below)))
    gap = Estimate(compared.value - other.value, (low, high), interval)
    return ShiftRow(predictions.model, predictions.dataset, len(predictions.other), other, gap)


def _detection_row(predictions: Predictions) -> DetectionRow:
    compared = _confidence_bounds(predictions.compared)
    other = _confidence_bounds(predictions.other)
    worst, worst_interval = auroc(compared.low, other.high)
    best, best_interval = auroc(compared.high, other.low)
    return DetectionRow(
        model=predictions.model,
        dataset=predictions.dataset,
        samples=len(predictions.other),
        auroc=Estimate(worst, (worst, best), (worst_interval[0], best_interval[1])),
        mean_confidence=bounded_mean(confidences(predictions.other)),
    )


def _confidence_bounds(samples: Records) -> Scores:
    """The confidences in log-odds. An unknown one lies beyond all others, so that it ties with no known one."""
    confidence = samples["confidence"].astype(float)
    has_log_odds = (confidence > COARSE_FROM) & (samples["log_odds"] != 0)
    known = np.nan_to_num(np.where(has_log_odds, samples["log_odds"], logit(confidence)))
    low = np.where((confidence == 1) & ~has_log_odds, ROUNDED_TO_ONE, known)
    unknown = unanswered(samples)
    return Scores(np.where(unknown, -np.inf, low), np.where(unknown, np.inf, known))
