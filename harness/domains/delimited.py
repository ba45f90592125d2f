"""The cells of a CSV or TSV file exactly as they were saved, with all their spaces. Problems raise ValueError."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from harness.core.dataset import MAX_SAMPLES
from harness.core.sheets import DELIMITERS, Line, tidy_cell

LINES_BEFORE_HEADER = 50
TAB_CELL = re.compile(r'(?P<quoted>"(?:[^"]|"")*+")(?=[\t\r\n]|$)|[^\t\r\n]+')


@dataclass(frozen=True)
class Limits:
    rows: int = MAX_SAMPLES
    columns: int = 2000
    cells: int = 20_000_000

    def require(self, rows: int, columns: int) -> None:
        if columns > self.columns:
            raise ValueError(f"it has {columns:,} columns, and the limit is {self.columns:,}. Give a part of them.")
        if rows > self.most_rows(columns):
            raise ValueError(
                f"it has over {self.most_rows(columns):,} rows of {columns:,} columns, and the limits are "
                f"{self.rows:,} rows and {self.cells:,} cells. Give a part of it."
            )

    def most_rows(self, columns: int) -> int:
        return min(self.rows, self.cells // max(1, columns))


def read_delimited(
    text: str, fit: Callable[[list[str]], int], quoting: bool | None, limits: Limits
) -> tuple[Line, list[Line]]:
    """The header, and the lines below it that are not empty.

    Args:
        text: The whole file.
        fit: How well these headings suit the reader. Of the lines and delimiters that suit it best, the first
            that spans the table is taken.
        quoting: Whether quotes enclose cells. By default they do, unless tabs separate cells that are written bare.
        limits: A larger table is refused before its cells are kept.
    """
    if not text.strip():
        raise ValueError("it is empty.")
    file = io.StringIO(text, newline="")
    index, delimiter, headings = _header(list(islice(file, 2 * LINES_BEFORE_HEADER)), fit)
    columns = sum(map(bool, headings))
    limits.require(0, columns)
    if max(text.count("\n"), text.count("\r")) > limits.most_rows(columns):
        file.seek(0)
        rows = _rows_in(islice(file, index + 1, None), delimiter, limits.most_rows(columns) + 1)
        limits.require(rows, columns)
    file.seek(0)
    source = file.readlines()[index:]
    header = Line(index + 1, headings)
    if quoting is None and delimiter == "\t" and not _has_quoted_cells(source):
        quoting = False
    lines = list(_lines(source, header.number, delimiter, quoted=quoting is not False))[1:]
    swallowing = None if quoting is not None else _swallowing_line(lines, delimiter, len(headings))
    if swallowing and delimiter == "\t":
        lines = list(_lines(source, header.number, delimiter, quoted=False))[1:]
    elif swallowing:
        raise ValueError(
            f'a quote in line {swallowing.number} seems to enclose the rows below. Write it as "" inside a quoted '
            "cell, or settle it with dataset.quoting=false or true."
        )
    filled = [line for line in lines if any(cell.strip() for cell in line.cells)]
    return header, [row for row in filled if not _repeats(row, header)]


def _header(head: list[str], fit: Callable[[list[str]], int]) -> tuple[int, str, list[str]]:
    """Its index among these first lines, its delimiter and its cells."""
    candidates = []
    for delimiter in DELIMITERS:
        lines = [_cells(line, delimiter) for line in head]
        # Of the widths that are as common, the greatest.
        widths = Counter(len(cells) for cells in lines if len(cells) > 1 and any(cells))
        width = max(widths, key=lambda width: (widths[width], width), default=0)
        fullest = max((sum(map(bool, cells)) for cells in lines if len(cells) == width), default=0)
        for index, cells in enumerate(lines[:LINES_BEFORE_HEADER]):
            # A header may lack a heading for the index, and a row may end with a delimiter.
            spans = len(cells) >= min(width, fullest) and 2 * sum(map(bool, cells)) > fullest > 0
            spans = spans and not _is_title(lines[index : index + 3])
            preference = fit(cells), spans, widths[width] * spans, len(cells) > 1, -index, len(cells)
            candidates.append((preference, index, delimiter, cells))
    _, index, delimiter, cells = max(candidates, key=lambda candidate: candidate[0])
    return index, delimiter, cells


def _is_title(lines: list[list[str]]) -> bool:
    """Whether the first of these is a remark, or has a digit and stands apart from a line that has none."""

    def has_digit(cells: list[str]) -> bool:
        return any(cell[:1].isdigit() for cell in cells)

    first, *below = lines
    stands_apart = len(below) == 2 and not any(below[0]) and has_digit(first) and not has_digit(below[1])
    # numpy.savetxt writes its header as a comment.
    heads_numbers = bool(below) and len(below[0]) == len(first) and has_digit(below[0])
    return stands_apart or (Line(0, first).is_comment and not heads_numbers)


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return list(map(tidy_cell, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])))
    except csv.Error:
        # Under another delimiter than its own, a wide line is one overlong cell.
        return []


def _rows_in(lines: Iterator[str], delimiter: str, most: int) -> int:
    """Counts no further than `most`. What it cannot read is left to the reader, which names the line."""
    try:
        return sum(1 for _ in islice(filter(any, csv.reader(lines, delimiter=delimiter)), most))
    except csv.Error:
        return 0


def _repeats(row: Line, header: Line) -> bool:
    """As where files were joined end to end."""
    return tidy_cell(row.cells[0]) == header.cells[0] and list(map(tidy_cell, row.cells)) == header.cells


def _lines(source: list[str], first_number: int, delimiter: str, *, quoted: bool) -> Iterator[Line]:
    # Where the header has a space after each delimiter, that space belongs to no cell.
    is_spaced = source[0].count(delimiter) == source[0].count(f"{delimiter} ") > 0
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(source, delimiter=delimiter, quoting=quoting, skipinitialspace=is_spaced, strict=True)
    number = first_number
    try:
        for record in reader:
            yield Line(number, record)
            number = first_number + reader.line_num
    except csv.Error as error:
        raise ValueError(
            f'line {number} has a stray quote or an overlong cell ({error}). Write a quote as "" inside a quoted '
            "cell. If the file quotes no cells, add dataset.quoting=false."
        ) from error


def _has_quoted_cells(source: list[str]) -> bool:
    """Whether a program that quotes wrote these tab-separated lines. Most corpora have bare texts with quotes."""
    if source[0].startswith('"'):
        return True
    quoted = []
    bare = []
    for match in TAB_CELL.finditer("".join(source)):
        if match["quoted"]:
            quoted.append(match[0][1:-1])
        else:
            bare.append(match[0])
    if any('"' in cell for cell in bare):
        return False
    # Spreadsheets also quote a cell for its comma.
    reasons = '"\t\r\n' if any("," in cell for cell in bare) else '"\t\r\n,'
    return all(any(character in cell for character in reasons) for cell in quoted)


def _swallowing_line(lines: list[Line], delimiter: str, width: int) -> Line | None:
    """Two stray quotes make one valid cell of all the rows between them."""
    spanning = [line for line in lines if any("\n" in cell or "\r" in cell for cell in line.cells)]
    if not spanning:
        return None
    whole = [line.cells for line in lines if len(line.cells) == width]
    columns = [{cells[index] for cells in whole if cells[index]} for index in range(width)]

    def is_row(cells: list[str]) -> bool:
        return len(cells) >= width and any(
            cells[index] in values or cells[index - width] in values for index, values in enumerate(columns)
        )

    for line in spanning:
        parts = re.split(r"\r\n|\r|\n", delimiter.join(line.cells))
        if all(is_row(part.split(delimiter)) for part in parts):
            return line
    return None
