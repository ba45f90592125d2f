"""Headings, labels and other names, made comparable however they were typed."""

import re
import unicodedata
from functools import lru_cache

INVISIBLE = re.compile(r"[\u200b\ufeff]|\x1b\[[\d;]*m")
# In the name of a dataset, before the classes that are evaded.
EVADE_MARK = "+evade-"


def tidy_cell(cell: str) -> str:
    """Return the text in one Unicode form, without invisible characters or stray spaces."""
    visible = INVISIBLE.sub("", unicodedata.normalize("NFC", cell))
    return " ".join(visible.replace("−", "-").split())


@lru_cache(maxsize=1024)
def plain_word(heading: str) -> str:
    """Return the heading without case, punctuation or a unit in brackets."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"\(.*?\)|\[.*?\]|\bin %", "", heading.lower())))


def whole_name(dataset: str) -> str:
    """Return the name that the data has without `evade`."""
    return dataset.partition(EVADE_MARK)[0]
