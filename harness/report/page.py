"""Self-contained HTML pages, with no script and nothing to fetch."""

import base64
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from harness import __version__
from harness.analysis.card import CardContent
from harness.analysis.display import Placement, Table
from harness.analysis.document import Document, StoredDocument
from harness.analysis.wording import counted, ranks_text, success_text
from harness.core.illustrations import Illustration
from harness.core.visible import visible
from harness.report import outline, plots, table_width, tables
from harness.report.terms import Explainer


def html(document: Document, pictures: Mapping[str, Illustration]) -> str:
    """`pictures` are by caption."""
    return rendered_page(
        "comparison.html",
        document=document,
        stored=isinstance(document, StoredDocument),
        outline=outline,
        tables=tables,
        plots=plots,
        Placement=Placement,
        counted=counted,
        ranks_text=ranks_text,
        heat=_heat_table(document),
        shades=[[model.success_bounds(attack.label)[1] for attack in document.attacks] for model in document.models],
        pictures=pictures,
    )


def card_html(card: CardContent) -> str:
    return rendered_page("card.html", card=card, plots=plots)


def rendered_page(template: str, **values: Any) -> str:
    environment = Environment(loader=PackageLoader("harness.report"), autoescape=True, undefined=StrictUndefined)
    environment.globals.update(
        breakpoints=table_width.BREAKPOINTS,
        longest_word=table_width.LONGEST_WORD,
        stacking_class=table_width.stacking_class,
        unbreakable_parts=table_width.unbreakable_parts,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.tests["png"] = lambda content: isinstance(content, bytes)
    return visible(environment.get_template(template).render(version=__version__, explainer=Explainer(), **values))


def _heat_table(document: Document) -> Table:
    attacks = document.attacks
    rows = [
        [model.name, *(success_text(model, attack.label, with_interval=False) for attack in attacks)]
        for model in document.models
    ]
    caption = "Success rate in %, shaded on one scale from 0 to 100, so that a small spread looks small."
    return Table("Models × attacks", ["model", *(attack.heading for attack in attacks)], rows, caption)
