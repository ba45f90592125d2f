"""A table in a CSV file, as people and spreadsheets save it. Problems raise ValueError."""

import codecs
import csv
import io
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

MAX_BYTES = 5_000_000
# Commas come last: in a file with another separator they may be decimal commas.
DELIMITERS = "\t;|,"
NUMBER = re.compile(r"\+?(-?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?) ?(%?)", re.IGNORECASE)


@dataclass(frozen=True)
class Line:
    number: int
    cells: list[str]

    @property
    def has_number(self) -> bool:
        return any(map(number_in, self.cells))


@dataclass(frozen=True)
class Sheet:
    header: list[str]
    # Each as wide as the header.
    rows: list[Line]
    footnotes: list[str]


def read_sheet(path: Path, known_heading: re.Pattern[str]) -> Sheet | None:
    """None if there is no header with numbers below it. `known_heading` helps to tell it from a title."""
    text = file_text(path)
    readings = (split_lines(text, delimiter) for delimiter in DELIMITERS)
    lines = max(readings, key=lambda lines: sum(len(line.cells) > 1 and line.has_number for line in lines))
    numeric = [line for line in lines if len(line.cells) > 1 and line.has_number]
    last = numeric[-1].number if numeric else 0
    candidates = [line for line in lines if len(line.cells) > 1 and not line.has_number and line.number < last]
    if not candidates:
        return None
    header = max(
        candidates,
        key=lambda line: (any(known_heading.fullmatch(plain_word(cell)) for cell in line.cells), len(line.cells)),
    )
    width = len(header.cells)
    if stray := next(
        (line for line in numeric if line.number < header.number and len(line.cells) > max(2, width - 1)), None
    ):
        raise ValueError(
            f"line {stray.number} has numbers above the header on line {header.number}. Move or remove it."
        )
    rows, footnotes = [], []
    for line in lines[lines.index(header) + 1 :]:
        if line.number > last and len(line.cells) != width:
            footnotes.append(" ".join(line.cells))
        elif len(line.cells) > width:
            raise ValueError(
                f"line {line.number} has {len(line.cells)} cells and the header has {width}. Give each column a "
                "heading; put quotes around decimal commas, or separate cells with semicolons."
            )
        elif line.cells != header.cells:
            rows.append(Line(line.number, line.cells + [""] * (width - len(line.cells))))
    return Sheet(header.cells, rows, footnotes)


def number_in(cell: str) -> tuple[float, bool] | None:
    """The value, and whether it has a percent sign."""
    found = NUMBER.fullmatch(unicodedata.normalize("NFKC", cell))
    return (float(found[1].replace(",", ".")), bool(found[2])) if found else None


def plain_word(heading: str) -> str:
    """Without case, punctuation or a unit in brackets."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"\(.*?\)|\[.*?\]|\bin %", "", heading.lower())))


def file_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    with path.open("rb") as file:
        content = b"" if (too_large := path.stat().st_size > max_bytes) else file.read(max_bytes + 1)
    if too_large or len(content) > max_bytes:
        raise ValueError(f"it is over {max_bytes // 10**6} MB. Keep only the table.")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16")
    if b"\0" in content:
        raise ValueError("it holds NUL bytes, as a workbook or another binary file does. Save it as CSV.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")


def split_lines(text: str, delimiter: str) -> list[Line]:
    """Without empty lines, rules and comments."""
    reader = csv.reader(io.StringIO(text.rstrip("\x1a"), newline=""), delimiter=delimiter, skipinitialspace=True)
    lines = []
    for cells in reader:
        cells = [tidy_cell(cell) for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if any(cell.strip("-:= ") for cell in cells) and not re.match(r"#\s|sep=", cells[0]):
            lines.append(Line(reader.line_num, cells))
    return lines


def tidy_cell(cell: str) -> str:
    visible = re.sub(r"[\u200b\ufeff]|\x1b\[[\d;]*m", "", unicodedata.normalize("NFC", cell))
    return " ".join(visible.replace("−", "-").split())
