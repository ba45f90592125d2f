"""A comparison as Markdown, and the parts that other reports build theirs from. Users' names stay text."""

import re
from collections.abc import Sequence

from harness.analysis.display import Table
from harness.analysis.document import Document, StoredDocument
from harness.core.visible import visible
from harness.report import outline
from harness.report.tables import group_sentences, group_table, headline, ranking_table
from harness.report.terms import Explainer
from harness.report.text import laid_out


def markdown(document: Document) -> str:
    explainer = Explainer()

    def section(table: Table) -> str:
        return paragraphs([f"## {markdown_escaped(table.title)}", pipe_table(table), explained(explainer, table)])

    remarks = [*outline.caveats(document), *(warning.with_command for warning in document.warnings)]
    parts = [
        f"# {markdown_escaped(outline.question(document))}",
        f"**{markdown_escaped(outline.short_answer(document).strip())}.** {markdown_escaped(document.verdict)}",
        bullets(remarks),
        markdown_escaped(f"{headline(document)}."),
        explained(explainer, document.verdict, *remarks),
    ]
    if (glance := outline.glance_table(document)).rows:
        parts.append(section(glance))
    if isinstance(document, StoredDocument) and document.grouping:
        parts += [section(group_table(document, document.grouping)), bullets(group_sentences(document.grouping))]
    parts += map(section, outline.leading_tables(document))
    if document.attacks:
        parts.append(section(ranking_table(document)))
    parts += map(section, outline.later_tables(document))
    if notes := outline.closing_notes(document):
        parts += ["## Notes", bullets(notes), explained(explainer, *notes)]
    return paragraphs(parts) + "\n"


def explained(explainer: Explainer, *shown: str | Table) -> str:
    """A quotation that explains the terms which these are the first to use."""
    terms = explainer.new_terms(*shown)
    return "\n".join(f"> - **{term.name}:** {markdown_escaped(term.meaning)}" for term in terms)


def pipe_table(table: Table) -> str:
    return paragraphs([laid_out(table, "pipe", markdown_escaped), markdown_escaped(table.caption)])


def bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {markdown_escaped(line)}" for line in lines)


def shell_block(commands: Sequence[str]) -> str:
    script = visible("\n".join(commands))
    # The fence must be longer than any run of backticks in a name.
    longest = max(map(len, re.findall("`+", script)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}sh\n{script}\n{fence}"


def paragraphs(parts: Sequence[str]) -> str:
    return "\n\n".join(filter(None, parts))


def markdown_escaped(text: str) -> str:
    """Brackets around figures and underscores inside words mean nothing to Markdown, and stay bare."""
    # After a line break, a name could begin a list or a heading.
    text = visible(text).replace("\n", " ").replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*|~$#!]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", text)
