"""What a search may do to one text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from harness.domains.text.attacks.draft import Draft

# Of one `Edit`.
MOST_COST = 3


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
