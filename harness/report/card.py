"""A robustness card as sections of plain text, and as Markdown."""

import re
from dataclasses import dataclass, field

from harness.report.tables import Table
from harness.report.text import bullets, markdown_table, markdown_text


@dataclass(frozen=True)
class Section:
    title: str
    lines: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    # The name of a function in `plots`. Markdown has the same figures in the tables.
    figure: str | None = None
    commands: list[str] = field(default_factory=list)
    alarming: bool = False


@dataclass(frozen=True)
class Card:
    title: str
    subtitle: str
    sections: list[Section]


def card_markdown(card: Card) -> str:
    parts = [f"# {markdown_text(card.title)}", markdown_text(card.subtitle)]
    for section in card.sections:
        parts += [f"## {markdown_text(section.title)}", bullets(section.lines), *map(markdown_table, section.tables)]
        if script := "\n".join(section.commands):
            # Longer than any run of backticks in a name.
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", script))])
            parts.append(f"{fence}sh\n{script}\n{fence}")
    return "\n\n".join(filter(None, parts)) + "\n"
