"""Named columns from a file or from Python, before it is known which hold what. Problems raise ValueError."""

import json
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError, suggest
from harness.core.sheets import Line, named_lines, plain_word, tidy_cell
from harness.core.source import DataSource
from harness.core.text_files import file_text
from harness.domains.delimited import Limits, read_delimited
from harness.domains.workbooks import sheet_text

logger = logging.getLogger(__name__)

MAX_BYTES = 200_000_000
TOTALS = ("total", "totals", "grand total", "sum")
PACKED_SUFFIXES = (".xls", ".ods", ".zip", ".tar", ".bz2", ".xz")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
LIMITS = Limits()
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


@dataclass(frozen=True)
class Records:
    # A value that a row lacks is None.
    columns: dict[str, list[Any]]
    # For errors, such as "line 5".
    places: list[str]

    @classmethod
    def of(cls, rows: Sequence[Any], places: Iterable[str]) -> "Records":
        places = list(places)
        for row, place in zip(rows, places, strict=True):
            if not isinstance(row, Mapping):
                raise ValueError(f'{place} is no object. Write each like {{"text": "...", "label": 0}}.')
        keys = dict.fromkeys(key for row in rows for key in row)
        LIMITS.require(len(rows), len(keys))
        return cls({str(key): [row.get(key) for row in rows] for key in keys}, places)

    def only(self, rows: Sequence[int]) -> "Records":
        columns = {name: [values[row] for row in rows] for name, values in self.columns.items()}
        return Records(columns, [self.places[row] for row in rows])

    def named(self, heading: str, key: str) -> str:
        """The column that the user means by `heading`, which is the value of `key`."""
        column = find_column(list(self.columns), heading)
        if column is None:
            raise ValueError(f"it has no column {heading}. Set {key} to one. {suggest(heading, self.columns)}")
        return column


def find_column(columns: Sequence[str], heading: str) -> str | None:
    """Case and punctuation count only where they tell two columns apart."""
    if heading in columns:
        return heading
    return next((column for column in columns if column and plain_word(column) == plain_word(heading)), None)


@contextmanager
def explained(title: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HarnessError(f"Cannot read {title} ({error.strerror}). Check the path.") from error
    except ValueError as error:
        raise HarnessError(f"Cannot read {title}: {error}") from error
    except RecursionError as error:
        raise HarnessError(f"Cannot read {title}: it is nested too deeply. Write one flat object a sample.") from error


def labels_in(records: Records, column: str) -> list[str]:
    labels = [cell_text(value) for value in records.columns[column]]
    if "" in labels:
        raise ValueError(f"{records.places[labels.index('')]} has no label. Fill it in, or remove that row.")
    if {label.lower() for label in labels} <= {"true", "false"}:
        return [str(int(label.lower() == "true")) for label in labels]
    return labels


def cell_text(value: Any) -> str:
    """A label or a slice, spelt alike whichever format it came in."""
    return "" if is_missing(value) else tidy_cell(str(value))


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def read_records(
    path: Path, source: DataSource, fit: Callable[[list[str]], int], limits: Limits = LIMITS
) -> Records | dict[str, Records]:
    """A JSON object of lists gives records for each of its keys. `fit` tells the header of a CSV or TSV file."""
    if path.is_dir():
        raise ValueError("it is a folder. Name a file.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in PACKED_SUFFIXES:
        raise ValueError("it is an archive or another kind of workbook. Unpack it, or save it as CSV or .xlsx.")
    if suffix in WORKBOOK_SUFFIXES:
        return _from_lines(path, *read_delimited(sheet_text(path, limits, MAX_BYTES), fit, True, limits))
    text = file_text(path, source.encoding, "dataset.encoding", MAX_BYTES)
    if suffix in JSON_SUFFIXES:
        return _from_json(text)
    header, lines = read_delimited(text, fit, source.quoting, limits)
    return _from_lines(path, header, lines)


def _from_lines(path: Path, header: Line, lines: list[Line]) -> Records:
    named = [heading for heading in header.cells if heading]
    if twice := [heading for heading, count in Counter(named).items() if count > 1]:
        raise ValueError(f"it has two columns named {twice[0]}. Rename one.")
    # A line of one cell that begins like a comment cannot be a row, which has a label too.
    remarks = [line for line in lines if len(line.cells) == 1 and line.is_comment and len(named) > 1]
    # A category may have such a name too, but then not in the last row alone.
    if [line for line in lines if line.cells[0].strip(" :").lower() in TOTALS] == lines[-1:]:
        remarks += lines[-1:]
    if remarks:
        logger.warning(f"Left out of {path} as comments or totals: {named_lines(remarks)}.")
    skipped = {line.number for line in remarks}
    rows = [_without_trailing_cells(line, header).widened(header) for line in lines if line.number not in skipped]
    columns = {heading: [row.cells[index] for row in rows] for index, heading in enumerate(header.cells) if heading}
    return Records(columns, [f"line {row.number}" for row in rows])


def _without_trailing_cells(line: Line, header: Line) -> Line:
    """Some programs end each line with a delimiter."""
    width = len(header.cells)
    return line if any(cell.strip() for cell in line.cells[width:]) else Line(line.number, line.cells[:width])


def _from_json(text: str) -> Records | dict[str, Records]:
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise ValueError(f"line {error.lineno} is not valid JSON ({error.msg}). Mend it.") from error
        return _from_json_lines(text)
    if isinstance(content, dict) and content and all(isinstance(column, dict) for column in content.values()):
        # As pandas writes a table by default: each column by the rows' index.
        index = next(iter(content.values()))
        return _from_list([{name: column.get(key) for name, column in content.items()} for key in index])
    if isinstance(content, dict) and content and all(isinstance(rows, list) for rows in content.values()):
        if all(isinstance(row, dict) for rows in content.values() for row in rows):
            return {key: _from_list(rows, f" of {key}") for key, rows in content.items()}
        if len({len(values) for values in content.values()}) == 1:
            return _from_list([dict(zip(content, row, strict=True)) for row in zip(*content.values(), strict=True)])
    return _from_list(content if isinstance(content, list) else [content])


def _from_list(rows: list[Any], owner: str = "") -> Records:
    return Records.of(rows, (f"entry {number}{owner}" for number in range(1, len(rows) + 1)))


def _from_json_lines(text: str) -> Records:
    rows = {}
    # Not splitlines, which also splits at characters that a JSON string may hold.
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), start=1):
        if not line.strip():
            continue
        try:
            rows[f"line {number}"] = json.loads(line)
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number} is not valid JSON ({error.msg}). Write one object a line.") from error
    return Records.of(list(rows.values()), rows)
