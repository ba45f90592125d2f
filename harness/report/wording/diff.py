"""The report of the samples on which two models differ."""

from collections.abc import Mapping, Sequence

from harness.analysis.diff import Counts, DiffResult, Listing
from harness.analysis.select.evidence import Column, Evidence
from harness.core.names import whole_name
from harness.core.words import capitalised
from harness.protocol.display import ShownExample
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
MOST_PICTURES = 200


def diff_report(
    diff: DiffResult,
    more_warnings: Sequence[WarningRow] = (),
    examples: Mapping[Listing, Sequence[ShownExample]] | None = None,
) -> Report:
    evidence = diff.evidence
    sentences = [_count_sentence(row, part) for row, part in zip(diff.counts, diff.parts, strict=True)]
    blocks: list[Block] = [
        Answer("", [Bullets(sentences)], level=Level.DETAIL),
        Warnings([*warning_rows(diff.warnings, evidence), *more_warnings]),
        titled(_counts_table(diff)),
    ]
    for listing in diff.listings:
        table, shown = _listing_table(listing, evidence), (examples or {}).get(listing, ())
        whole_list = Section("The whole list", [table], folded=True)
        blocks.append(Section(table.title, [Examples(share_shown(len(shown), listing), shown), whole_list]))
    blocks.append(Section("Notes", [Notes(diff_notes(diff))]))
    subtitle = f"{' and '.join(evidence.names)}, on {whole_name(evidence.data.name)}"
    return Report("Where two models differ", subtitle, blocks, terms=Level.DETAIL)


def diff_notes(diff: DiffResult) -> list[str]:
    on_bounds = dict.fromkeys(note for part in diff.parts for note in notes_on_bounds(part))
    evidence = diff.evidence
    return [*on_bounds, *notes_on_few_samples(evidence), *notes_on_unused(evidence), *notes_on_damage(evidence)]


def listing_title(listing: Listing, evidence: Evidence) -> str:
    if listing.column:
        return f"Only {listing.model} fails {_condition(listing.column, evidence)}"
    return f"{capitalised(listing.errors)} of {listing.model} alone"


def share_shown(count: int, listing: Listing) -> str:
    """Say how many samples of a list are shown as examples, unless all are."""
    total = len(listing.rows)
    if count == total:
        return ""
    return f"{count} of {total} samples are shown; pictures={min(total, MOST_PICTURES)} shows more"


def _condition(column: Column, evidence: Evidence) -> str:
    attack = column.choice.attack
    if attack.method.corruption:
        return f"with {column.choice.selector}"
    return f"with {evidence.threat(column).title(column.choice.budget)}, under {attack.full_label}"


def _count_sentence(row: Counts, part: Evidence) -> str:
    (baseline, candidate), words = part.names, part.words
    if row.harmless:
        return (
            f"Of {counted(row.samples, 'harmless sample')}, {candidate} alone flags {row.only_candidate}, "
            f"and {baseline} alone {row.only_baseline}."
        )
    condition = capitalised(_condition(part.columns[0], part)) if row.attack else "Without an attack"
    among = counted(row.samples - row.clean_errors, "sample") + words.of_class
    among += f" that both {words.get_right}" if row.attack else ""
    return (
        f"{condition}: of {among}, {candidate} alone fails on {row.only_candidate}, "
        f"and {baseline} alone on {row.only_baseline}."
    )


def _counts_table(diff: DiffResult) -> Table:
    header = ["attack", "samples", *(f"only {name}" for name in reversed(diff.evidence.names)), "both", "neither"]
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


def _listing_table(listing: Listing, evidence: Evidence) -> Table:
    rows = []
    for row in listing.rows:
        cells = [
            f"{row.sample_id} ({row.path})" if row.path else str(row.sample_id),
            row.label_name,
            row.prediction_name,
        ]
        rows.append([*cells, f"{row.distance:.3g}", str(row.repeats_broken)] if listing.column else cells)
    header = ["sample", "class", "seen as"] + (["distance", "repeats broken"] if listing.column else [])
    title = f"{listing_title(listing, evidence)}: {counted(len(rows), 'sample')}"
    return Table(title, header, rows, text_columns=3, shortened=Shortened(ROWS_PRINTED, "diff.csv"))
