"""The parts that all reports for the terminal share."""

from collections.abc import Callable

from tabulate import tabulate

from harness.analysis.display import Table
from harness.core.visible import visible, visible_line


def warning_text(check: str, message: str, command: str) -> str:
    text = f"Warning ({check}): {message}"
    return f"{text} Next, run:\n  {command}" if command else text


def plain_table(table: Table) -> str:
    return "\n".join(filter(None, [table.title, laid_out(table, "simple", str), table.caption]))


def laid_out(table: Table, style: str, escape: Callable[[str], str]) -> str:
    """In one of tabulate's styles, without the caption."""
    # A heading may take several lines.
    header = [escape(visible(heading)) for heading in table.header]
    rows = [[escape(visible_line(cell)) for cell in row] for row in table.rows]
    alignment = ["left" if index < table.text_columns else "right" for index in range(len(header))]
    return tabulate(rows, header, style, disable_numparse=True, colalign=alignment)
