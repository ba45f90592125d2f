"""A model's robustness card from Python. The card command prints and writes through the same object."""

import os
from functools import cached_property

from harness.analysis.card import CardContent, CardRequest, card_content, card_evidence
from harness.analysis.gathering import Fill, gather_or_fill
from harness.analysis.selection import Catalogue
from harness.core.specs import DEFAULT_ATTACK
from harness.report.card import card_markdown, card_text
from harness.report.files import checked_report_path, write_report
from harness.store.base import Store
from harness.store.comparisons import save_card

CARD_SUFFIXES = (".md", ".html")


class Card:
    """All that the store holds on one model, with what follows from it and what was not tested."""

    def __init__(self, content: CardContent) -> None:
        self._content = content

    def __repr__(self) -> str:
        return card_text(self._content)

    @property
    def name(self) -> str:
        """The model's."""
        return self._content.model

    @cached_property
    def markdown(self) -> str:
        return card_markdown(self._content)

    @cached_property
    def html(self) -> str:
        """One self-contained page, with plots."""
        # Only this format needs matplotlib and Jinja.
        from harness.report.page import card_html

        return card_html(self._content)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the card.

        Args:
            path: A `.md` or `.html` file.
        """
        target = checked_report_path(path, CARD_SUFFIXES)
        write_report(target, self.markdown if target.suffix.lower() == ".md" else self.html)


def make_card(store: Store, request: CardRequest, fill: Fill | None = None) -> Card:
    """The card of a stored model. This does not log it.

    Args:
        store: Any open store that holds the model.
        request: The model, and which of its runs to report.
        fill: Computes what is missing. Without it, a gap raises MissingEvidence.
    """
    if fill and not request.attacks and not _has_been_evaluated(Catalogue.of(store), request.name):
        request = request.model_copy(update={"attacks": (DEFAULT_ATTACK,)})
    evidence = gather_or_fill(store, lambda catalogue: card_evidence(catalogue, request), fill, common=True)
    return Card(card_content(evidence, request))


def _has_been_evaluated(catalogue: Catalogue, name: str) -> bool:
    return bool(catalogue.records_of(catalogue.one_model(name)))


def log_card(store: Store, card: Card) -> str:
    """Keep both formats of the card in the store, and return the id of their run."""
    files = {"card.md": card.markdown.encode(), "card.html": card.html.encode()}
    # The summary's figures would mislead without the warnings on them.
    warnings = [f"Warning: {warning.message}" for warning in card._content.document.warnings]
    answer = card._content.answer
    return save_card(store, card.name, files, [answer.headline, *answer.sentences, *card._content.summary, *warnings])
