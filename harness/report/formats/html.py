"""A report as one self-contained page, with no script and nothing to fetch. `page.html` draws each block."""

import base64
import re
from collections.abc import Callable
from functools import partial
from html import escape

from jinja2 import Environment, PackageLoader, StrictUndefined

from harness import __version__
from harness.core.visible import visible
from harness.protocol.display import with_codes
from harness.report.blocks import Report, Table
from harness.report.formats.plots import drawing
from harness.report.formats.terms import with_terms
from harness.report.transforms import shown

# The widths of the page's text, in rem, below which the style sheet can stack a table. The last is the whole page's.
BREAKPOINTS = (17, 21, 28, 36, 44, 52, 58, 65)
# In rem. A character is taken to be as wide as a digit of DejaVu Sans, the widest of the usual system fonts.
CHARACTER = 0.56
CELL_PADDING = 0.8
# How much wider a heading is, being bold.
BOLD = 1.1
# In characters. A column with more text may wrap, and has a line of its own in a stacked table.
WIDE_CELL = 12
# A longer word, such as a hash, may be broken anywhere. No number is that long.
LONGEST_WORD = 20
# The places in an attack's or a model's name where a line may break, which are never inside a number.
SEPARATOR = re.compile(r"(?<=\S[:=@_])(?=\S)|(?<=,)(?=[^\s\d])|(?<=\D,)(?=\d)")


def as_html(report: Report) -> str:
    environment = Environment(loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined)
    environment.globals.update(
        breakpoints=BREAKPOINTS,
        wide_cell=WIDE_CELL,
        longest_word=LONGEST_WORD,
        has_long_word=lambda text: _longest_word(text) > LONGEST_WORD,
        layout_classes=_layout_classes,
        wide_columns=_wide_columns,
        unbreakable_parts=_unbreakable_parts,
        drawing=partial(drawing, colours=report.colours),
    )
    environment.filters.update(breakable=_breakable, with_codes=with_codes)
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    blocks = shown(report.blocks, pictures=True)
    blocks = with_terms(blocks, folds=True) if report.terms else blocks
    return visible(environment.get_template("page.html").render(report=report, blocks=blocks, version=__version__))


def _layout_classes(table: Table) -> str:
    """On a wide page each figure keeps to one line. On one too narrow for the table, each row becomes a block."""

    def least_width(parts_of: Callable[[str], list[str]]) -> int | None:
        columns = range(len(table.header))
        needed = sum(_characters(table, column, parts_of) * CHARACTER + CELL_PADDING for column in columns)
        return next((width for width in BREAKPOINTS if needed <= width), None)

    broken, whole = least_width(_unbreakable_parts), least_width(lambda figure: [figure])
    return (f"stack-below-{broken}" if broken else "stacked") + (f" whole-from-{whole}" if whole else "")


def _wide_columns(table: Table) -> list[bool]:
    return [any(len(row[column]) > WIDE_CELL for row in table.rows) for column in range(table.text_columns)]


def _unbreakable_parts(figure: str) -> list[str]:
    """A cell may break only before its interval or its spread, and after the name of what it is about."""
    return re.split(r" (?=[\[±])|(?<=:) ", figure)


def _breakable(text: str, mark: str = "<wbr>", whole: str = "<bdi>{}</bdi>") -> str:
    """Escape the text, and mark where its long words may break. `whole` keeps one together while it fits a line."""
    words = (SEPARATOR.split(word) if len(word) > WIDE_CELL else [word] for word in text.split(" "))
    return " ".join((whole if len(parts) > 1 else "{}").format(mark.join(map(escape, parts))) for parts in words)


def _longest_word(text: str) -> int:
    """A browser also breaks a line after a hyphen."""
    return max(len(part) for word in re.split(r"\s|(?<=\w-)", text) for part in SEPARATOR.split(word))


def _characters(table: Table, column: int, parts_of: Callable[[str], list[str]]) -> float:
    cells = [row[column] for row in table.rows]
    heading = BOLD * min(_longest_word(table.headings(" ")[column]), LONGEST_WORD)
    if column < table.text_columns:
        widths = (max(min(len(cell), WIDE_CELL), min(_longest_word(cell), LONGEST_WORD)) for cell in cells)
        return max([heading, *widths])
    return max([heading, *(len(part) for cell in cells for part in parts_of(cell))])
