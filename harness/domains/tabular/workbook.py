"""The one sheet of an .xlsx file as CSV text, so that it is read as any other table."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError, first_line, imported
from harness.domains.tabular.layout import LINES_BEFORE_HEADER
from harness.domains.tabular.limits import MAX_BYTES, Limits


class _Refusal(ValueError):
    """A refusal of ours, as against the errors that openpyxl raises for a damaged file."""


def workbook_text(path: Path, limits: Limits) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise _Refusal(f"it unpacks to over {MAX_BYTES // 10**6} MB. Save it as CSV.")
        # openpyxl warns of styles and extensions that it drops.
        with warnings.catch_warnings(action="ignore"):
            book = imported("openpyxl", "tables").load_workbook(path, read_only=True, data_only=True)
            with closing(book):
                return _as_csv(_only_sheet(book), limits)
    except (_Refusal, HarnessError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        raise ValueError(f"it is damaged or locked by a password ({first_line(error)}). Save it as CSV.") from error


def _only_sheet(book: Any) -> Any:
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible" and any(map(any, _rows(sheet)))]
    if len(sheets) > 1:
        raise _Refusal(f"it has the sheets {sheets[0].title} and {sheets[1].title}. Save the data's sheet by itself.")
    return sheets[0] if sheets else book.worksheets[0]


def _rows(sheet: Any) -> Iterator[list[str]]:
    # The size that a sheet declares may be wrong, and then cells would be lost.
    sheet.reset_dimensions()
    for row in sheet.iter_rows():
        texts = list(map(_text, row))
        while texts and not texts[-1]:
            texts.pop()
        yield texts


def _text(cell: Any) -> str:
    if cell.value is None:
        return ""
    # A spreadsheet keeps a postcode as a number, in a format such as 00000.
    if type(cell.value) is int and set(cell.number_format) == {"0"}:
        return str(cell.value).zfill(len(cell.number_format))
    return str(cell.value)


def _as_csv(sheet: Any, limits: Limits) -> str:
    rows = []
    width = 0
    for texts in _rows(sheet):
        rows.append(texts)
        width = max(width, len(texts))
        try:
            # The reader holds the table to the limits exactly, once it knows the header.
            limits.require(len(rows) - LINES_BEFORE_HEADER if texts else 0, width)
        except ValueError as error:
            raise _Refusal(error) from error
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(texts and texts + [""] * (width - len(texts)) for texts in rows)
    return text.getvalue()
