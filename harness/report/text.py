"""Reports for the terminal."""

from collections.abc import Callable

from tabulate import tabulate

from harness.analysis.card import CardContent
from harness.analysis.display import Placement, Table
from harness.analysis.document import Document, StoredDocument
from harness.analysis.gate import GateReport
from harness.analysis.wording import percent
from harness.report.tables import group_sentences, group_table, headline, ranking_table, section_tables

MAX_SENTENCES = 18


def terminal(document: Document) -> str:
    parts = [headline(document)]
    if document.attacks:
        parts.append(plain_table(ranking_table(document)))
    parts.append(document.verdict)
    if isinstance(document, StoredDocument) and document.grouping:
        sentences = group_sentences(document.grouping)
        hidden = len(sentences) - MAX_SENTENCES
        if hidden > 0:
            sentences[MAX_SENTENCES:] = [f"... and {hidden} more, which out=report.md holds."]
        parts += [plain_table(group_table(document, document.grouping)), "\n".join(sentences)]
    parts += map(plain_table, section_tables(document, Placement.EVERYWHERE))
    parts.append("\n".join(warning_text(row.check, row.message, row.command) for row in document.warnings))
    parts.append("\n".join(f"Note: {note.text}" for note in document.notes))
    return "\n\n".join(filter(None, parts))


def gate_text(report: GateReport) -> str:
    rows = [
        [
            check.metric,
            percent(check.baseline_bounds),
            percent(check.candidate_bounds),
            percent(check.drop_bounds, check.interval),
            check.verdict,
        ]
        for check in report.checks
    ]
    caption = f"Accuracy in % on the same {report.samples} samples, clean errors included, with 95% intervals."
    table = Table("Gate", ["check", "baseline", "candidate", "drop", "verdict"], rows, caption)
    lines = [f"Baseline {report.baseline}, candidate {report.candidate}", "", plain_table(table)]
    lines += [f"Note: {note}" for note in report.notes]
    lines += [warning_text(row.check, row.message, row.command) for row in report.warnings]
    lines.append("")
    limit = f"{100 * report.max_drop:g} points"
    if report.verdict == "pass":
        lines.append(f"PASS: every drop is within {limit}.")
    elif report.verdict == "fail":
        lines.append(f"FAIL: a drop is beyond {limit}.")
    else:
        lines.append(f"INCONCLUSIVE: a drop beyond {limit} can be neither ruled out nor shown.")
        lines += [f"  {remedy}" for remedy in report.remedies]
    return "\n".join(lines)


def card_text(card: CardContent) -> str:
    return "\n  ".join([card.title, *card.summary])


def warning_text(check: str, message: str, command: str) -> str:
    text = f"Warning ({check}): {message}"
    return f"{text} Next, run:\n  {command}" if command else text


def plain_table(table: Table) -> str:
    return "\n".join(filter(None, [laid_out(table, "simple", str), table.caption]))


def laid_out(table: Table, style: str, escape: Callable[[str], str]) -> str:
    """In one of tabulate's styles, without the caption."""
    header, *rows = ([escape(cell) for cell in row] for row in (table.header, *table.rows))
    alignment = ["left" if index < table.text_columns else "right" for index in range(len(header))]
    return tabulate(rows, header, style, disable_numparse=True, colalign=alignment)
