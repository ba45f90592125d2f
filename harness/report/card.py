"""A card for the terminal and as Markdown."""

from harness.analysis.card import CardContent
from harness.core.visible import visible
from harness.report.markdown import bullets, explained, markdown_escaped, paragraphs, pipe_table, shell_block
from harness.report.terms import Explainer
from harness.report.text import warning_text


def card_text(card: CardContent) -> str:
    warnings = [warning_text(row.check, row.message, row.command) for row in card.document.warnings]
    terms = Explainer().new_terms(card.answer.headline, *card.answer.sentences, *card.summary, *warnings)
    parts = [
        "\n  ".join([card.title, card.answer.headline, *card.answer.sentences]),
        "\n  ".join(["In figures, with 95% intervals in brackets:", *card.summary]),
        "\n".join(warnings),
        "\n  ".join(["Terms:", *(f"{term.name}: {term.meaning}" for term in terms)]),
    ]
    return visible("\n\n".join(filter(None, parts)))


def card_markdown(card: CardContent) -> str:
    explainer = Explainer()
    parts = [
        f"# {markdown_escaped(card.title)}",
        f"**{markdown_escaped(card.answer.headline)}**",
        bullets(card.answer.sentences),
        markdown_escaped(card.subtitle),
        explained(explainer, card.answer.headline, *card.answer.sentences, card.subtitle),
    ]
    for section in card.sections:
        parts += [f"## {markdown_escaped(section.title)}", bullets(section.lines), *map(pipe_table, section.tables)]
        parts.append(explained(explainer, *section.shown))
        if section.commands:
            parts.append(shell_block(section.commands))
    return paragraphs(parts) + "\n"
