"""Self-contained HTML pages, with no script and nothing to fetch."""

import base64
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from harness import __version__
from harness.report import beyond, plots, tables
from harness.report.card import Card
from harness.report.tables import Document

CAPTIONS = {
    "curves": "A sample broken at a smaller budget counts as broken. Dots are measured; the dotted line is the "
    "chosen budget.",
    "certified": "The share of samples that the smoothed classifier gets right with at least that radius. "
    "Bands are 95% intervals.",
    "reliability": "Each dot is a bin of confidence, sized by its share of the samples. Below the diagonal, the "
    "model is overconfident.",
}


def html(document: Document, pictures: Mapping[str, bytes]) -> str:
    """`pictures` are PNGs by caption."""
    drawings = (plots.ranking, plots.curves, plots.seed_spread, plots.queries, plots.certified, plots.reliability)
    return _rendered(
        "comparison.html",
        document=document,
        tables=tables,
        details=[*tables.detail_tables(document), *beyond.detail_tables(document)],
        figures={draw.__name__: plots.svg(draw, document) for draw in drawings},
        pictures={caption: base64.b64encode(content).decode() for caption, content in pictures.items()},
    )


def card_html(card: Card, document: Document) -> str:
    names = [section.figure for section in card.sections if section.figure]
    return _rendered(
        "card.html", card=card, figures={name: plots.svg(getattr(plots, name), document) for name in names}
    )


def _rendered(template: str, **values: Any) -> str:
    environment = Environment(loader=PackageLoader("harness.report"), autoescape=True, undefined=StrictUndefined)
    return environment.get_template(template).render(version=__version__, captions=CAPTIONS, **values)
