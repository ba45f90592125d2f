"""Which of the user's columns a run stores. A store may be shared, and a value of a few rows may name a person."""

from collections import Counter
from collections.abc import Sequence

from harness.core.dataset import Split

# A slice with fewer rows is too small to judge, so nothing needs its value.
FEWEST_ROWS = 30
# Up to this many values that repeat are categories, however few rows the data has.
FEW_VALUES = 20
RARE = "(rare values)"


def stored_slices(split: Split, rows: Sequence[int]) -> dict[str, list[str]]:
    """Return these rows' cells of the columns that can serve as slices, with rare values pooled."""
    slices = {}
    for column, texts in split.slices.items():
        if kept := _shared_values(texts):
            slices[column] = [text if text in kept or not text else RARE for text in map(texts.__getitem__, rows)]
    return slices


def _shared_values(texts: Sequence[str]) -> set[str]:
    counts = Counter(filter(None, texts))
    alone = sum(count == 1 for count in counts.values())
    if len(counts) <= FEW_VALUES and 2 * alone <= counts.total():
        return set(counts)
    return {text for text, count in counts.items() if count >= FEWEST_ROWS}
