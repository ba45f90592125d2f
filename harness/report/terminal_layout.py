"""Sentences and tables, laid out to fit the width of a terminal."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from harness.analysis.display import Table
from harness.report.text import laid_out

WIDTH = 120
NARROWEST_HEADING = 7


def wrapped(text: str, indent: str = "") -> str:
    """Lines break between sentences where they can, so that a phrase can be searched for."""
    lines: list[str] = []
    for sentence in sentences_of(text):
        if lines and len(f"{indent}{lines[-1]} {sentence}") <= WIDTH:
            lines[-1] += f" {sentence}"
        else:
            lines.append(sentence)
    return "\n".join(_filled(line, WIDTH, indent, f"{indent}  ") for line in lines)


def sentences_of(text: str) -> list[str]:
    return re.split(r"(?<=[^.]\.) ", text)


def fitted_table(table: Table, break_before: int | None = None) -> str:
    """With its title and caption. One that is too wide goes on below, from the column `break_before` if it is given."""
    names = list(range(table.text_columns))
    figures = list(range(table.text_columns, len(table.header)))
    runs = [figures]
    if break_before and not _fits(table, names + figures):
        runs = [figures[: break_before - len(names)], figures[break_before - len(names) :]]
    first, *rest = [_part(table, names + block) for run in runs for block in _blocks(table, names, run)]
    parts = [f"{table.title}\n{first}", *(f"{table.title}, continued\n{part}" for part in rest)]
    return "\n".join(filter(None, ["\n\n".join(parts), wrapped(table.caption)]))


def _blocks(table: Table, names: list[int], figures: list[int]) -> list[list[int]]:
    blocks: list[list[int]] = [[]]
    for column in figures:
        if blocks[-1] and not _fits(table, [*names, *blocks[-1], column]):
            blocks.append([])
        blocks[-1].append(column)
    return blocks


def _fits(table: Table, columns: Sequence[int]) -> bool:
    return _width(_part(table, columns)) <= WIDTH


def _part(table: Table, columns: Sequence[int]) -> str:
    """These columns. Their headings take several lines if they have to."""
    header, *rows = ([row[column] for column in columns] for row in (table.header, *table.rows))
    part = replace(table, header=header, rows=rows)
    text = laid_out(part, "simple", str)
    if _width(text) <= WIDTH:
        return text
    widths = [max(NARROWEST_HEADING, *map(len, cells)) for cells in zip(*rows, strict=True)]
    text = laid_out(replace(part, header=list(map(_on_two_lines, header, widths))), "simple", str)
    if _width(text) <= WIDTH:
        return text
    return laid_out(replace(part, header=list(map(_filled, header, widths))), "simple", str)


def _on_two_lines(heading: str, least_width: int) -> str:
    fillings = (_filled(heading, width) for width in count(least_width))
    return next(filling for filling in fillings if filling.count("\n") < 2)


def _filled(text: str, width: int, first_indent: str = "", indent: str = "") -> str:
    """No word is broken, so a name or a key can be copied."""
    return textwrap.fill(
        text,
        width,
        initial_indent=first_indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _width(text: str) -> int:
    return max(map(len, text.splitlines()))
