"""The gate's result for the terminal, and as Markdown for a pull request."""

from harness.analysis.display import Table
from harness.analysis.gate import GateReport
from harness.analysis.wording import percent
from harness.core.visible import visible
from harness.report.markdown import bullets, markdown_escaped, paragraphs, pipe_table, shell_block
from harness.report.text import plain_table, warning_text


def gate_text(report: GateReport) -> str:
    lines = [_models(report), "", plain_table(_check_table(report))]
    lines += [f"Note: {note}" for note in report.notes]
    lines += [warning_text(row.check, row.message, row.command) for row in report.warnings]
    lines += ["", report.summary, *(f"  {remedy}" for remedy in report.remedies)]
    return visible("\n".join(lines))


def gate_markdown(report: GateReport) -> str:
    parts = [
        f"## Robustness gate: {report.verdict}",
        f"**{markdown_escaped(report.summary)}**",
        markdown_escaped(f"{_models(report)}."),
    ]
    parts.append(pipe_table(_check_table(report)))
    if report.remedies:
        parts += ["### What would settle it", bullets(report.remedies)]
    if report.warnings:
        parts += ["### Warnings", bullets([row.message for row in report.warnings])]
    if commands := [row.command for row in report.warnings if row.command]:
        parts += ["Next, run:", shell_block(list(dict.fromkeys(commands)))]
    if report.notes:
        parts += ["### Notes", bullets(report.notes)]
    return paragraphs(parts) + "\n"


def _models(report: GateReport) -> str:
    return f"Baseline {report.baseline}, candidate {report.candidate}"


def _check_table(report: GateReport) -> Table:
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
    if len(report.looks) > 1:
        caption += " They hold at all looks together."
    return Table("Gate", ["check", "baseline", "candidate", "drop", "verdict"], rows, caption)
