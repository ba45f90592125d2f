"""The pieces of Markdown that the generated pages are made of."""

import re
from collections.abc import Iterable, Sequence


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table without its empty columns, or nothing if there are no rows."""
    rows = list(rows)
    kept = [column for column in range(len(headings)) if any(row[column] for row in rows)]
    lines = [" | ".join(row[column].replace("|", "\\|") for column in kept) for row in (headings, *rows)]
    return "\n".join([f"| {lines[0]} |", "|---" * len(kept) + "|", *(f"| {line} |" for line in lines[1:])]) * bool(rows)


def link(heading: str, text: str = "") -> str:
    """Return a link to a heading on the same page."""
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{text or heading}](#{anchor})"


def codes(words: Iterable[object]) -> str:
    return ", ".join(f"`{word}`" for word in words)
