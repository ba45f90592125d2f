"""Every section of a comparison. Each list of rows becomes a key of the JSON, and a DataFrame of `Comparison`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from harness.analysis.rank.pools import Accuracy
from harness.analysis.rank.ranking import ModelRow
from harness.analysis.sections.black_box import (
    AlarmRow,
    FalseAlarmRow,
    QueryRow,
    TransferRow,
    alarm_rows,
    false_alarm_rows,
    query_rows,
    transfer_rows,
)
from harness.analysis.sections.budgets import BudgetRow, budget_rows
from harness.analysis.sections.changes import ChangeRow, FeatureRow, change_rows
from harness.analysis.sections.confidence import CalibrationRow, CertificateRow, calibration_rows, certificate_rows
from harness.analysis.sections.corruptions import (
    CorruptionEvidence,
    CorruptionRow,
    CorruptionSummaryRow,
    corruption_rows,
    corruption_summary_rows,
)
from harness.analysis.sections.evasion_costs import EvasionCostRow, evasion_cost_rows
from harness.analysis.sections.kinds import KindRow, kind_rows
from harness.analysis.sections.labels import LabelRow, label_rows
from harness.analysis.sections.metrics import ClassRow, CurveRow, MetricRow, class_rows, curve_rows, metric_rows
from harness.analysis.sections.operating_points import (
    OperatingPointRow,
    RecallCurveRow,
    operating_point_rows,
    recall_curve_rows,
)
from harness.analysis.sections.rare_classes import RareClassRow, rare_class_rows
from harness.analysis.sections.shift import (
    DetectionRow,
    InvarianceRow,
    ShiftRow,
    detection_rows,
    invariance_rows,
    shift_rows,
)
from harness.analysis.sections.slices import SliceRow, slice_rows
from harness.analysis.sections.union import UnionRow, union_rows
from harness.analysis.sections.worst_case import CostRow, ProofRow, WorstCaseRow, cost_rows, proof_rows, worst_case_rows


@dataclass(frozen=True)
class Sections:
    worst_case: list[WorstCaseRow]
    union: list[UnionRow]
    accuracy_by_budget: list[BudgetRow]
    operating_points: list[OperatingPointRow]
    recall_curves: list[RecallCurveRow]
    rare_classes: list[RareClassRow]
    labels: list[LabelRow]
    proofs: list[ProofRow]
    evasion_costs: list[EvasionCostRow]
    kinds: list[KindRow]
    costs: list[CostRow]
    metrics: list[MetricRow]
    classes: list[ClassRow]
    curves: list[CurveRow]
    queries: list[QueryRow]
    detections: list[AlarmRow]
    false_alarms: list[FalseAlarmRow]
    transfer: list[TransferRow]
    changes: list[ChangeRow]
    features: list[FeatureRow]
    corruptions: list[CorruptionRow]
    corruption_summary: list[CorruptionSummaryRow]
    invariance: list[InvarianceRow]
    shift: list[ShiftRow]
    detection: list[DetectionRow]
    slices: list[SliceRow]
    calibration: list[CalibrationRow]
    certificates: list[CertificateRow]

    @classmethod
    def of(
        cls,
        accuracy: Accuracy,
        corruptions: CorruptionEvidence,
        ranked: Sequence[ModelRow],
        slices: Sequence[str],
        rate_limit: float | None,
    ) -> Self:
        evidence = accuracy.evidence
        changes, features = change_rows(evidence)
        return cls(
            worst_case=worst_case_rows(accuracy),
            union=union_rows(accuracy),
            accuracy_by_budget=budget_rows(accuracy),
            operating_points=operating_point_rows(evidence),
            recall_curves=recall_curve_rows(accuracy),
            rare_classes=rare_class_rows(accuracy),
            labels=label_rows(accuracy),
            proofs=proof_rows(accuracy),
            evasion_costs=evasion_cost_rows(accuracy),
            kinds=kind_rows(evidence),
            costs=cost_rows(accuracy),
            metrics=metric_rows(accuracy),
            classes=class_rows(accuracy),
            curves=curve_rows(accuracy),
            queries=query_rows(evidence, rate_limit),
            detections=alarm_rows(evidence),
            false_alarms=false_alarm_rows(evidence),
            transfer=transfer_rows(evidence, ranked),
            changes=changes,
            features=features,
            corruptions=corruption_rows(corruptions),
            corruption_summary=corruption_summary_rows(corruptions),
            invariance=invariance_rows(evidence),
            shift=shift_rows(evidence),
            detection=detection_rows(evidence),
            slices=slice_rows(accuracy, corruptions.editions, slices),
            calibration=calibration_rows(evidence, corruptions.editions),
            certificates=certificate_rows(evidence),
        )
