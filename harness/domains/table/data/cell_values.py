"""Numbers and categories from the cells of a file or a DataFrame. Problems raise ValueError."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

# In a column of numbers these are gaps. In a column of categories, only an empty cell is one.
GAP_WORDS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-")
# The pattern of a number under each decimal mark. The other mark, or a space, may group thousands.
NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '\xa0\u202f]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][-+]?\d+)?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}
NARROW = str.maketrans("０１２３４５６７８９．，＋－−", "0123456789.,+--")  # noqa: RUF001
TRUTH = {"true": True, "false": False}
ZERO_PADDED = re.compile(r"0\d+", re.ASCII)
# Beyond this, float64 cannot tell whole numbers apart.
LARGEST_WHOLE = 2**53


def tidied(value: Any) -> Any:
    """Return None for a gap, and a text without the spaces at its ends."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value).strip() or None
    if isinstance(value, Real):
        return None if math.isnan(value) else value
    return None if value is None else str(value)


def decimal_mark(columns: Mapping[str, Sequence[Any]]) -> str:
    """Find the decimal mark that fits the cells. Where both do, a point wins, unless a cell has a comma."""
    only: dict[str, str] = {}
    doubtful = None
    for name, values in columns.items():
        texts = {_plain(value) for value in set(values) if isinstance(value, str) and value.lower() not in GAP_WORDS}
        marks = {text: [mark for mark, pattern in NUMBERS.items() if pattern.fullmatch(text)] for text in sorted(texts)}
        if not all(marks.values()):
            continue
        for text, fitting in marks.items():
            if len(fitting) == 1:
                only.setdefault(fitting[0], f"{text} in {name}")
            elif "," in text:
                doubtful = doubtful or f"{text} in {name}"
    if len(only) > 1:
        raise ValueError(f"it has both {only['.']} and {only[',']}. Write all its numbers with one decimal mark.")
    if doubtful and not only:
        raise ValueError(f"the comma of {doubtful} has two readings. Set dataset.decimal to comma or point.")
    return next(iter(only), ".")


def as_number(value: Any, mark: str) -> float | None:
    """Parse a cell: NaN for a gap, None for no number, and an int for a whole number that a float would round."""
    if isinstance(value, int) and abs(value) >= LARGEST_WHOLE:
        return value
    if not isinstance(value, str):
        return math.nan if value is None else float(value)
    if value.lower() in GAP_WORDS:
        return math.nan
    text = _plain(value)
    if text.lower().lstrip("+-") in ("inf", "infinity"):
        return math.inf
    if not NUMBERS[mark].fullmatch(text):
        return None
    digits = re.sub(rf"[^\deE+{mark}-]", "", text).replace(",", ".")
    number = float(digits)
    return int(digits) if LARGEST_WHOLE <= abs(number) <= 2**64 and digits.lstrip("+-").isdecimal() else number


def is_zero_padded(values: Iterable[Any]) -> bool:
    return any(isinstance(value, str) and ZERO_PADDED.fullmatch(value) for value in values)


def meaning(value: Any) -> Any:
    """Return a key that is the same however a file, a schema or a model spells the category."""
    if not isinstance(value, str):
        # In Python, True equals 1.
        return str(value).lower() if isinstance(value, bool) else value
    text = tidied(value) or ""
    if text.lower() in TRUTH:
        return text.lower()
    number = as_number(text, ".")
    return number if number is not None and math.isfinite(number) else text


def category_values(values: Iterable[Any], mark: str) -> dict[Any, Any]:
    """Map each cell that is no gap to the value that pandas would give a model, with NA left as a name."""
    distinct = set(values) - {None}
    if not all(isinstance(value, str) for value in distinct):
        if any(isinstance(value, str) for value in distinct):
            return {value: str(value) for value in distinct}
        return {value: value if isinstance(value, bool) else _whole_if_possible(value) for value in distinct}
    if all(value.lower() in TRUTH for value in distinct):
        return {value: TRUTH[value.lower()] for value in distinct}
    numbers = {value: as_number(value, mark) for value in distinct}
    if all(number is not None and math.isfinite(number) for number in numbers.values()):
        return {value: _whole_if_possible(number) for value, number in numbers.items()}
    return {value: value for value in distinct}


def like(text: str, categories: Sequence[Any]) -> Any:
    """Convert a schema's value, which is always text, to the type of the data's categories."""
    if categories and isinstance(categories[0], bool):
        return TRUTH.get(text.lower(), text)
    if categories and not isinstance(categories[0], str):
        with suppress(ValueError):
            return int(text) if text.lstrip("-").isdecimal() else _whole_if_possible(float(text))
    return str(text)


def _plain(text: str) -> str:
    """Narrow the digits and signs that Chinese and Japanese keyboards write in full width."""
    return text.translate(NARROW)


def _whole_if_possible(number: Any) -> float:
    return int(number) if float(number).is_integer() else float(number)
