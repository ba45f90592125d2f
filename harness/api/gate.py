"""The release gate from Python. The gate command prints and writes through the same object."""

import json
import os
from typing import TYPE_CHECKING, Any

from harness.analysis.datasets import Data
from harness.analysis.evidence import Evidence
from harness.analysis.gate import GateReport, GateRequest, gate_evidence, gate_report, with_rare_classes
from harness.analysis.gate_checks import Verdict
from harness.analysis.gathering import Fill, gather_or_fill
from harness.analysis.serialise import gate_json, row_json
from harness.analysis.settling import settled
from harness.core.specs import SampleCount
from harness.report.files import checked_report_path, write_report
from harness.report.frames import data_frame
from harness.report.gate import gate_markdown, gate_text
from harness.store.base import Store

if TYPE_CHECKING:
    from pandas import DataFrame

GATE_SUFFIXES = (".json", ".md")


class GateResult:
    """Whether a candidate is no worse than its baseline."""

    def __init__(self, report: GateReport) -> None:
        self._report = report

    def __repr__(self) -> str:
        return gate_text(self._report)

    def __bool__(self) -> bool:
        """As `passed`, so that `assert result` cannot let a failed gate through."""
        return self.passed

    @property
    def passed(self) -> bool:
        """False for an inconclusive gate too."""
        return self._report.verdict == "pass"

    @property
    def verdict(self) -> Verdict:
        """`pass`, `fail` or `inconclusive`."""
        return self._report.verdict

    @property
    def checks(self) -> "DataFrame":
        """One row for clean accuracy and one for each worst case, and the same for a rare class that does not pass.

        `low` and `high` are the drop's 95% interval.
        """
        return data_frame(map(row_json, self._report.checks))

    @property
    def notes(self) -> list[str]:
        return list(self._report.notes)

    @property
    def warnings(self) -> "DataFrame":
        """What the masking checks found, with the command to run next."""
        return data_frame(map(row_json, self._report.warnings))

    def to_dict(self) -> dict[str, Any]:
        """What a `.json` report holds."""
        return gate_json(self._report)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the verdict and the checks.

        Args:
            path: A `.json` file, or a `.md` file for a pull request.
        """
        target = checked_report_path(path, GATE_SUFFIXES)
        is_markdown = target.suffix.lower() == ".md"
        write_report(
            target, gate_markdown(self._report) if is_markdown else json.dumps(self.to_dict(), indent=2) + "\n"
        )


def run_gate(
    store: Store,
    request: GateRequest,
    data: Data | str | None = None,
    fill: Fill | None = None,
    *,
    settle: bool = False,
) -> GateResult:
    """Gate one stored model against another.

    Args:
        store: Any open store that holds both.
        request: The models, the attacks and the margin.
        data: The data, or a pattern for its name. The default is what the models share.
        fill: Computes what is missing. Without it, a gap raises MissingEvidence.
        settle: Attack more samples until the gate passes or fails. It needs `fill`.
    """

    def evidence_of(samples: SampleCount | None) -> Evidence:
        sized = request.model_copy(update={"protocol": request.protocol.with_samples(samples)})
        return gather_or_fill(store, lambda catalogue: gate_evidence(catalogue, sized, data), fill, common=False)

    samples = request.protocol.samples
    if settle:
        return GateResult(settled(evidence_of, lambda evidence, looks: gate_report(evidence, request, looks), samples))
    evidence = with_rare_classes(evidence_of, request) if fill and samples is None else evidence_of(samples)
    return GateResult(gate_report(evidence, request))
