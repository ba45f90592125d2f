"""How far a model's answers can be trusted: the calibration of its confidence, and certificates from smoothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.special import ndtri

from harness.analysis.json_keys import NOT_IN_JSON
from harness.analysis.sections.corruptions import Edition
from harness.analysis.select.evidence import Evidence
from harness.core.budgets import UNBUDGETED
from harness.core.outcomes import RUN_TO_THE_END, Records
from harness.core.roles import Role
from harness.protocol.order import sample_limit
from harness.stats.answers import abstentions, certified_at, confidences, right_answers, unanswered
from harness.stats.calibration import calibration
from harness.stats.estimates import Bounded, Bounds, Estimate, Interval, bounded_mean, mean_estimate
from harness.stats.untested import Changed
from harness.store.records.evaluations import Evaluation
from harness.store.records.models import StoredModel

# The radii, in multiples of sigma. A hundred thousand draws reach 3.8.
RADII = np.arange(0, 4.01, 0.25)


@dataclass(frozen=True)
class CalibrationRow:
    model: str
    condition: str
    samples: int
    ece: Estimate
    accuracy: Bounded
    mean_confidence: Bounded
    # These three hold a figure for each bin that is not empty.
    bin_confidence: list[float]
    bin_accuracy: list[float]
    bin_share: list[float]
    is_clean: Annotated[bool, NOT_IN_JSON]
    under_attack: Annotated[bool, NOT_IN_JSON]


@dataclass(frozen=True)
class _Condition:
    name: str
    # Shaped (sample,), or (view, sample) where a sample is seen in several forms.
    answers: Records
    is_clean: bool = False
    under_attack: bool = False


def calibration_rows(evidence: Evidence, editions: Sequence[Edition]) -> list[CalibrationRow]:
    return [
        _calibration_row(model.name, condition, evidence.clean[index]["label"])
        for index, model in enumerate(evidence.models)
        # Labels, and scores in units of their own, are no probabilities. On one class alone, none is calibrated.
        if model.behaviour.can_be_calibrated and not evidence.evaded
        for condition in _conditions(evidence, editions, index)
    ]


def _conditions(evidence: Evidence, editions: Sequence[Edition], index: int) -> Iterator[_Condition]:
    yield _Condition("clean", evidence.clean[index][: evidence.prefix], is_clean=True)
    for edition in editions:
        yield _Condition(f"corrupted ({edition.name})", edition.trials[index].reshape(-1, edition.samples))
    for column in evidence.columns:
        choice = column.choice
        # An attack that stops at its first success leaves the confidence near the boundary, whatever the model.
        if choice.attack.runs_to_the_end and 0 < choice.budget < UNBUDGETED:
            answers = column.outcomes[index].predictions(choice.budget, evidence.prefix)
            yield _Condition(choice.selector, answers, under_attack=True)


def _calibration_row(model: str, condition: _Condition, all_labels: Records) -> CalibrationRow:
    answers = condition.answers
    labels = all_labels[: answers.shape[-1]]
    counted = np.ones(answers.shape, bool) if condition.is_clean else Changed.of(answers).counts
    result = calibration(answers["confidence"], answers["prediction"] == labels, unanswered(answers), counted)
    return CalibrationRow(
        model=model,
        condition=condition.name,
        samples=answers.shape[-1],
        ece=Estimate(result.ece, result.bounds, result.interval),
        accuracy=bounded_mean(right_answers(answers, labels)[counted]),
        mean_confidence=bounded_mean(confidences(answers)[counted]),
        bin_confidence=result.confidence.tolist(),
        bin_accuracy=result.accuracy.tolist(),
        bin_share=result.shares.tolist(),
        is_clean=condition.is_clean,
        under_attack=condition.under_attack,
    )


@dataclass(frozen=True)
class CertificateRow:
    model: str
    sigma: float
    draws: int
    selection_draws: int
    alpha: float
    clip: bool
    samples: int
    abstention_rate: Bounded
    mean_radius: Bounded
    # What a unanimous vote certifies.
    largest_radius: float
    # The three lists that follow hold one figure for each of these.
    radii: list[float]
    certified_accuracy: list[float]
    certified_accuracy_bounds: list[Bounds]
    certified_accuracy_intervals: list[Interval]


def certificate_rows(evidence: Evidence) -> list[CertificateRow]:
    return [
        _certificate_row(model.name, run, trials, clean)
        for model, clean in zip(evidence.models, evidence.clean, strict=True)
        for run, trials in stored_certificates(evidence, model)
    ]


def stored_certificates(evidence: Evidence, model: StoredModel) -> list[tuple[Evaluation, Records]]:
    """For each set of settings, the model's latest run and the trials of all its runs."""
    found = []
    for runs in evidence.runs_by_attack(model, Role.CERTIFICATE).values():
        samples = max(sample_limit(run.protocol.samples, run.test_size) for run in runs)
        trials = evidence.catalogue.outcomes(runs).predictions(RUN_TO_THE_END, min(samples, evidence.samples_wanted))
        found.append((runs[-1], trials))
    return found


def _certificate_row(model: str, run: Evaluation, trials: Records, clean: Records) -> CertificateRow:
    smoothing = run.attack.method.smoothing
    assert smoothing is not None
    largest_radius = max(float(smoothing.sigma * ndtri(smoothing.alpha ** (1 / smoothing.draws))), 0)
    radii = [radius for radius in (smoothing.sigma * RADII).tolist() if radius <= largest_radius]
    certified = [mean_estimate(certified_at(trials, clean, radius)) for radius in radii]
    mean_radius = float(trials["distance"].mean())
    # Where NaN draws left a certificate open, it might have reached as far as any can.
    unlimited = certified_at(trials, clean, np.inf)
    radii_at_best = np.where(unlimited.high > unlimited.low, largest_radius, trials["distance"])
    return CertificateRow(
        model=model,
        sigma=smoothing.sigma,
        draws=smoothing.draws,
        selection_draws=smoothing.selection_draws,
        alpha=smoothing.alpha,
        clip=smoothing.clip,
        samples=len(trials),
        abstention_rate=bounded_mean(abstentions(trials, clean), "high"),
        mean_radius=Bounded(mean_radius, (mean_radius, float(radii_at_best.mean()))),
        largest_radius=largest_radius,
        radii=radii,
        certified_accuracy=[estimate.value for estimate in certified],
        certified_accuracy_bounds=[estimate.bounds for estimate in certified],
        certified_accuracy_intervals=[estimate.interval for estimate in certified],
    )
