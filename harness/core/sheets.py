"""The lines of a CSV file, as people and spreadsheets save it. Problems raise ValueError."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

# Commas come last: in a file with another separator they may be decimal commas.
DELIMITERS = "\t;|,"
CHARACTERS_SNIFFED = 20_000
LINES_NAMED = 5


@dataclass(frozen=True)
class Line:
    number: int
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("# ")

    def widened(self, header: "Line") -> "Line":
        if len(self.cells) > len(header.cells):
            raise ValueError(
                f"line {self.number} has {len(self.cells)} cells and the header has {len(header.cells)}. Give each "
                "column a heading, and put quotes around decimal commas and other cells that hold the separator."
            )
        return Line(self.number, self.cells + [""] * (len(header.cells) - len(self.cells)))


def read_lines(text: str, is_row: Callable[[list[str]], bool], delimiters: str = DELIMITERS) -> list[Line]:
    """Without empty lines and rules. The delimiter is the one under which most lines satisfy `is_row`."""
    head = text[:CHARACTERS_SNIFFED].splitlines()

    def rows_under(delimiter: str) -> int:
        records = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in head)
        return sum(is_row(_cells(record)) for record in records)

    delimiter = max(delimiters, key=rows_under)
    # A strict parser allows nothing after a closing quote, where columns that are lined up have spaces.
    source = io.StringIO(re.sub(rf'"[ \xa0]+(?=[{DELIMITERS}\r\n]|$)', '"', text), newline="").readlines()
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    lines = []
    number = 1
    try:
        for record in reader:
            # Two stray quotes make one valid cell of all the rows between them.
            spanned = [line.replace('"', "").split(delimiter) for line in source[number - 1 : reader.line_num]]
            if len(spanned) > 1 and sum(len(part) >= len(record) and is_row(_cells(part)) for part in spanned) > 1:
                raise csv.Error("it encloses the rows below")
            cells = _cells(record)
            if any(cell.strip("-:= ") for cell in cells) and not re.fullmatch("sep=.?", "".join(cells)):
                lines.append(Line(number, cells))
            number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f'line {number} has a stray quote ({error}). Remove it, or write it as "" inside a quoted cell.'
        ) from error
    return lines


def named_lines(lines: list[Line]) -> str:
    named = "; ".join(f"line {line.number} ({', '.join(line.cells)[:80]})" for line in lines[:LINES_NAMED])
    return named if len(lines) <= LINES_NAMED else f"{named}; and {len(lines) - LINES_NAMED:,} more lines"


@lru_cache(maxsize=1024)
def plain_word(heading: str) -> str:
    """Without case, punctuation or a unit in brackets."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"\(.*?\)|\[.*?\]|\bin %", "", heading.lower())))


def tidy_cell(cell: str) -> str:
    visible = re.sub(r"[\u200b\ufeff]|\x1b\[[\d;]*m", "", unicodedata.normalize("NFC", cell))
    return " ".join(visible.replace("−", "-").split())


def _cells(record: list[str]) -> list[str]:
    cells = [tidy_cell(cell) for cell in record]
    while cells and not cells[-1]:
        cells.pop()
    return cells
