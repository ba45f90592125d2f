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
    parts = [f"# {_escaped(headline(document))}", _escaped(document.verdict), _bullets(remarks)]
    if document.attacks:
        parts.append(_titled(ranking_table(document)))
    if isinstance(document, StoredDocument) and document.grouping:
        parts += [_titled(group_table(document, document.grouping)), _bullets(group_sentences(document.grouping))]
    parts += map(_titled, detail_tables(document))
    return _paragraphs(parts) + "\n"


def card_markdown(card: CardContent) -> str:
    parts = [f"# {_escaped(card.title)}", _escaped(card.subtitle)]
    for section in card.sections:
        parts += [f"## {_escaped(section.title)}", _bullets(section.lines), *map(_table, section.tables)]
        if section.commands:
            parts.append(_script(section.commands))
    return _paragraphs(parts) + "\n"


def _titled(table: Table) -> str:
    return _paragraphs([f"## {_escaped(table.title)}", _table(table)])


def _table(table: Table) -> str:
    return _paragraphs([laid_out(table, "pipe", _escaped), _escaped(table.caption)])


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {_escaped(line)}" for line in lines)


def _script(commands: Sequence[str]) -> str:
    script = "\n".join(commands)
    # The fence must be longer than any run of backticks in a name.
    longest = max(map(len, re.findall("`+", script)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}sh\n{script}\n{fence}"


def _paragraphs(parts: Sequence[str]) -> str:
    return "\n\n".join(filter(None, parts))


def _escaped(text: str) -> str:
    """Brackets around figures and underscores inside words mean nothing to Markdown, and stay bare."""
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*|~$#!]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", text)
