"""The keys that models are grouped by, and what their values make of a group."""

import math
import re
from collections.abc import Iterable, Mapping

UNSET = "(not set)"
SEPARATOR = " / "


def joined(values: Iterable[str]) -> str:
    """The name for the values of several keys. Quotes keep two groups from getting the same one."""
    texts = list(values)
    if len(texts) == 1:
        return texts[0]
    return SEPARATOR.join(repr(text) if SEPARATOR in text else text for text in texts)


def short_key(key: str) -> str:
    return key.removeprefix("tags.").removeprefix("train.")


def spoken_name(values: Mapping[str, str]) -> str:
    """For a sentence, in which a bare number would say nothing: `ours / step 3`."""
    return joined(text if number_in(text) is None else f"{short_key(key)} {text}" for key, text in values.items())


def group_name(values: Mapping[str, str]) -> str:
    """The value itself where there is one key."""
    return spoken_name(values) if len(values) > 1 else joined(values.values())


def number_in(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def value_order(values: Mapping[str, str]) -> list[tuple[float, str]]:
    """A key for sorting, by which 2 comes before 10."""
    return [(math.inf if (number := number_in(text)) is None else number, text) for text in values.values()]


def is_quantity(key: str, values: Iterable[str]) -> bool:
    """Whether a line along this key makes sense. A seed is a name, and so is release 2026.10 beside 2026.9."""
    texts = set(values) - {UNSET}
    if short_key(key) == "seed" or len(texts) < 2 or any(number_in(text) is None for text in texts):
        return False
    decimals = {len(text.partition(".")[2]) for text in texts}
    return len(decimals) == 1 or not any(re.search(r"\.\d+0$", text) for text in texts)
