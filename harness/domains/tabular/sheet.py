"""The header, the rows and the remarks of a CSV or TSV file, as people and spreadsheets save it."""

import io
import re
from dataclasses import dataclass

from harness.core.names import tidy_cell
from harness.domains.tabular.layout import LINES_BEFORE_HEADER, Layout
from harness.domains.tabular.limits import Limits
from harness.domains.tabular.lines import (
    Line,
    StrayQuote,
    count_rows,
    has_quoted_cells,
    line_enclosing_rows,
    split_leniently,
    split_strictly,
)

# The delimiter and the header are sought in this many lines or characters, whichever reach further.
HEAD_LINES = 2 * LINES_BEFORE_HEADER
HEAD_CHARACTERS = 20_000
# Excel takes the delimiter from such a first line.
DECLARED_DELIMITER = re.compile(r'"?sep=([^\w"\r\n])')
RULE_CELL = re.compile(r"[-:=` ]*")
# In free text, a short dash may be a label or a gap.
LONG_RULE_CELL = re.compile(r"([-:=` ]{3,})?")


@dataclass(frozen=True)
class Sheet:
    # Its cells are tidied, and any of them may be empty.
    header: Line
    # Each is as wide as the header.
    rows: list[Line]
    # Titles, comments and footnotes, which the caller names to the user.
    remarks: list[Line]


def read_sheet(text: str, layout: Layout, quoting: bool | None = None, limits: Limits | None = None) -> Sheet:
    """Find the table in a file's text. Empty lines, rules and repeats of the header are dropped.

    Args:
        text: The whole file.
        layout: What the caller knows about the table.
        quoting: Whether quotes enclose cells. By default they do, unless tabs separate free text that is written bare.
        limits: A larger table is refused before its cells are kept.
    """
    source = _head_source(text)
    delimiter, head = _split_head("".join(source), layout)
    if not any(re.search(r"\w", cell) for line in head for cell in line.cells):
        raise ValueError("it is empty.")
    found = layout.header(head)
    header = Line(found.number, list(map(tidy_cell, found.cells)))
    # Where the header begins and ends among the file's lines.
    start = max(0, found.number - 1)
    end = found.number and start + len(found.as_written(delimiter))
    header_text = "".join(source[start:end])
    body_text = text[sum(map(len, source[:end])) :]
    if limits:
        _require_within(limits, body_text, delimiter, columns=sum(map(bool, header.cells)))
    lines = _split_body(header_text, body_text, end + 1, delimiter, len(header.cells), layout, quoting)
    body = [line for line in lines if not (_is_empty(line) or _is_filler(line, layout) or _repeats(line, header))]
    titles = [line for line in head if line.number < header.number and line.tidy]
    remarks = layout.remarks(header, body)
    skipped = {line.number for line in remarks}
    rows = [_as_row(line, header, layout) for line in body if line.number not in skipped]
    return Sheet(header, rows, titles + remarks)


def _head_source(text: str) -> list[str]:
    source: list[str] = []
    characters = 0
    for line in io.StringIO(text, newline=""):
        if len(source) >= HEAD_LINES and characters >= HEAD_CHARACTERS:
            break
        source.append(line)
        characters += len(line)
    return source


def _split_head(text: str, layout: Layout) -> tuple[str, list[Line]]:
    """Return the delimiter, and the first lines as it splits them."""

    def head(delimiter: str) -> list[Line]:
        return [line for line in split_leniently(text, delimiter) if not _is_filler(line, layout)]

    if declared := DECLARED_DELIMITER.match(text):
        lines = head(declared[1])
        # A program may have changed the delimiter and kept that line.
        if 2 * sum(len(line.tidy) > 1 for line in lines) > sum(bool(line.tidy) for line in lines):
            return declared[1], lines
    heads = {delimiter: head(delimiter) for delimiter in layout.delimiters}
    return max(heads.items(), key=lambda item: layout.score(item[1]))


def _require_within(limits: Limits, body_text: str, delimiter: str, columns: int) -> None:
    limits.require(0, columns)
    most = limits.most_rows(columns)
    if max(body_text.count("\n"), body_text.count("\r")) >= most:
        limits.require(count_rows(body_text, delimiter, most + 1), columns)


def _split_body(
    header_text: str, text: str, first_number: int, delimiter: str, width: int, layout: Layout, quoting: bool | None
) -> list[Line]:
    # Where the header has a space after each delimiter, that space belongs to no cell.
    skips_spaces = not layout.has_free_text or header_text.count(delimiter) == header_text.count(f"{delimiter} ") > 0
    may_be_bare = quoting is None and delimiter == "\t" and layout.has_free_text

    def split(*, quoted: bool) -> list[Line]:
        return split_strictly(text, first_number, delimiter, quoted=quoted, skips_spaces=skips_spaces)

    try:
        if quoting is False or (may_be_bare and not has_quoted_cells(header_text + text)):
            return split(quoted=False)
        lines = split(quoted=True)
        enclosing = None if quoting else line_enclosing_rows(lines, delimiter, width, layout.is_row)
        if enclosing and not may_be_bare:
            raise StrayQuote(f"line {enclosing.number} has a stray quote, which seems to enclose the rows below")
        return split(quoted=False) if enclosing else lines
    except StrayQuote as error:
        setting = " Or say whether quotes enclose cells: dataset.quoting=false or true." if layout.has_free_text else ""
        raise ValueError(f'{error}. Remove the quote, or write it as "" inside a quoted cell.{setting}') from error


def _is_empty(line: Line) -> bool:
    return not any(map(tidy_cell, line.cells))


def _is_filler(line: Line, layout: Layout) -> bool:
    """Tell whether the line declares the delimiter, or is a rule or the end of a code block in Markdown."""
    # This spares nearly all rows from being tidied.
    if not re.fullmatch(r"\W*(sep=\W*)?", "".join(line.cells)) or not line.tidy:
        return False
    rule_cell = LONG_RULE_CELL if layout.has_free_text else RULE_CELL
    return bool(re.fullmatch(r"sep=\W*", "".join(line.tidy))) or all(map(rule_cell.fullmatch, line.tidy))


def _repeats(line: Line, header: Line) -> bool:
    """Tell whether the line is the header again, as where files were joined end to end."""
    return [tidy_cell(line.cells[0])] == header.cells[:1] and line.tidy == header.tidy


def _as_row(line: Line, header: Line, layout: Layout) -> Line:
    width = len(header.cells)
    # Some programs end each line with a delimiter, so only a filled cell past the headings is one too many.
    headed = len(header.tidy) or width
    if len(line.cells) > width and len(line.tidy) > headed:
        raise ValueError(
            f"line {line.number} has {len(line.tidy)} cells and the header has {headed}. Give each column a heading, "
            "and put quotes around decimal commas and other cells that hold the separator."
        )
    cells = line.cells if layout.has_free_text else line.tidy
    return Line(line.number, cells[:width] + [""] * (width - len(cells)))
