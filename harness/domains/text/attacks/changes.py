"""What a search may do to one text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.domains.text.attacks.draft import Draft


@dataclass(frozen=True)
class Changes:
    clean: Draft
    # The indices of the pieces that may change.
    places: list[int]
    # Given one of those and the piece as it now is: what it may become by one change, the likeliest first.
    options: Callable[[int, str], Sequence[str]]
    # How many changes the budget allows.
    most: int
