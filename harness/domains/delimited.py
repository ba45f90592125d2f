"""The cells of a CSV or TSV file exactly as they were saved, with all their spaces. Problems raise ValueError."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from typing import Literal

from harness.core.sheets import DELIMITERS, Line, tidy_cell

LINES_BEFORE_HEADER = 50
TAB_CELL = re.compile(r'(?P<quoted>"(?:[^"]|"")*+")(?=[\t\r\n]|$)|[^\t\r\n]+')


def read_delimited(text: str, fit: Callable[[list[str]], int], quoting: bool | None) -> tuple[Line, list[Line]]:
    """The header, and the lines below it that are not empty.

    Args:
        text: The whole file.
        fit: How well these headings suit the reader. The first line and delimiter that suit it best are taken.
        quoting: Whether quotes enclose cells. By default they do, unless tabs separate cells that are written bare.
    """
    source = io.StringIO(text, newline="").readlines()
    if not text.strip():
        raise ValueError("it is empty.")
    headers = [
        (index, delimiter, _headings(line, delimiter))
        for index, line in enumerate(source[:LINES_BEFORE_HEADER])
        for delimiter in DELIMITERS
    ]

    def preference(header: tuple[int, str, list[str]]) -> tuple[int, ...]:
        index, _, headings = header
        return fit(headings), len(headings) > 1, -index, len(headings)

    index, delimiter, headings = max(headers, key=preference)
    source = source[index:]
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
    rows = [line for line in lines if any(cell.strip() for cell in line.cells)]
    return header, [row for row in rows if not _repeats(row, header)]


def _headings(line: str, delimiter: str) -> list[str]:
    record = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
    return [tidy_cell(cell) for cell in record]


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
