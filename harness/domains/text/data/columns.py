"""Which columns hold the texts and the labels, and whether their values will do. Problems raise ValueError."""

import re
from collections.abc import Sequence
from typing import Any

from harness.core.fields import as_list
from harness.domains.tabular.records import Records, find_column, is_missing
from harness.domains.text.batches import Text
from harness.domains.text.settings import TextSource

MAX_CHARACTERS = 20_000
PAIR_HEADINGS = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("text", "text_pair"),
)
TEXT_HEADINGS = ("text", "texts", "sentence", "review", "tweet", "comment", "message", "content", "document")
# The first of these headings that the data has is taken.
LABEL_HEADINGS = ("label", "labels", "gold_label", "class", "target", "sentiment", "y", "is_duplicate")
# A batch is padded with U+0000, and no tokeniser takes half of a surrogate pair.
UNUSABLE = re.compile(r"[\x00\ud800-\udfff]")


def header_fit(source: TextSource, headings: list[str]) -> int:
    """Count how many of the text and label columns these headings name."""
    texts = source.text or (*TEXT_HEADINGS, *(pair[0] for pair in PAIR_HEADINGS))
    labels = (source.label_place,) if source.label_place else source.label_columns or LABEL_HEADINGS
    return sum(any(find_column(headings, name) for name in names) for names in (texts, labels))


def usual_text_columns(columns: Sequence[str]) -> list[tuple[str, ...]]:
    """List each column, or pair of columns, whose heading suggests that it holds the texts."""
    pairs = [(find_column(columns, first), find_column(columns, second)) for first, second in PAIR_HEADINGS]
    if found := [(first, second) for first, second in pairs if first and second]:
        return list(found)
    return [(column,) for heading in TEXT_HEADINGS if (column := find_column(columns, heading))]


def text_columns(records: Records, source: TextSource) -> tuple[str, ...]:
    if source.text:
        return tuple(records.named(heading, "dataset.text") for heading in source.text)
    choices = usual_text_columns(list(records.columns))
    if len(choices) == 1:
        return choices[0]
    if choices:
        names = " or ".join(",".join(choice) for choice in choices)
        raise ValueError(f"several columns could hold the texts. Set dataset.text to {names}.")
    raise ValueError(
        f"it has no text column. Its first line must name the columns, which now are {_listed(records)}. "
        "Set dataset.text to one of them, or to two for pairs."
    )


def label_columns(records: Records, source: TextSource) -> tuple[str, ...]:
    if source.labels:
        return tuple(records.named(heading, "dataset.labels") for heading in as_list(source.labels))
    for heading in LABEL_HEADINGS:
        if column := find_column(list(records.columns), heading):
            return (column,)
    several = ", or to a list with a column for each label" if source.multi_label else ""
    raise ValueError(f"it has no label column among {_listed(records)}. Set dataset.labels to one of them{several}.")


def texts_in(records: Records, columns: Sequence[str]) -> list[Text]:
    texts = list(zip(*(records.columns[column] for column in columns), strict=True))
    for text, place in zip(texts, records.places, strict=True):
        for part in text:
            _require_text(part, place)
    return texts


def _require_text(value: Any, place: str) -> None:
    if is_missing(value) or (isinstance(value, str) and not value.strip()):
        raise ValueError(f"{place} has an empty text. Fill it in, or remove that row.")
    if not isinstance(value, str):
        raise ValueError(f"{place} has a {type(value).__name__} for a text. Give strings, or see dataset.text.")
    if len(value) > MAX_CHARACTERS:
        raise ValueError(
            f"{place} has a text of {len(value):,} characters, and the limit is {MAX_CHARACTERS:,}. Shorten it."
        )
    if unusable := UNUSABLE.search(value):
        raise ValueError(f"{place} has U+{ord(unusable[0]):04X} in its text, which is no character. Remove that.")


def _listed(records: Records) -> str:
    return ", ".join(f"'{column[:30]}'" for column in list(records.columns)[:12]) or "none"
