"""How narrow a page a table fits on. On a narrower one, each of its rows becomes a block, and no number is cut."""

import re

from harness.analysis.display import Table

# The widths of the page's text, in rem, below which the style sheet can stack a table. The last is the whole page's.
BREAKPOINTS = (17, 21, 28, 36, 44, 52, 58, 65)
# In rem. A character is taken to be as wide as a digit of DejaVu Sans, the widest of the usual system fonts.
CHARACTER = 0.56
CELL_PADDING = 0.8
# In characters. A longer word in a name or a heading may be broken.
LONGEST_WORD = 12


def stacking_class(table: Table) -> str:
    needed = sum(_characters(table, column) * CHARACTER + CELL_PADDING for column in range(len(table.header)))
    return next((f"stack-below-{width}" for width in BREAKPOINTS if needed <= width), "stacked")


def unbreakable_parts(figure: str) -> list[str]:
    """A cell may break only before its interval or its spread, and after the name of what it is about."""
    return re.split(r" (?=[\[±])|(?<=:) ", figure)


def _characters(table: Table, column: int) -> int:
    cells = [row[column] for row in table.rows]
    heading = min(max(map(len, table.header[column].split()), default=0), LONGEST_WORD)
    if column < table.text_columns:
        return max(heading, min(max(map(len, cells), default=0), LONGEST_WORD))
    return max([heading, *(len(part) for cell in cells for part in unbreakable_parts(cell))])
