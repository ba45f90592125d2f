"""The report of the samples on which two models differ."""

from collections.abc import Mapping, Sequence

from harness.analysis.diff import Counts, DiffResult, Listing
from harness.core.words import Words, capitalised
from harness.protocol.display import Illustration
from harness.report.blocks import (
    Answer,
    Block,
    Bullets,
    Examples,
    Level,
    Notes,
    Report,
    Section,
    Shortened,
    Table,
    WarningRow,
    Warnings,
    titled,
)
from harness.report.wording.figures import MISSING, counted
from harness.report.wording.notes import notes_on_bounds, notes_on_damage, notes_on_few_samples, notes_on_unused
from harness.report.wording.warnings import warning_rows

ROWS_PRINTED = 10


def diff_report(
    diff: DiffResult, more_warnings: Sequence[WarningRow] = (), pictures: Mapping[Listing, Illustration] | None = None
) -> Report:
    baseline, candidate = diff.evidence.names
    blocks: list[Block] = [
        Answer("", [Bullets([_count_sentence(row, diff.evidence.words) for row in diff.counts])], level=Level.DETAIL),
        Warnings([*warning_rows(diff.warnings, diff.evidence), *more_warnings]),
        titled(_counts_table(diff)),
    ]
    for listing in diff.listings:
        table = _listing_table(listing)
        examples = [Examples(pictures[listing], table.title)] if pictures and pictures[listing] else []
        blocks.append(Section(table.title, [*examples, Section("The whole list", [table], folded=True)]))
    blocks.append(Section("Notes", [Notes(diff_notes(diff))]))
    subtitle = f"Baseline {baseline} and candidate {candidate}, on {diff.evidence.data.name}"
    return Report("Where two models differ", subtitle, blocks, terms=Level.DETAIL)


def diff_notes(diff: DiffResult) -> list[str]:
    on_bounds = dict.fromkeys(note for part in diff.parts for note in notes_on_bounds(part))
    evidence = diff.evidence
    return [*on_bounds, *notes_on_few_samples(evidence), *notes_on_unused(evidence), *notes_on_damage(evidence)]


def listing_title(listing: Listing) -> str:
    what = f"{listing.column.choice.selector} breaks" if listing.column else f"{capitalised(listing.errors)} of"
    return f"{what} only the {listing.fails}, {listing.model}"


def _count_sentence(row: Counts, words: Words) -> str:
    if row.harmless:
        return (
            f"Only the candidate flags {row.only_candidate} of {counted(row.samples, 'harmless sample')}, "
            f"and only the baseline {row.only_baseline}."
        )
    condition = f"Under {row.attack}" if row.attack else "Without an attack"
    among = (
        counted(row.samples - row.clean_errors, "sample")
        + words.of_class
        + (f" that both {words.get_right}" if row.attack else "")
    )
    return (
        f"{condition}, only the candidate fails on {row.only_candidate} of {among}, "
        f"and only the baseline on {row.only_baseline}."
    )


def _counts_table(diff: DiffResult) -> Table:
    header = ["attack", "samples", "only candidate", "only baseline", "both", "neither"]
    words = diff.evidence.words
    header += [words.clean_errors, "unknown"]
    rows = []
    for row in diff.counts:
        failing = (row.samples, row.only_candidate, row.only_baseline, row.both, row.neither)
        clean_errors = str(row.clean_errors) if row.attack else MISSING
        name = row.attack or ("none (false positives)" if row.harmless else "none (clean)")
        rows.append([name, *map(str, failing), clean_errors, str(row.unknown)])
    caption = (
        f"How many {words.samples} each model fails on. An attack's row sets aside those that either gets wrong "
        "without it. A sample is broken if any repeat broke it. The gate tells whether a difference is beyond noise."
    )
    return Table("Counts", header, rows, caption)


def _listing_table(listing: Listing) -> Table:
    rows = []
    for row in listing.rows:
        cells = [
            f"{row.sample_id} ({row.path})" if row.path else str(row.sample_id),
            row.label_name,
            row.prediction_name,
        ]
        rows.append([*cells, f"{row.distance:.3g}", str(row.repeats_broken)] if listing.column else cells)
    header = ["sample", "class", "seen as"] + (["distance", "repeats broken"] if listing.column else [])
    title = f"{listing_title(listing)}: {counted(len(rows), 'sample')}"
    return Table(title, header, rows, text_columns=3, shortened=Shortened(ROWS_PRINTED, "diff.csv"))
