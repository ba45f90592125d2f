"""A text in pieces, and the changes that a search may make to them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

from harness.domains.text.batches import Text
from harness.domains.text.models.reader import Spans

# The highest cost of one `Edit`.
MOST_COST = 3


@dataclass(frozen=True)
class Draft:
    pieces: tuple[str, ...]
    # The index of each part's first piece, and last the number of pieces.
    starts: tuple[int, ...]

    @classmethod
    def of(cls, text: Text, split: Callable[[str], list[str]]) -> Self:
        """`split` gives pieces that add up to the string."""
        pieces: list[str] = []
        starts = [0]
        for part in text:
            pieces += split(part)
            starts.append(len(pieces))
        return cls(tuple(pieces), tuple(starts))

    @cached_property
    def text(self) -> Text:
        return tuple("".join(self.pieces[start:end]) for start, end in pairwise(self.starts))

    def changed(self, changes: Mapping[int, str]) -> Self:
        pieces = list(self.pieces)
        for index, piece in changes.items():
            pieces[index] = piece
        return replace(self, pieces=tuple(pieces))

    def places(self) -> Iterator[tuple[int, int, int]]:
        """Yield each piece's part, and where in that it starts and ends."""
        for part, (first, last) in enumerate(pairwise(self.starts)):
            start = 0
            for piece in self.pieces[first:last]:
                yield part, start, start + len(piece)
                start += len(piece)

    def within(self, spans: Spans) -> list[int]:
        """Return the pieces that lie in these spans, apart from any spaces at their ends."""
        inside = []
        for index, (part, start, end) in enumerate(self.places()):
            piece = self.pieces[index]
            first = end - len(piece.lstrip())
            last = start + len(piece.rstrip())
            if spans[part][0] <= first < last <= spans[part][1]:
                inside.append(index)
        return inside


class Edit(NamedTuple):
    """What the piece at one place becomes, and how much of the budget that takes."""

    place: int
    piece: str
    cost: int = 1


@dataclass(frozen=True)
class Changes:
    clean: Draft
    # The indices of the pieces that may change.
    places: list[int]
    # Given one of those and the piece as it now is: what it may become by one change, the likeliest first.
    options: Callable[[int, str], Sequence[str]]
    # How many changes the budget allows.
    most: int
