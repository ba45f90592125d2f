"""What a caller knows about its table, which tells the reader the delimiter, the header and the remarks."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from harness.core.names import tidy_cell
from harness.domains.tabular.lines import Line

# Commas come last: in a file with another separator they may be decimal commas.
DELIMITERS = "\t;|,"
LINES_BEFORE_HEADER = 50
TOTALS = ("total", "totals", "grand total", "sum")
Score = tuple[int, ...]


class Layout(ABC):
    """In these methods, `head` is the first lines of the file, split by one delimiter."""

    delimiters = DELIMITERS
    # In free text, spaces, quotes and dashes are content, so cells are kept exactly. Other cells are tidied.
    has_free_text = False

    def is_row(self, line: Line) -> bool:
        """Tell whether the line's content shows it to be a row."""
        return False

    def score(self, head: list[Line]) -> Score:
        """Rate the delimiter that gave these lines. The highest score wins."""
        return (sum(map(self.is_row, head)),)

    @abstractmethod
    def header(self, head: list[Line]) -> Line:
        """Choose the header. A table without one gets a line 0 of empty headings."""

    @abstractmethod
    def remarks(self, header: Line, body: list[Line]) -> list[Line]:
        """Choose the lines below the header that are no rows, such as comments and footnotes."""


@dataclass(frozen=True)
class NamedColumns(Layout):
    """Texts and tables, whose rows can hold anything. The header is the first line that fits and spans the table."""

    # Counts how many of the expected columns these headings name.
    fit: Callable[[list[str]], int]
    has_free_text = True

    def score(self, head: list[Line]) -> Score:
        return max((score for score, _ in self._candidates(head)), default=())

    def header(self, head: list[Line]) -> Line:
        return max(self._candidates(head), key=lambda candidate: candidate[0])[1]

    def remarks(self, header: Line, body: list[Line]) -> list[Line]:
        # A text may begin like a comment, but then it has a label too.
        is_labelled = sum(map(bool, header.cells)) > 1
        comments = [line for line in body if is_labelled and line.is_comment and len(line.tidy) == 1]
        # A category may be called "total" too, but then not in the last row alone.
        totals = [line for line in body if line.cells[0].strip(" :").lower() in TOTALS]
        return comments + (totals if totals == body[-1:] else [])

    def _candidates(self, head: list[Line]) -> Iterator[tuple[Score, Line]]:
        lines = [list(map(tidy_cell, line.cells)) for line in head[: 2 * LINES_BEFORE_HEADER]]
        # Of the widths that are as common, the greatest is the table's.
        widths = Counter(len(cells) for cells in lines if len(cells) > 1 and any(cells))
        width = max(widths, key=lambda width: (widths[width], width), default=0)
        fullest = max((sum(map(bool, cells)) for cells in lines if len(cells) == width), default=0)
        for index, (line, cells) in enumerate(zip(head[:LINES_BEFORE_HEADER], lines, strict=False)):
            # A header may lack a heading for the index, and a row may end with a delimiter.
            spans = len(cells) >= min(width, fullest) and 2 * sum(map(bool, cells)) > fullest > 0
            spans = spans and not _is_title(line, lines[index + 1 : index + 3])
            yield (self.fit(cells), spans, widths[width] * spans, len(cells) > 1, -line.number, len(cells)), line


def _is_title(line: Line, below: list[list[str]]) -> bool:
    """Tell whether the line is a comment, or has a digit and stands apart from a line that has none."""

    def has_digit(cells: list[str]) -> bool:
        return any(cell[:1].isdigit() for cell in cells)

    stands_apart = len(below) == 2 and not any(below[0]) and has_digit(line.tidy) and not has_digit(below[1])
    # numpy.savetxt writes its header as a comment.
    heads_numbers = bool(below) and len(below[0]) == len(line.cells) and has_digit(below[0])
    return stands_apart or (line.is_comment and not heads_numbers)
