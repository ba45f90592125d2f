"""Self-contained HTML pages, with no script and nothing to fetch."""

import base64
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from harness import __version__
from harness.analysis.card import CardContent
from harness.analysis.document import Document, StoredDocument
from harness.analysis.wording import success_text
from harness.report import plots, tables


def html(document: Document, pictures: Mapping[str, bytes]) -> str:
    """`pictures` are PNGs by caption."""
    return rendered_page(
        "comparison.html",
        document=document,
        stored=isinstance(document, StoredDocument),
        tables=tables,
        plots=plots,
        success_text=success_text,
        pictures={caption: base64.b64encode(content).decode() for caption, content in pictures.items()},
    )


def card_html(card: CardContent) -> str:
    return rendered_page("card.html", card=card, plots=plots)


def rendered_page(template: str, **values: Any) -> str:
    environment = Environment(loader=PackageLoader("harness.report"), autoescape=True, undefined=StrictUndefined)
    return environment.get_template(template).render(version=__version__, **values)
