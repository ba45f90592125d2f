"""What a terminal shows of a comparison: the verdict, one table, what the reader must know, and the next step."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from harness.analysis.checks.masking import MaskingWarning
from harness.analysis.checks.masking_signs import Sign
from harness.analysis.comparison import Ranking, StoredRanking
from harness.analysis.select.gaps import filling_commands, name_list
from harness.report.blocks import Answer, Block, Bullets, Notes, Paragraph, Report, Table, WarningRow, Warnings
from harness.report.wording.accuracy import accuracy_table, contenders
from harness.report.wording.audit import step_after_audit
from harness.report.wording.comparison import subtitle
from harness.report.wording.figures import in_words
from harness.report.wording.ranking import r_text, ranking_table
from harness.report.wording.ranking_notes import cautions
from harness.report.wording.rare_classes import rare_class_sentences
from harness.report.wording.verdict import verdict_text
from harness.report.wording.warnings import alike_rows

# A table that does not fit is cut to each of these numbers of rows in turn, and then to these numbers of threats.
ROW_COUNTS = (12, 8, 6, 4, 3)
THREAT_COUNTS = (8, 6, 4, 2)


def summaries(ranking: Ranking, pointer: Block, *, after_jobs: bool = False) -> Iterator[Report]:
    """Yield ever shorter forms of the summary. None leaves out a caution.

    Args:
        ranking: The comparison.
        pointer: Says how to get the full report.
        after_jobs: Leave out the notes and warnings on runs, which a sweep has just printed.
    """
    verdict = verdict_text(ranking)
    stored = ranking if isinstance(ranking, StoredRanking) and not after_jobs else None
    # An audit runs only the strongest attacks, and its reader need not know R.
    with_r = not (isinstance(ranking, StoredRanking) and ranking.audit)
    remarks = verdict.on_r if with_r else []
    notes = Notes([*verdict.reservations, *cautions(ranking, of_runs=not after_jobs), *remarks])
    rare, warnings = (rare_class_sentences(stored), _open_warnings(stored)) if stored else ([], [])
    # A warning has its own next step, and that comes before any other.
    steps = [] if any(warning.next_step for warning in warnings) else verdict.next_steps[:1]
    command = step_after_audit(stored) if stored and not (steps or warnings) else []
    # A step names keys of `aggregate`, which the sweep's own command would refuse.
    lead = "Next, in the command below" if after_jobs else "Next"
    closing = [*(Paragraph(f"{lead}: {step}") for step in steps), *command, pointer]

    def summary(table: Table, *, in_full: bool) -> Report:
        rows = alike_rows(warnings, stored.evidence.catalogue.store.location) if stored else []
        if stored and len(rows) > 1 and not in_full:
            rows = [_as_one(warnings, stored)]
        classes = rare if in_full else rare_class_sentences(stored, with_figures=False) if stored else []
        answer = Answer(verdict.headline, [Bullets(verdict.sentences)])
        return Report("", "", [answer, Bullets(classes), table, Warnings(rows), notes], closing=closing)

    for index, table in enumerate(_tables(ranking, with_r)):
        if index < 3:
            yield summary(table, in_full=True)
        yield summary(table, in_full=False)


def _tables(ranking: Ranking, with_r: bool) -> Iterator[Table]:
    title = subtitle(ranking, with_common=False)
    if not isinstance(ranking, StoredRanking):
        yield from (_first_rows(replace(ranking_table(ranking), title=title), most) for most in ROW_COUNTS)
        return

    def accuracies(intervals: bool = False, most_threats: int | None = None) -> Table:
        table = replace(accuracy_table(ranking, intervals=intervals, most_threats=most_threats), title=title)
        return _with_r(table, ranking) if with_r else table

    yield _first_rows(accuracies(intervals=True), ROW_COUNTS[0])
    table = accuracies()
    for most in ROW_COUNTS:
        yield _first_rows(table, most)
        yield _first_rows(table, most).transposed()
    for most in THREAT_COUNTS:
        if (milder := len(ranking.pools) - most) > 0:
            table = accuracies(most_threats=most)
            caption = f"{table.caption} Not shown: the mildest {milder} of the threats and budgets."
            yield from (_first_rows(replace(table, caption=caption), most).transposed() for most in (3, 2))


def _with_r(table: Table, ranking: Ranking) -> Table:
    if len(ranking.models) < 2:
        return table
    rows = [[*row, r_text(each.row)] for row, each in zip(table.rows, contenders(ranking), strict=True)]
    caption = f"{table.caption} R sums the attacks' scaled success rates: lower is better."
    return replace(table, header=[*table.header, "R"], rows=rows, caption=caption)


def _first_rows(table: Table, most: int) -> Table:
    if len(table.rows) <= most:
        return table
    return replace(table, title=f"{table.title}: the first {most} of {len(table.rows)}", rows=table.rows[:most])


def _open_warnings(ranking: StoredRanking) -> list[MaskingWarning]:
    """Return the warnings that bear on the table. The best attack has settled the others."""
    return [
        warning
        for warning in ranking.warnings
        if warning.finding.sign is Sign.FALSE_PROOF or any(pool.is_in_doubt(warning.model) for pool in ranking.pools)
    ]


def _as_one(warnings: Sequence[MaskingWarning], ranking: StoredRanking) -> WarningRow:
    attacks = in_words(list(dict.fromkeys(warning.attack.full_label for warning in warnings)))
    models = name_list(list(dict.fromkeys(warning.model for warning in warnings)))
    signs = ", ".join(dict.fromkeys(warning.finding.sign.value for warning in warnings))
    commands = filling_commands((warning.next_step for warning in warnings), ranking.evidence.catalogue.store.location)
    return WarningRow("", signs, f"{attacks} may overstate the robustness of {models}.", next(iter(commands), ""))


def pointer_to_report(ranking: Ranking, page: Path | None = None) -> Paragraph:
    """`page` is the file that holds the full report, if one has been written."""
    where = f" is in {page}" if page else ": details=true prints it, and out=report.html writes it"
    saved = f" Saved as {ranking.saved_as}." if isinstance(ranking, StoredRanking) and ranking.saved_as else ""
    return Paragraph(f"The full report{where}.{saved}")
