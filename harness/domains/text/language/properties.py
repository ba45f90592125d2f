"""Sets of characters by their Unicode properties. `regex` is imported on use, since images do not need it."""

from functools import cache
from typing import Any


@cache
def character_set(pattern: str) -> Any:
    import regex

    return regex.compile(pattern, regex.V1)
