"""Parquet files. Problems raise ValueError."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.core.errors import first_line, imported

SIGNATURE = b"PAR1"
# A small file can hold far more than the memory.
MAX_UNPACKED_BYTES = 2_000_000_000


def is_parquet(path: Path) -> bool:
    """Reading the start of a pipe would use it up."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE


def read_parquet(path: Path, extra: str, require_size: Callable[[int, int], None]) -> Any:
    """As a DataFrame. `extra` installs pyarrow, and `require_size` gets the rows and columns before any is read."""
    import pandas

    arrow = imported("pyarrow", extra)
    try:
        metadata = imported("pyarrow.parquet", extra).read_metadata(path)
        require_size(metadata.num_rows, metadata.num_columns)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        if sum(group.total_byte_size for group in groups) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES // 10**9} GB. Give a part of it.")
        return pandas.read_parquet(path)
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(f"it is a damaged Parquet file ({first_line(error)}). Save it again.") from error
