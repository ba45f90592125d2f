"""Comparisons and cards as Markdown, in which users' names stay text."""

import re
from collections.abc import Sequence

from harness.analysis.card import CardContent
from harness.analysis.display import Table
from harness.analysis.document import Document, StoredDocument
from harness.report.tables import detail_tables, group_sentences, group_table, headline, ranking_table
from harness.report.text import laid_out


def markdown(document: Document) -> str:
    remarks = [warning.with_command for warning in document.warnings] + [note.text for note in document.notes]
    parts = [f"# {markdown_escaped(headline(document))}", markdown_escaped(document.verdict), bullets(remarks)]
    if document.attacks:
        parts.append(_titled(ranking_table(document)))
    if isinstance(document, StoredDocument) and document.grouping:
        parts += [_titled(group_table(document, document.grouping)), bullets(group_sentences(document.grouping))]
    parts += map(_titled, detail_tables(document))
    return paragraphs(parts) + "\n"


def card_markdown(card: CardContent) -> str:
    parts = [f"# {markdown_escaped(card.title)}", markdown_escaped(card.subtitle)]
    for section in card.sections:
        parts += [f"## {markdown_escaped(section.title)}", bullets(section.lines), *map(pipe_table, section.tables)]
        if section.commands:
            parts.append(shell_block(section.commands))
    return paragraphs(parts) + "\n"


def _titled(table: Table) -> str:
    return paragraphs([f"## {markdown_escaped(table.title)}", pipe_table(table)])


def pipe_table(table: Table) -> str:
    return paragraphs([laid_out(table, "pipe", markdown_escaped), markdown_escaped(table.caption)])


def bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {markdown_escaped(line)}" for line in lines)


def shell_block(commands: Sequence[str]) -> str:
    script = "\n".join(commands)
    # The fence must be longer than any run of backticks in a name.
    longest = max(map(len, re.findall("`+", script)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}sh\n{script}\n{fence}"


def paragraphs(parts: Sequence[str]) -> str:
    return "\n\n".join(filter(None, parts))


def markdown_escaped(text: str) -> str:
    """Brackets around figures and underscores inside words mean nothing to Markdown, and stay bare."""
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*|~$#!]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", text)
