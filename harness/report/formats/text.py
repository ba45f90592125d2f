"""A report as plain text: the answer first, and the warnings and notes last."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from itertools import count
from typing import TypeVar

from tabulate import tabulate

from harness.core.keywords import for_caller
from harness.core.visible import visible, visible_line
from harness.report.blocks import (
    Answer,
    Block,
    Bullets,
    Commands,
    Level,
    Notes,
    Paragraph,
    Report,
    Shortened,
    Table,
    Terms,
    WarningRow,
    Warnings,
)
from harness.report.formats.terms import terms_in
from harness.report.transforms import flattened, shown

WIDTH = 120
# A command may add a line on the files that it wrote.
SCREEN_LINES = 24
NARROWEST_HEADING = 7


def as_text(report: Report) -> str:
    blocks = flattened(shown(report.blocks, Level.SUMMARY))
    body = [block for block in blocks if not isinstance(block, Warnings | Notes)]
    parts = [wrapped(report.subtitle or report.title), *map(_text, body)]
    for kind in (Warnings, Notes):
        parts += [_text(block) for block in blocks if isinstance(block, kind)]
    if report.terms is Level.SUMMARY:
        parts.append(_text(terms_in(blocks)))
    # The closing lines follow notes directly, and stand apart from all else.
    gap = "\n" if any(isinstance(block, Notes) for block in blocks) else "\n\n"
    texts = ["\n\n".join(filter(None, parts)), "\n".join(map(_text, report.closing))]
    return visible(gap.join(filter(None, texts)))


def on_one_screen(reports: Iterable[Report], lines: int = SCREEN_LINES) -> str:
    """Render the first of these forms of a report that fits, or else the shortest. A table must fit in one piece."""
    texts = []
    for report in reports:
        texts.append(as_text(report))
        is_whole = all(len(_parts(block)) == 1 for block in report.blocks if isinstance(block, Table) and block.rows)
        if is_whole and len(texts[-1].splitlines()) <= lines:
            return texts[-1]
    return min(texts, key=lambda text: text.count("\n"))


def _text(block: Block) -> str:
    match block:
        case Answer():
            return _listed(block.headline, [line for inner in block.blocks for line in _items(inner)])
        case Paragraph():
            return wrapped(block.text)
        case Bullets():
            return _listed(block.title, _items(block))
        case Notes():
            return "\n".join(map(_note, block.lines))
        case Commands():
            return "\n  ".join([block.title, *block.lines])
        case Warnings():
            return "\n".join(map(warning_text, block.rows))
        case Terms():
            return _listed("Terms:", [f"{name}: {meaning}" for name, meaning in block.meanings.items()])
        case Table():
            return _table(block)
    return ""


def _note(text: str) -> str:
    """Lines break between sentences, unless that takes more of them."""
    by_sentence = re.sub(r"\n *", "\n  ", wrapped(f"Note: {text}", "  ")).lstrip()
    return min(by_sentence, _filled(f"Note: {text}", WIDTH, "", "  "), key=lambda form: form.count("\n"))


def warning_text(row: WarningRow) -> str:
    text = f"Warning ({row.check}): {row.message}" if row.check else f"Warning: {row.message}"
    return f"{text} Next, run:\n  {row.command}" if row.command else text


def _items(block: Block) -> list[str]:
    if isinstance(block, Bullets):
        lines, rest = _first(block.lines, block.shortened)
        return [*lines, rest] if rest else lines
    return _sentences(block.text) if isinstance(block, Paragraph) else []


Item = TypeVar("Item")


def _first(items: Sequence[Item], shortened: Shortened | None) -> tuple[list[Item], str]:
    """The items to print, and a sentence on the others."""
    if shortened is None or len(items) <= shortened.most:
        return list(items), ""
    rest = f"... and {len(items) - shortened.most} more, which out={shortened.file} holds."
    return list(items[: shortened.most]), for_caller(rest)


def _listed(title: str, lines: Sequence[str]) -> str:
    return "\n".join(filter(None, [wrapped(title), *(wrapped(line, "  ") for line in lines)]))


def wrapped(text: str, indent: str = "") -> str:
    """Lines break between sentences where they can, so that a phrase can be searched for."""
    lines: list[str] = []
    for sentence in _sentences(text):
        if lines and len(f"{indent}{lines[-1]} {sentence}") <= WIDTH:
            lines[-1] += f" {sentence}"
        else:
            lines.append(sentence)
    return "\n".join(_filled(line, WIDTH, indent, f"{indent}  ") for line in lines)


def _sentences(text: str) -> list[str]:
    return re.split(r"(?<=[^.]\.) ", text)


def _table(table: Table) -> str:
    body = f"\n\n{table.title}, continued\n".join(_parts(table))
    rest = _first(table.rows, table.shortened)[1]
    return "\n".join(filter(None, [table.title, body, wrapped(table.full_caption("*")), rest]))


def _parts(table: Table) -> list[str]:
    """Lay out a table. One that is too wide goes on below, with the names repeated."""
    rows, _ = _first(table.cells(visible_line, "* {}"), table.shortened)
    header = list(map(visible, table.headings("\n")))

    def part(figures: Sequence[int]) -> str:
        columns = [*range(table.text_columns), *figures]
        return _fitted([[row[column] for column in columns] for row in (header, *rows)], table.text_columns)

    figures = range(table.text_columns, len(header))
    parts: list[list[int]] = [list(figures)]
    if _width(part(figures)) > WIDTH:
        parts = [[]]
        for column in figures:
            if parts[-1] and (column == table.break_before or _width(part([*parts[-1], column])) > WIDTH):
                parts.append([])
            parts[-1].append(column)
    return list(map(part, parts))


def _fitted(lines: list[list[str]], text_columns: int) -> str:
    """Lay out a header and its rows. The headings take as few lines as the width allows."""
    header, *rows = lines
    widths = [max(NARROWEST_HEADING, *map(len, cells)) for cells in zip(*rows, strict=True)]
    for headings in (header, map(_on_two_lines, header, widths), map(_filled, header, widths)):
        text = laid_out(list(headings), rows, text_columns, "simple")
        if _width(text) <= WIDTH:
            break
    return text


def laid_out(header: list[str], rows: list[list[str]], text_columns: int, style: str) -> str:
    """Lay out escaped cells in one of tabulate's styles."""
    alignment = ["left" if index < text_columns else "right" for index in range(len(header))]
    return tabulate(rows, header, style, disable_numparse=True, colalign=alignment)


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
