"""Delimited text split into lines of cells by the `csv` module, and the checks on its quotes."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Literal

from harness.core.names import tidy_cell

LINES_NAMED = 5
QUOTED_CELL = r'"(?:[^"]|"")*+"'
TAB_CELL = re.compile(rf"(?P<quoted>{QUOTED_CELL})(?=[\t\r\n]|$)|[^\t\r\n]+")


class StrayQuote(ValueError):
    """A quote that ends no cell, or that ends one many rows later."""


@dataclass(frozen=True)
class Line:
    """One record of a file. A quoted cell may carry it on past the line `number`."""

    number: int
    cells: list[str]

    @cached_property
    def tidy(self) -> list[str]:
        """The tidied cells, up to the last one that is filled."""
        cells = list(map(tidy_cell, self.cells))
        while cells and not cells[-1]:
            cells.pop()
        return cells

    @property
    def is_comment(self) -> bool:
        # A lone # before other cells heads a column of row numbers.
        return bool(self.cells) and "#" in self.cells[0] and (self.tidy[0].startswith("# ") or self.tidy == ["#"])

    def as_written(self, delimiter: str) -> list[list[str]]:
        """Return the lines of cells that this record would be if its quotes meant nothing."""
        return [part.split(delimiter) for part in re.split(r"\r\n|\r|\n", delimiter.join(self.cells))]


def named_lines(lines: list[Line]) -> str:
    named = "; ".join(f"line {line.number} ({', '.join(line.tidy)[:80]})" for line in lines[:LINES_NAMED])
    return named if len(lines) <= LINES_NAMED else f"{named}; and {len(lines) - LINES_NAMED:,} more lines"


def split_strictly(text: str, first_number: int, delimiter: str, *, quoted: bool, skips_spaces: bool) -> list[Line]:
    """Split the rows of a table. `skips_spaces` drops the spaces that follow a delimiter."""
    file = io.StringIO(_without_padding(text, delimiter, skips_spaces) if quoted else text, newline="")
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(file, delimiter=delimiter, quoting=quoting, skipinitialspace=skips_spaces, strict=True)
    lines = []
    number = first_number
    try:
        for record in reader:
            lines.append(Line(number, record))
            number = first_number + reader.line_num
    except csv.Error as error:
        raise StrayQuote(f"line {number} has a stray quote or an overlong cell ({error})") from error
    return lines


def split_leniently(text: str, delimiter: str) -> Iterator[Line]:
    """Split the top of a file, where a title may have any quotes and the delimiter is only a guess."""
    source = io.StringIO(_without_padding(text, delimiter, skips_spaces=True), newline="").readlines()
    index = 0
    while index < len(source):
        rest = (source[later] for later in range(index, len(source)))
        line = Line(index + 1, _first_record(rest, delimiter, strict=True))
        continued = line.as_written(delimiter)[1:]
        # A title or a heading may have a line break, but its quotes must not take in rows.
        if not line.cells or sum(len(cells) >= max(2, len(line.cells)) for cells in continued) > 1:
            line = Line(index + 1, _first_record(iter([source[index].rstrip("\r\n")]), delimiter, strict=False))
            continued = []
        yield line
        index += 1 + len(continued)


def count_rows(text: str, delimiter: str, most: int) -> int:
    """Count up to `most` rows without keeping their cells. Broken text counts as none: splitting names its line."""
    try:
        return sum(1 for _ in islice(filter(any, csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)), most))
    except csv.Error:
        return 0


def has_quoted_cells(text: str) -> bool:
    """Tell whether a program that quotes wrote this tab-separated text. Most corpora have bare texts with quotes."""
    if text.startswith('"'):
        return True
    quoted = []
    bare = []
    for match in TAB_CELL.finditer(text):
        if match["quoted"]:
            quoted.append(match[0][1:-1])
        else:
            bare.append(match[0])
    if any('"' in cell for cell in bare):
        return False
    # Spreadsheets also quote a cell for its comma.
    reasons = '"\t\r\n' if any("," in cell for cell in bare) else '"\t\r\n,'
    return all(any(character in cell for character in reasons) for cell in quoted)


def line_enclosing_rows(lines: list[Line], delimiter: str, width: int, is_row: Callable[[Line], bool]) -> Line | None:
    """Find a line in which two stray quotes have made one valid cell of all the rows between them."""
    spanning = [line for line in lines if any("\n" in cell or "\r" in cell for cell in line.cells)]
    if not spanning:
        return None
    whole = [line.cells for line in lines if len(line.cells) == width]
    columns = [{cells[index] for cells in whole if cells[index]} for index in range(width)]

    def resembles_rows(cells: list[str]) -> bool:
        return len(cells) >= width and any(
            cells[index] in values or cells[index - width] in values for index, values in enumerate(columns)
        )

    for line in spanning:
        parts = line.as_written(delimiter)
        known_rows = sum(len(cells) >= len(line.cells) and is_row(Line(line.number, cells)) for cells in parts)
        if known_rows > 1 or all(map(resembles_rows, parts)):
            return line
    return None


def _first_record(source: Iterator[str], delimiter: str, *, strict: bool) -> list[str]:
    try:
        return next(csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=strict), [])
    except csv.Error:
        return []


def _without_padding(text: str, delimiter: str, skips_spaces: bool) -> str:
    """Remove the spaces that line up columns after a closing quote, where a strict parser allows nothing."""
    ends = rf"{re.escape(delimiter)}\r\n"
    if delimiter == " " or not re.search(rf'"[ \xa0]+(?![^{ends}])', text):
        return text
    indent = " *" if skips_spaces else ""
    return re.sub(rf"(?<![^{ends}])({indent}{QUOTED_CELL})[ \xa0]*(?![^{ends}])", r"\1", text)
