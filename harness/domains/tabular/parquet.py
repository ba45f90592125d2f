"""Parquet files as DataFrames."""

from pathlib import Path
from typing import Any

from harness.core.errors import first_line, imported
from harness.domains.tabular.limits import Limits

SIGNATURE = b"PAR1"
# A small file can hold far more than the memory.
MAX_UNPACKED_BYTES = 2_000_000_000


def is_parquet(path: Path) -> bool:
    # Reading the start of a pipe would use it up.
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE


def read_parquet(path: Path, limits: Limits) -> Any:
    """Read the file as a DataFrame. A table past the limits is refused before any row is read."""
    import pandas

    arrow = imported("pyarrow", "tables")
    try:
        metadata = imported("pyarrow.parquet", "tables").read_metadata(path)
        limits.require(metadata.num_rows, metadata.num_columns)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        if sum(group.total_byte_size for group in groups) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES // 10**9} GB. Give a part of it.")
        return pandas.read_parquet(path)
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(f"it is a damaged Parquet file ({first_line(error)}). Save it again.") from error
