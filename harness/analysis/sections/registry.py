"""The sections that there are, in the order in which reports show them."""

from harness.analysis.sections.base import Section
from harness.analysis.sections.calibration import CalibrationSection
from harness.analysis.sections.certificates import CertificateSection
from harness.analysis.sections.changes import ChangeSection
from harness.analysis.sections.classes import ClassSection
from harness.analysis.sections.corruptions import CorruptionSection
from harness.analysis.sections.costs import CostSection
from harness.analysis.sections.curves import CurveSection
from harness.analysis.sections.invariance import InvarianceSection
from harness.analysis.sections.metrics import MetricSection
from harness.analysis.sections.monitoring import MonitoringSection
from harness.analysis.sections.proofs import ProofSection
from harness.analysis.sections.queries import QuerySection
from harness.analysis.sections.shift import ShiftSection
from harness.analysis.sections.slices import SliceSection
from harness.analysis.sections.transfer import TransferSection
from harness.analysis.sections.worst_case import WorstCaseSection

SECTIONS: list[type[Section]] = [
    WorstCaseSection,
    ProofSection,
    MonitoringSection,
    CurveSection,
    CostSection,
    TransferSection,
    QuerySection,
    ChangeSection,
    MetricSection,
    ClassSection,
    CorruptionSection,
    InvarianceSection,
    ShiftSection,
    SliceSection,
    CalibrationSection,
    CertificateSection,
]
