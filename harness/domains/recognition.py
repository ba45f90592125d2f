"""Which domain a user's data is of, where no key names it."""

import os
import re
from collections.abc import Mapping
from math import isqrt
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError
from harness.domains.registry import DEFAULT_DOMAIN, DOMAINS, TELLING_KEYS, domain_for_data
from harness.domains.tabular.records import JSON_SUFFIXES, WORKBOOK_SUFFIXES, Records, read_records
from harness.protocol.domain import Domain

TABULAR_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".parquet", *WORKBOOK_SUFFIXES, *JSON_SUFFIXES)
IMAGE_FILE = re.compile(r"(?!\w+://).*\.(png|jpe?g|jfif|bmp|gif|tiff?|webp|avif|p[bgpn]m)( \S+)?", re.IGNORECASE)
ROWS_READ = 200
# Beside its texts, such a file has a label, and perhaps an id and a column to slice by.
MOST_OTHER_COLUMNS = 3
FEWEST_PIXELS = 64


def recognised_domain(x: Any, settings: Mapping[str, Any], of_models: str | None) -> Domain:
    """Return the domain of these samples, or of the file at this path.

    Args:
        x: The samples or the path.
        settings: The keys of `dataset.*` that come with them.
        of_models: The domain that a model is known to be of. It decides between texts and a table.
    """
    usual = domain_for_data(x, settings)
    if settings.keys() & TELLING_KEYS.keys():
        return usual
    if not isinstance(x, str | os.PathLike):
        if of_models:
            return DOMAINS[of_models]
        return DOMAINS["table"] if usual is DEFAULT_DOMAIN and _is_matrix_of_features(x) else usual
    path = Path(x).expanduser()
    if not path.is_file() or Path(path.name.lower().removesuffix(".gz")).suffix not in TABULAR_SUFFIXES:
        return usual
    try:
        records = read_records(path, lambda headings: 0, settings.get("encoding"), settings.get("quoting"))
    except ValueError:
        # The domain's own reader says what is wrong.
        records = {}
    if not isinstance(records, Records):
        return DOMAINS[of_models] if of_models else usual
    columns = {heading: values[:ROWS_READ] for heading, values in records.columns.items()}
    if any(_mostly([IMAGE_FILE.fullmatch(str(cell).strip()) for cell in cells]) for cells in columns.values()):
        return DOMAINS[of_models] if of_models else DEFAULT_DOMAIN
    return DOMAINS[of_models or _text_or_table(path, columns)]


def _text_or_table(path: Path, columns: Mapping[str, list[Any]]) -> str:
    texts = [heading for heading, cells in columns.items() if _holds_texts(heading, cells)]
    if not texts:
        return "table"
    if len(columns) - len(texts) <= MOST_OTHER_COLUMNS:
        return "text"
    raise HarnessError(
        f"{path} has texts in its column {texts[0]}, and {len(columns) - len(texts)} other columns. If the models "
        f"read those texts, add dataset.text={texts[0]}. If they read whole rows, add dataset=table, or in Python "
        "data_settings={'domain': 'table'}."
    )


def _holds_texts(heading: str, cells: list[Any]) -> bool:
    """Whether the column has a usual heading of texts, or sentences that seldom repeat, as categories would."""
    if not _mostly([isinstance(cell, str) and any(map(str.isalpha, cell)) for cell in cells]):
        return False
    if DOMAINS["text"].data.recognises([{heading: ""}], {}):
        return True
    return _mostly([len(str(cell).split()) > 2 for cell in cells]) and 2 * len(set(map(str, cells))) > len(cells)


def _is_matrix_of_features(x: Any) -> bool:
    """Whether the samples are rows of numbers that make no square image."""
    shape = tuple(getattr(x, "shape", ()))
    return len(shape) == 2 and (shape[1] < FEWEST_PIXELS or isqrt(shape[1]) ** 2 != shape[1])


def _mostly(flags: list[Any]) -> bool:
    return 2 * sum(map(bool, flags)) > len(flags)
