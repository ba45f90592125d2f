"""What a query detector sees and stops, and what it flags in clean data."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from harness.analysis.display import CardPart, Table
from harness.analysis.document import StoredDocument
from harness.analysis.estimates import Estimate, NoEstimate, rate_estimate
from harness.analysis.sections.base import Section, SectionInputs
from harness.analysis.wording import MISSING, estimate_text, success_text, value_text
from harness.attacks.follow_ups import Purpose

SUCCESS_LIMIT = 0.1
FALSE_ALARM_LIMIT = 0.01


@dataclass(frozen=True)
class DetectionRow:
    model: str
    attack: str
    adaptive: bool
    # Of the tries on the common samples: those with an alarm.
    detected: Estimate | NoEstimate
    # Over those. None without any.
    median_first_alarm: float | None


@dataclass(frozen=True)
class FalseAlarmRow:
    model: str
    flagged: int
    samples: int
    false_alarm_rate: Estimate | NoEstimate


@dataclass(frozen=True)
class MonitoringSection(Section):
    detections: list[DetectionRow]
    false_alarms: list[FalseAlarmRow]

    @classmethod
    def compute(cls, inputs: SectionInputs) -> Self:
        evidence = inputs.evidence
        detections, false_alarms = [], []
        for index, model in enumerate(evidence.models):
            if not model.spec.defence.detector:
                continue
            for column in evidence.columns:
                attack = column.choice.attack
                if attack.access not in ("scores", "labels") or not attack.role.is_adversarial:
                    continue
                repeats, tested = evidence.repeats[column], evidence.tested[column]
                alarms = column.outcomes[index].stored(column.choice.budget, repeats)["first_alarm"][:, tested]
                alarms = alarms[alarms > 0]
                detected = rate_estimate(len(alarms) / repeats, len(alarms) / repeats, len(tested))
                median = float(np.median(alarms)) if len(alarms) else None
                label = column.choice.label
                detections.append(DetectionRow(model.name, label, attack.method.evades_detection, detected, median))
            if counts := evidence.runs[model][-1].false_alarms:
                flagged, sent = counts
                false_alarms.append(FalseAlarmRow(model.name, flagged, sent, rate_estimate(flagged, flagged, sent)))
        return cls(detections, false_alarms)

    def notes(self) -> list[str]:
        if not self.detections or any(row.adaptive for row in self.detections):
            return []
        return ["None of these attacks adapts to the detector, so its detection rate says little."]

    def tables(self, document: StoredDocument) -> list[Table]:
        detections = [
            [
                document.attack_by_label[row.attack].heading,
                row.model,
                estimate_text(row.detected),
                MISSING if row.median_first_alarm is None else f"{row.median_first_alarm:,g}",
                success_text(document.model_by_name[row.model], row.attack),
            ]
            for row in self.detections
        ]
        false_alarms = [
            [row.model, f"{row.flagged:,} of {row.samples:,}", _fine_text(row.false_alarm_rate)]
            for row in self.false_alarms
        ]
        return [
            Table(
                "Query monitoring",
                ["attack", "model", "detected %", "first alarm at query", "success % despite refusals"],
                detections,
                "The first alarm is the median over the detected tries. The attacker goes on after each refusal.",
                text_columns=2,
                model_column=1,
            ),
            Table(
                "False alarms",
                ["model", "clean samples flagged", "%"],
                false_alarms,
                "The test data arrives in one history. Clean accuracy does not count these refusals.",
                model_column=0,
            ),
        ]

    def card_part(self, document: StoredDocument) -> CardPart:
        (model,) = document.models
        safeguards = []
        for row in self.detections:
            interval = model.success_rate_interval[row.attack]
            if interval and interval[0] > SUCCESS_LIMIT:
                safeguards.append(
                    f"Refusing flagged queries is not enough: {row.attack} still breaks "
                    f"{model.success_rate[row.attack]:.0%} of samples, with an alarm in {value_text(row.detected)}% of "
                    "its tries. Act on the alarms too, such as by closing the account."
                )
        summary = []
        for alarms in self.false_alarms:
            summary.append(
                f"False alarms: the detector refuses {alarms.flagged:,} of {alarms.samples:,} clean samples, which the "
                "accuracies do not count."
            )
            if alarms.false_alarm_rate.interval and alarms.false_alarm_rate.interval[0] > FALSE_ALARM_LIMIT:
                safeguards.append("The detector refuses many clean samples. Look for duplicates among them.")
        not_tested = []
        if not self.detections and Purpose.EVADES_DETECTION in document.domain.follow_ups:
            not_tested.append("Whether monitoring queries helps (experiment=monitoring).")
        return CardPart(tables=self.tables(document), summary=summary, safeguards=safeguards, not_tested=not_tested)


def _fine_text(rate: Estimate | NoEstimate) -> str:
    """In percent. A tolerable rate of false alarms is too small for one decimal."""
    if isinstance(rate, NoEstimate):
        return MISSING
    low, high = rate.interval
    return f"{100 * rate.value:.2f} [{100 * low:.2f}, {100 * high:.2f}]"
