"""A comparison in the terminal: the answer first, and then as much of the rest as fits one screen."""

from dataclasses import dataclass

from harness.analysis.display import Placement, Table
from harness.analysis.document import Document, StoredDocument
from harness.analysis.groups import Grouping
from harness.core.visible import visible
from harness.report.tables import (
    STANDING_HEADER,
    group_sentences,
    group_table,
    headline,
    r_definition,
    ranking_table,
    section_tables,
)
from harness.report.terminal_layout import fitted_table, sentences_of, wrapped
from harness.report.text import warning_text

SCREEN_LINES = 40
MAX_SENTENCES = 18


@dataclass(frozen=True)
class Block:
    title: str
    text: str


def terminal(document: Document, *, details: bool = True) -> str:
    """Without `details`, tables that do not fit one screen are only named. Warnings and notes are always shown."""
    opening = [wrapped(headline(document)), _listed("Verdict", sentences_of(document.verdict))]
    blocks = _blocks(document)
    if document.attacks:
        opening.append(f"{blocks.pop(0).text}\n{r_definition(document)}")
    closing = [
        "\n".join(warning_text(row.check, row.message, row.command) for row in document.warnings),
        "\n".join(wrapped(f"Note: {note.text}") for note in document.notes),
    ]

    def with_first(count: int) -> str:
        shown = [block.text for block in blocks[:count]]
        return visible("\n\n".join(filter(None, [*opening, *shown, *closing, _left_out(blocks[count:])])))

    if details or _is_about_details(document):
        return with_first(len(blocks))
    fullest_first = map(with_first, range(len(blocks), 0, -1))
    return next((text for text in fullest_first if len(text.splitlines()) <= SCREEN_LINES), with_first(0))


def _is_about_details(document: Document) -> bool:
    """Whether there is no ranking, or a key was given whose only effect is on a further table."""
    if not isinstance(document, StoredDocument):
        return False
    query = document.query
    return bool(not document.attacks or query.slices or query.baseline or query.rate_limit)


def _blocks(document: Document) -> list[Block]:
    """The table that the verdict is about comes first."""
    blocks = []
    if isinstance(document, StoredDocument) and document.grouping:
        blocks.append(_standings(group_table(document, document.grouping)))
        if document.grouping.effects:
            blocks.append(_effects(document.grouping))
    if document.attacks:
        blocks.append(_standings(ranking_table(document)))
    further = section_tables(document, Placement.EVERYWHERE)
    return blocks + [Block(table.title, fitted_table(table)) for table in further]


def _standings(table: Table) -> Block:
    """If it is too wide, the attacks' columns stay together."""
    first_attack = table.header.index(STANDING_HEADER[-1], table.text_columns) + 1
    return Block(table.title, fitted_table(table, first_attack))


def _effects(grouping: Grouping) -> Block:
    title = "Differences under each attack"
    sentences = group_sentences(grouping)
    hidden = len(sentences) - MAX_SENTENCES
    if hidden > 0:
        sentences[MAX_SENTENCES:] = [f"... and {hidden} more, which out=report.md holds."]
    return Block(title, _listed(title, sentences))


def _listed(title: str, sentences: list[str]) -> str:
    return "\n".join([title, *(wrapped(sentence, "  ") for sentence in sentences)])


def _left_out(blocks: list[Block]) -> str:
    if not blocks:
        return ""
    titles = "; ".join(block.title for block in blocks)
    return wrapped(f"Not shown: {titles}. An HTML report holds all that, and details=true prints it.")
