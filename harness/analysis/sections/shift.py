"""A model on other data than the compared: its loss of accuracy, and whether it notices data out of distribution."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logit

from harness.analysis.display import CardPart, Table
from harness.analysis.document import StoredDocument
from harness.analysis.estimates import Bounded, Estimate, bounded_mean, bounds_of_difference, mean_estimate
from harness.analysis.evidence import Evidence
from harness.analysis.next_attack import untested
from harness.analysis.sections.base import Section, SectionInputs
from harness.analysis.wording import estimate_text, rounded_in_words, value_text
from harness.attacks.follow_ups import Purpose
from harness.core.outcomes import Records
from harness.protocol.order import sample_limit
from harness.stats.answers import confidences, right_answers, unanswered
from harness.stats.detection import auroc
from harness.stats.figures import bounds_text
from harness.stats.intervals import Scores
from harness.stats.summary import unanswered_text
from harness.store.evaluations import Evaluation

GAP_LIMIT = 0.05
AUROC_LIMIT = 0.9
# Above this confidence, float32 has too few digits left to order samples by it.
COARSE_FROM = 0.99
# The least log-odds of a confidence that float32 rounds to 1.
ROUNDED_TO_ONE = float(logit(1 - np.finfo(np.float32).eps.item()))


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
class _Predictions:
    """One model's, on the compared data and on another dataset."""

    model: str
    dataset: str
    compared: Records
    other: Records


@dataclass(frozen=True)
class ShiftSection(Section):
    shift: list[ShiftRow]
    detection: list[DetectionRow]

    @classmethod
    def compute(cls, inputs: SectionInputs) -> Self:
        shift = [_shift_row(predictions) for predictions in _on_other_data(inputs.evidence, labelled=True)]
        detection = [_detection_row(predictions) for predictions in _on_other_data(inputs.evidence, labelled=False)]
        return cls(shift, detection)

    def tables(self, document: StoredDocument) -> list[Table]:
        return [self._shift_table(document), self._detection_table()]

    def card_part(self, document: StoredDocument) -> CardPart:
        domain = document.domain
        not_tested = []
        if not self.shift:
            not_tested += untested(domain, Purpose.SHIFT, "Another dataset with the same classes", needs_data=True)
        if not self.detection:
            subject = "Data from outside the classes"
            not_tested += untested(domain, Purpose.OUT_OF_DISTRIBUTION, subject, needs_data=True)
        return CardPart("Other data", self.tables(document), safeguards=self._safeguards(), not_tested=not_tested)

    def _shift_table(self, document: StoredDocument) -> Table:
        rows = [
            [row.model, row.dataset, str(row.samples), estimate_text(row.accuracy), estimate_text(row.gap)]
            for row in self.shift
        ]
        header = ["model", "dataset", "samples", "accuracy", "gap"]
        caption = f"In %. The gap is the accuracy on the compared samples of {document.dataset}, minus this one."
        return Table("Other datasets", header, rows, caption, text_columns=2, model_column=0)

    def _detection_table(self) -> Table:
        rows = [
            [row.model, row.dataset, str(row.samples), estimate_text(row.auroc), value_text(row.mean_confidence)]
            for row in self.detection
        ]
        header = ["model", "dataset", "samples", "AUROC", "mean confidence"]
        caption = "In %. How well confidence tells the compared data from this dataset: 50 is guessing, 100 perfect."
        return Table("Out-of-distribution detection", header, rows, caption, text_columns=2, model_column=0)

    def _safeguards(self) -> list[str]:
        safeguards = []
        for shift in self.shift:
            if shift.gap.interval[0] > GAP_LIMIT:
                low, high = shift.gap.bounds
                safeguards.append(
                    f"Accuracy is {bounds_text(100 * low, 100 * high, '.0f')} points lower on {shift.dataset}. "
                    "Train on such data, and watch for drift."
                )
        for detection in self.detection:
            if detection.auroc.interval[1] < AUROC_LIMIT:
                area = rounded_in_words(detection.auroc.bounds)
                safeguards.append(
                    f"Confidence tells {detection.dataset} apart poorly (AUROC {area}). "
                    "Add a detector for inputs that are out of distribution."
                )
        return safeguards


def notes_on_nan_outputs(evidence: Evidence) -> list[str]:
    notes = []
    for predictions in (*_on_other_data(evidence, labelled=True), *_on_other_data(evidence, labelled=False)):
        missing = unanswered(predictions.other)
        if missing.any():
            notes.append(f"{predictions.model}: its {unanswered_text(missing, f'samples of {predictions.dataset}')}")
    return notes


def _on_other_data(evidence: Evidence, *, labelled: bool) -> list[_Predictions]:
    """From each model's longest run on each dataset. `labelled` data has the model's classes."""
    found = []
    for model, compared in zip(evidence.models, evidence.clean, strict=True):
        longest: dict[str, Evaluation] = {}
        for run in sorted(evidence.catalogue.evaluations_of(model), key=lambda run: run.positions):
            if run.data_hash != evidence.first_run.data_hash and run.attack.role.has_labels == labelled:
                longest[run.data_hash] = run
        for run in sorted(longest.values(), key=lambda run: run.dataset):
            other = evidence.catalogue.outcomes([run]).samples[: sample_limit(run.protocol.samples, run.test_size)]
            found.append(_Predictions(model.name, run.dataset, compared[: evidence.samples_wanted], other))
    return found


def _shift_row(predictions: _Predictions) -> ShiftRow:
    compared = mean_estimate(right_answers(predictions.compared, predictions.compared["label"]))
    other = mean_estimate(right_answers(predictions.other, predictions.other["label"]))
    low, high = bounds_of_difference(compared.bounds, other.bounds)
    # Newcombe's interval, which takes the two samples to be independent.
    compared_below, compared_above = np.subtract(compared.interval, compared.bounds)
    other_below, other_above = np.subtract(other.interval, other.bounds)
    interval = (low - float(np.hypot(compared_below, other_above)), high + float(np.hypot(compared_above, other_below)))
    gap = Estimate(compared.value - other.value, (low, high), interval)
    return ShiftRow(predictions.model, predictions.dataset, len(predictions.other), other, gap)


def _detection_row(predictions: _Predictions) -> DetectionRow:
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
    """In log-odds. An unknown confidence lies beyond all others, so that it ties with no known one."""
    confidence = samples["confidence"].astype(float)
    has_log_odds = (confidence > COARSE_FROM) & (samples["log_odds"] != 0)
    known = np.nan_to_num(np.where(has_log_odds, samples["log_odds"], logit(confidence)))
    low = np.where((confidence == 1) & ~has_log_odds, ROUNDED_TO_ONE, known)
    unknown = unanswered(samples)
    return Scores(np.where(unknown, -np.inf, low), np.where(unknown, np.inf, known))
