"""A report as Markdown."""

import re
from collections.abc import Sequence

from harness.core.visible import visible, visible_line
from harness.report.blocks import (
    Answer,
    Block,
    Bullets,
    Commands,
    Examples,
    Notes,
    Paragraph,
    Report,
    Section,
    Table,
    Terms,
    WarningRow,
    Warnings,
)
from harness.report.formats.terms import with_terms
from harness.report.formats.text import laid_out
from harness.report.transforms import shown


def as_markdown(report: Report) -> str:
    blocks = shown(report.blocks)
    opening = [f"# {_escaped(report.title)}" if report.title else "", _escaped(report.subtitle)]
    return _paragraphs([*opening, *map(_markdown, with_terms(blocks) if report.terms else blocks)]) + "\n"


def _markdown(block: Block, depth: int = 2) -> str:
    match block:
        case Answer():
            headline = f"**{_escaped(block.headline.strip())}**" if block.headline else ""
            return _paragraphs([headline, *map(_markdown, block.blocks)])
        case Section():
            heading = f"{'#' * depth} {_escaped(block.title)}"
            return _paragraphs([heading, *(_markdown(inner, depth + 1) for inner in block.blocks)])
        case Paragraph():
            return _escaped(block.text)
        case Bullets() | Notes():
            return "\n".join(f"- {_escaped(line)}" for line in block.lines)
        case Commands():
            script = visible("\n".join(block.lines))
            return f"{_fence(script)}sh\n{script}\n{_fence(script)}"
        case Warnings():
            return "\n".join(map(_warning, block.rows))
        case Terms():
            return "\n".join(f"> - **{name}:** {_escaped(meaning)}" for name, meaning in block.meanings.items())
        case Examples():
            items = (". ".join([example.caption, "; ".join(example.plain_lines)]) for example in block.examples)
            return _paragraphs([f"**{_escaped(block.label)}**", "\n".join(f"- {_escaped(item)}" for item in items)])
        case Table():
            header = list(map(_escaped, block.headings(", ")))
            rows = block.cells(lambda cell: _escaped(visible_line(cell)), "**{}**")
            return _paragraphs([laid_out(header, rows, block.text_columns, "pipe"), _escaped(block.full_caption())])
    return ""


def _warning(row: WarningRow) -> str:
    command = visible_line(row.command)
    next_step = f" Next, run: {_fence(command, 1)} {command} {_fence(command, 1)}" if command else ""
    return f"- **Warning:** {_escaped(row.message)}{next_step}"


def _fence(code: str, least: int = 3) -> str:
    """A fence must be longer than any run of backticks in a name."""
    return "`" * max(least, 1 + max(map(len, re.findall("`+", code)), default=0))


def _paragraphs(parts: Sequence[str]) -> str:
    return "\n\n".join(filter(None, parts))


def _escaped(text: str) -> str:
    """Brackets around figures and underscores inside words mean nothing to Markdown, and stay bare."""
    # After a line break, a name could begin a list or a heading.
    text = visible(text).replace("\n", " ").replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*|~$#!]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", text)
