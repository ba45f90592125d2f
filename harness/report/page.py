"""One self-contained HTML page, with no script and nothing to fetch."""

import base64
from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined

from harness import __version__
from harness.report import plots, tables
from harness.report.tables import Document


def html(document: Document, pictures: Mapping[str, bytes]) -> str:
    """`pictures` are PNGs by caption."""
    environment = Environment(loader=PackageLoader("harness.report", "."), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("page.html").render(
        document=document,
        tables=tables,
        version=__version__,
        figures={
            draw.__name__: plots.svg(draw, document)
            for draw in (plots.ranking, plots.curves, plots.seed_spread, plots.queries)
        },
        pictures={caption: base64.b64encode(content).decode() for caption, content in pictures.items()},
    )
