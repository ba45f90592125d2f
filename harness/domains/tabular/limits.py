"""The size of the largest table that is read into memory."""

from dataclasses import dataclass

from harness.core.dataset import MAX_SAMPLES

MAX_BYTES = 200_000_000


@dataclass(frozen=True)
class Limits:
    rows: int = MAX_SAMPLES
    columns: int = 2000
    cells: int = 20_000_000

    def require(self, rows: int, columns: int) -> None:
        if columns > self.columns:
            raise ValueError(f"it has {columns:,} columns, and the limit is {self.columns:,}. Give a part of them.")
        if rows > self.most_rows(columns):
            raise ValueError(
                f"it has over {self.most_rows(columns):,} rows of {columns:,} columns, and the limits are "
                f"{self.rows:,} rows and {self.cells:,} cells. Give a part of it."
            )

    def most_rows(self, columns: int) -> int:
        return min(self.rows, self.cells // max(1, columns))
