"""Error under common corruptions: per kind, and as mCE against a baseline."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from harness.analysis.corruptions import CorruptionEvidence, Edition
from harness.analysis.display import CardPart, Placement, Table
from harness.analysis.document import StoredDocument
from harness.analysis.estimates import Bounded, Estimate, NoEstimate, bounded_mean, mean_estimate, ratio_estimate
from harness.analysis.next_attack import untested
from harness.analysis.row_fields import NOT_IN_JSON, JsonKey
from harness.analysis.sections.base import Section, SectionInputs
from harness.analysis.wording import estimate_in_words, estimate_text, percent, value_text
from harness.attacks.domain import Domain
from harness.attacks.follow_ups import Purpose
from harness.stats.figures import Bounds, mean_bounds
from harness.stats.intervals import Scores

ERROR_RISE_LIMIT = 0.1
KINDS_NAMED = 3


@dataclass(frozen=True)
class CorruptionRow:
    model: str
    edition: Annotated[str, JsonKey("images")]
    corruption: str
    samples: int
    error_by_severity: list[float]
    error_by_severity_bounds: list[Bounds]
    error: Estimate
    CE: Estimate | NoEstimate
    relative_CE: Estimate | NoEstimate


@dataclass(frozen=True)
class CorruptionSummaryRow:
    model: str
    edition: Annotated[str, JsonKey("images")]
    kinds: int
    samples: int
    clean_error: Bounded
    baseline: str | None
    worst_corruption: str
    error: Estimate
    mCE: Estimate | NoEstimate
    relative_mCE: Estimate | NoEstimate


@dataclass(frozen=True)
class CorruptionSection(Section):
    corruptions: list[CorruptionRow]
    corruption_summary: list[CorruptionSummaryRow]
    evidence_notes: Annotated[list[str], NOT_IN_JSON]

    @classmethod
    def compute(cls, inputs: SectionInputs) -> Self:
        evidence = inputs.corruptions
        rows = []
        summaries = []
        for edition in evidence.editions:
            for index in range(len(inputs.evidence.models)):
                rows += [_kind_row(evidence, edition, index, kind) for kind in range(len(edition.kinds))]
                summaries.append(_summary_row(evidence, edition, index))
        summaries.sort(key=lambda row: (row.edition, row.error.value))
        return cls(rows, summaries, evidence.notes)

    def notes(self) -> list[str]:
        return self.evidence_notes

    def tables(self, document: StoredDocument) -> list[Table]:
        return [self._summary_table(document.domain), self._kind_table(document)]

    def card_part(self, document: StoredDocument) -> CardPart:
        summary = [
            f"Error under {row.kinds} {row.edition} corruptions: {estimate_in_words(row.error)}; "
            f"the worst is {row.worst_corruption}."
            for row in self.corruption_summary
        ]
        return CardPart(
            "Corruptions",
            self.tables(document),
            summary=summary,
            safeguards=self._safeguards(document.domain),
            not_tested=self._not_tested(document.domain),
        )

    @property
    def _baseline(self) -> str | None:
        return next((row.baseline for row in self.corruption_summary if row.baseline), None)

    def _summary_table(self, domain: Domain) -> Table:
        baseline = self._baseline
        header = ["model", f"{domain.sample_name}s", "worst kind", "samples", "clean error", "mean error"]
        caption = "In %, over all severities. "
        if baseline:
            header += ["mCE", "relative mCE"]
            caption += f"mCE is 100 for {baseline}; it is left out where that has too few errors to divide by."
        else:
            caption += "baseline=NAME adds mCE."
        rows = []
        for row in self.corruption_summary:
            cells = [
                row.model,
                f"{row.edition}, {row.kinds} of {len(domain.corruptions.kinds)} kinds",
                row.worst_corruption,
                str(row.samples),
                value_text(row.clean_error),
                estimate_text(row.error),
            ]
            if baseline:
                cells += [estimate_text(row.mCE), estimate_text(row.relative_mCE)]
            rows.append(cells)
        return Table("Corruptions", header, rows, caption, text_columns=3, model_column=0)

    def _kind_table(self, document: StoredDocument) -> Table:
        corruptions = document.domain.corruptions
        baseline = self._baseline
        header = ["corruption", "model", *map(str, corruptions.severities), "mean"]
        if baseline:
            header += ["CE", "relative CE"]
        rows = []
        for row in sorted(self.corruptions, key=lambda row: row.edition):
            kind = row.corruption if row.edition == corruptions.generated else f"{row.corruption} ({row.edition})"
            cells = [kind, row.model, *map(percent, row.error_by_severity_bounds), estimate_text(row.error)]
            if baseline:
                cells += [estimate_text(row.CE), estimate_text(row.relative_CE)]
            rows.append(cells)
        caption = "In %, by severity. Clean errors count."
        table = Table(
            "Error per corruption", header, rows, caption, text_columns=2, placement=Placement.DETAIL, model_column=1
        )
        return table if len(document.models) > 1 else table.without_model()

    def _safeguards(self, domain: Domain) -> list[str]:
        safeguards = []
        for summary in self.corruption_summary:
            limit = summary.clean_error.value + ERROR_RISE_LIMIT
            rows = [row for row in self.corruptions if row.edition == summary.edition and row.error.interval[0] > limit]
            if rows:
                worst = sorted(rows, key=lambda row: -row.error.value)[:KINDS_NAMED]
                named = ", ".join(f"{row.corruption} ({row.error.value:.0%})" for row in worst)
                remedy = f"Augment training with such {domain.sample_name}s, or check inputs for them."
                safeguards.append(f"Error is highest under {named}. {remedy}")
        return safeguards

    def _not_tested(self, domain: Domain) -> list[str]:
        tested = {row.corruption for row in self.corruptions}
        missing = [kind for kind in domain.corruptions.kinds if kind not in tested]
        if not missing:
            return []
        subject = f"Common corruptions: {', '.join(missing)}" if tested else "Common corruptions"
        return untested(domain, Purpose.CORRUPTION, subject)


def _kind_row(evidence: CorruptionEvidence, edition: Edition, index: int, kind: int) -> CorruptionRow:
    wrong = edition.wrong[index, kind]
    by_severity = [mean_bounds(wrong[row, counts]) for row, counts in enumerate(edition.changed.counts[index, kind])]
    error, ratio, relative_ratio = _errors(evidence, edition, index, [kind])
    return CorruptionRow(
        model=evidence.models[index].name,
        edition=edition.name,
        corruption=edition.kinds[kind],
        samples=edition.samples,
        error_by_severity=[high for _, high in by_severity],
        error_by_severity_bounds=by_severity,
        error=error,
        CE=ratio,
        relative_CE=relative_ratio,
    )


def _summary_row(evidence: CorruptionEvidence, edition: Edition, index: int) -> CorruptionSummaryRow:
    baseline = evidence.baseline or evidence.published_errors(edition)
    error, ratio, relative_ratio = _errors(evidence, edition, index, list(range(len(edition.kinds))))
    return CorruptionSummaryRow(
        model=evidence.models[index].name,
        edition=edition.name,
        kinds=len(edition.kinds),
        samples=edition.samples,
        clean_error=bounded_mean(edition.clean_wrong[index], "high"),
        baseline=baseline.name if baseline else None,
        worst_corruption=edition.kinds[int(edition.changed.weighted(edition.wrong).high[index].mean((1, 2)).argmax())],
        error=error,
        mCE=ratio,
        relative_mCE=relative_ratio,
    )


def _errors(
    evidence: CorruptionEvidence, edition: Edition, index: int, kinds: list[int]
) -> tuple[Estimate, Estimate | NoEstimate, Estimate | NoEstimate]:
    """The mean error, its ratio to the baseline's, and the ratio of their rises over the clean error."""
    changed = edition.changed[:, kinds]

    def over_severities(scores: Scores) -> Scores:
        """Shaped (model, kind, sample)."""
        weighted = changed.weighted(scores)
        return Scores(weighted.low.mean(2), weighted.high.mean(2))

    all_errors = over_severities(edition.wrong[:, kinds])
    all_clean = over_severities(edition.clean_wrong[:, None, None])
    errors = all_errors[index]
    mean_error = mean_estimate(Scores(errors.low.mean(0), errors.high.mean(0)), "high", changed[index].samples)
    if evidence.baseline:
        baseline_errors = all_errors[-1]
        baseline_clean = all_clean[-1]
    elif published := evidence.published_errors(edition):
        constants = [published.by_kind[edition.kinds[kind]] for kind in kinds]
        baseline_errors = Scores.exact(np.outer(constants, np.ones(edition.samples)))
        baseline_clean = Scores.exact(published.clean)
    else:
        return mean_error, NoEstimate(), NoEstimate()
    ratio = ratio_estimate(errors, baseline_errors)
    relative_ratio = ratio_estimate(errors - all_clean[index], baseline_errors - baseline_clean)
    return mean_error, ratio, relative_ratio
