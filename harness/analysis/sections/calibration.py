"""Whether a model's confidence means what it says: clean, corrupted and attacked."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from harness.analysis.display import CardPart, Chart, Panel, Placement, RateDots, Table
from harness.analysis.document import StoredDocument
from harness.analysis.estimates import Bounded, Estimate, bounded_mean
from harness.analysis.next_attack import untested
from harness.analysis.row_fields import NOT_IN_JSON
from harness.analysis.sections.base import Section, SectionInputs
from harness.analysis.wording import estimate_text, rounded_in_words, value_text
from harness.attacks.follow_ups import Purpose
from harness.core.budgets import UNBUDGETED
from harness.core.outcomes import Records
from harness.stats.answers import confidences, right_answers, unanswered
from harness.stats.calibration import BINS, calibration
from harness.stats.untested import Changed

ECE_LIMIT = 0.05


@dataclass(frozen=True)
class CalibrationRow:
    model: str
    condition: str
    samples: int
    ece: Estimate
    accuracy: Bounded
    mean_confidence: Bounded
    # Of the bins that are not empty.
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


@dataclass(frozen=True)
class CalibrationSection(Section):
    calibration: list[CalibrationRow]

    @classmethod
    def compute(cls, inputs: SectionInputs) -> Self:
        rows = []
        for index, model in enumerate(inputs.evidence.models):
            # Labels, and scores in units of their own, are no probabilities.
            if model.behaviour.can_be_calibrated:
                labels = inputs.evidence.clean[index]["label"]
                rows += [_row(model.name, condition, labels) for condition in _conditions(inputs, index)]
        return cls(rows)

    def tables(self, document: StoredDocument) -> list[Table]:
        rows = [
            [
                row.model,
                row.condition,
                value_text(row.accuracy),
                value_text(row.mean_confidence),
                estimate_text(row.ece),
            ]
            for row in self.calibration
        ]
        header = ["model", "on", "accuracy", "mean confidence", "ECE"]
        caption = f"In %, with {BINS} bins. Of the attacks, only those that run to their end are shown."
        return [
            Table("Calibration", header, rows, caption, text_columns=2, placement=Placement.APPENDIX, model_column=0)
        ]

    def chart(self, document: StoredDocument) -> Chart:
        by_condition: dict[str, list[RateDots]] = {}
        for row in self.calibration:
            dots = RateDots(row.model, row.bin_confidence, row.bin_accuracy, row.bin_share)
            by_condition.setdefault(row.condition, []).append(dots)
        panels = [Panel(condition, "confidence", series) for condition, series in by_condition.items()]
        caption = (
            "Each dot is a bin of confidence, sized by its share of the samples. Below the diagonal, the "
            "model is overconfident."
        )
        return Chart(
            "Reliability",
            caption,
            "accuracy",
            panels,
            x_axis="rates",
            y_max=1,
            height=2.9,
            placement=Placement.APPENDIX,
        )

    def card_part(self, document: StoredDocument) -> CardPart:
        safeguards = []
        if misleading := [row for row in self.calibration if row.ece.interval[0] > ECE_LIMIT]:
            named = ", ".join(f"{row.condition} (ECE {rounded_in_words(row.ece.bounds)})" for row in misleading)
            remedy = "Recalibrate it" if misleading[0].is_clean else "Do not use it to screen such inputs"
            safeguards.append(f"Confidence misleads on: {named}. {remedy}.")
        not_tested = []
        if not any(row.under_attack for row in self.calibration):
            not_tested = untested(document.domain, Purpose.RUNS_TO_THE_END, "Calibration under attack")
        return CardPart(
            "Calibration", self.tables(document), self.chart(document), safeguards=safeguards, not_tested=not_tested
        )


def _conditions(inputs: SectionInputs, index: int) -> Iterator[_Condition]:
    evidence = inputs.evidence
    yield _Condition("clean", evidence.clean[index][: evidence.prefix], is_clean=True)
    for edition in inputs.corruptions.editions:
        yield _Condition(f"corrupted ({edition.name})", edition.trials[index].reshape(-1, edition.samples))
    for column in evidence.columns:
        choice = column.choice
        # An attack that stops at its first success leaves the confidence near the boundary, whatever the model.
        if choice.attack.runs_to_the_end and 0 < choice.budget < UNBUDGETED:
            answers = column.outcomes[index].predictions(choice.budget, evidence.prefix)
            yield _Condition(choice.selector, answers, under_attack=True)


def _row(model: str, condition: _Condition, all_labels: Records) -> CalibrationRow:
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
