"""The records of a file of texts, in any format. Problems raise ValueError."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from harness.core.dataset import MAX_SAMPLES
from harness.core.source import DataSource
from harness.domains.parquet import is_parquet, read_parquet
from harness.domains.records import Records, read_records


def read_texts(path: Path, source: DataSource, fit: Callable[[list[str]], int]) -> Records | dict[str, Records]:
    """See `read_records`."""
    if not is_parquet(path):
        return read_records(path, source, fit)
    rows = rows_in(read_parquet(path, "text", lambda rows, _: require_rows(rows)))
    return Records.of(rows, (f"row {row}" for row in range(len(rows))))


def rows_in(x: Any) -> list[Any]:
    if hasattr(x, "iloc"):
        # pandas has several values for a gap.
        x = x.astype(object).where(x.notna(), None)
        return x.to_dict("records") if x.ndim == 2 else x.tolist()
    return x.tolist() if isinstance(x, np.ndarray) else list(x)


def require_rows(count: int) -> None:
    if not 0 < count <= MAX_SAMPLES:
        raise ValueError(f"it has {count:,} rows. Give from 1 to {MAX_SAMPLES:,}, below a header.")
