"""Named columns from a file in any format or from Python, before it is known which of them hold what."""

import json
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.core.errors import HarnessError, suggest
from harness.core.names import plain_word, tidy_cell
from harness.domains.tabular.layout import NamedColumns
from harness.domains.tabular.limits import MAX_BYTES, Limits
from harness.domains.tabular.lines import named_lines
from harness.domains.tabular.parquet import is_parquet, read_parquet
from harness.domains.tabular.sheet import Sheet, read_sheet
from harness.domains.tabular.text_files import file_text
from harness.domains.tabular.workbook import workbook_text

logger = logging.getLogger(__name__)

PACKED_SUFFIXES = (".xls", ".ods", ".zip", ".tar", ".bz2", ".xz")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
LIMITS = Limits()


@dataclass(frozen=True)
class Records:
    # A value that a row lacks is None.
    columns: dict[str, list[Any]]
    # What errors call each row, such as "line 5".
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
        """Return the column that the user means by `heading`, which is the value of the setting `key`."""
        column = find_column(list(self.columns), heading)
        if column is None:
            raise ValueError(f"it has no column {heading}. Set {key} to one. {suggest(heading, self.columns)}")
        return column


def read_records(
    path: Path,
    fit: Callable[[list[str]], int],
    encoding: str | None = None,
    quoting: bool | None = None,
    limits: Limits = LIMITS,
) -> Records | dict[str, Records]:
    """Read CSV, TSV, a workbook, Parquet, JSON or JSON Lines. A JSON object of lists gives records for each key.

    Args:
        path: The file. Text may be packed by gzip.
        fit: Counts how many of the expected columns a line names, which tells the header from a title.
        encoding: The value of `dataset.encoding`.
        quoting: The value of `dataset.quoting`.
        limits: A larger table is refused.
    """
    if path.is_dir():
        raise ValueError("it is a folder. Name a file.")
    if is_parquet(path):
        rows = rows_in(read_parquet(path, limits))
        return Records.of(rows, (f"row {row}" for row in range(len(rows))))
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in PACKED_SUFFIXES:
        raise ValueError("it is an archive or another kind of workbook. Unpack it, or save it as CSV or .xlsx.")
    if suffix in WORKBOOK_SUFFIXES:
        return _from_sheet(path, read_sheet(workbook_text(path, limits), NamedColumns(fit), True, limits))
    text = file_text(path, encoding, "dataset.encoding", MAX_BYTES)
    if suffix in JSON_SUFFIXES:
        return _from_json(text)
    return _from_sheet(path, read_sheet(text, NamedColumns(fit), quoting, limits))


@contextmanager
def explained(title: str) -> Iterator[None]:
    """Turn a reader's errors into the user's, which call the data `title`."""
    try:
        yield
    except OSError as error:
        raise HarnessError(f"Cannot read {title} ({error.strerror}). Check the path.") from error
    except ValueError as error:
        raise HarnessError(f"Cannot read {title}: {error}") from error
    except RecursionError as error:
        raise HarnessError(f"Cannot read {title}: it is nested too deeply. Write one flat object a sample.") from error


def find_column(columns: Sequence[str], heading: str) -> str | None:
    """Find the column under `heading`. Case and punctuation count only where they tell two columns apart."""
    if heading in columns:
        return heading
    return next((column for column in columns if column and plain_word(column) == plain_word(heading)), None)


def rows_in(data: Any) -> list[Any]:
    """List the rows of a DataFrame as dictionaries, or the items of a Series, an array or any iterable."""
    if hasattr(data, "iloc"):
        # pandas has several values for a gap.
        data = data.astype(object).where(data.notna(), None)
        return data.to_dict("records") if data.ndim == 2 else data.tolist()
    return data.tolist() if isinstance(data, np.ndarray) else list(data)


def labels_in(records: Records, column: str) -> list[str]:
    labels = [cell_text(value) for value in records.columns[column]]
    if "" in labels:
        raise ValueError(f"{records.places[labels.index('')]} has no label. Fill it in, or remove that row.")
    if {label.lower() for label in labels} <= {"true", "false"}:
        return [str(int(label.lower() == "true")) for label in labels]
    return labels


def cell_text(value: Any) -> str:
    """Spell a label or a slice alike, whichever format it came in."""
    return "" if is_missing(value) else tidy_cell(str(value))


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _from_sheet(path: Path, sheet: Sheet) -> Records:
    headed = [(heading, index) for index, heading in enumerate(sheet.header.cells) if heading]
    if twice := [heading for heading, count in Counter(heading for heading, _ in headed).items() if count > 1]:
        raise ValueError(f"it has two columns named {twice[0]}. Rename one.")
    if sheet.remarks:
        logger.warning(f"Left out of {path} as titles, comments or totals: {named_lines(sheet.remarks)}.")
    columns = {heading: [row.cells[index] for row in sheet.rows] for heading, index in headed}
    return Records(columns, [f"line {row.number}" for row in sheet.rows])


def _from_json(text: str) -> Records | dict[str, Records]:
    if not text.strip():
        raise ValueError("it is empty.")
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
