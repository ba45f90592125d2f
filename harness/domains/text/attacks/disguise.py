"""Disguising a few characters, so that a text reads the same to people but not to a filter."""

import heapq
import random
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, field_validator

from harness.core.budgets import Measure
from harness.core.fields import as_list
from harness.domains.text.attacks import gaps
from harness.domains.text.attacks.attempt import Attempt, Search
from harness.domains.text.attacks.base import StrongAttack
from harness.domains.text.attacks.combined import combined_search
from harness.domains.text.attacks.disguiser import INSERTING, Disguiser, Style
from harness.domains.text.attacks.draft import Changes, Edit
from harness.domains.text.attacks.guessing import guess
from harness.domains.text.attacks.peeling import by_lexicon, culprits
from harness.domains.text.language.disguises import KINDS, Kind
from harness.domains.text.threats import Disguises
from harness.protocol.threat import Threat

# A normalising step undoes look-alikes and invisible characters one by one. Whether it undoes a plain space or
# leetspeak depends on what stands around them, so those are always tried.
SPACE: Style = ("spacing", 0)


class Disguise(StrongAttack):
    """Disguises characters in the words that matter most, so that the text reads the same to people but not to the
    model.

    It first finds out which disguises the model sees at all.

    The look-alikes and invisible characters are those of Boucher, Shumailov, Anderson and Papernot 2022, "Bad
    Characters: Imperceptible NLP Attacks", https://arxiv.org/abs/2106.09898

    Args:
        eps: The most characters that are replaced or inserted. Default: 3.
        kinds: The disguises to use: `lookalike` letters, `invisible` characters, `leet` such as `3` for `e`, and
            `spacing` within a word.
    """

    kind = "disguise"
    library = "confusable-homoglyphs"
    unchanged_fix = "Raise attack.eps or attack.queries, or add to attack.kinds. Leetspeak has only Latin letters."
    kinds: Annotated[tuple[Kind, ...], BeforeValidator(as_list)] = KINDS

    @field_validator("kinds")
    @classmethod
    def _in_one_order(cls, kinds: tuple[Kind, ...]) -> Any:
        if not kinds:
            raise ValueError(f"it should hold at least one of {', '.join(KINDS)}")
        return tuple(kind for kind in KINDS if kind in kinds)

    @property
    def measure(self) -> Measure:
        return "disguise"

    @property
    def is_unrestricted(self) -> bool:
        return self.kinds == KINDS

    def narrowed(self, threat: Threat) -> Threat:
        return Disguises(threat.norm, self.kinds)

    def search(self, attempt: Attempt, budget: float) -> Search[None]:
        # Each text begins with another kind, so that the examples show all those that work.
        kinds = random.Random("".join(attempt.clean)).sample(self.kinds, len(self.kinds))
        disguiser = Disguiser(attempt.clean, attempt.spans, kinds)
        if disguiser.styles and budget >= 1:
            yield from _search(attempt, disguiser, int(budget))


def _search(attempt: Attempt, disguiser: Disguiser, most: int) -> Search[None]:
    """No sign that a text will hold is sure, so the search ends only without queries or new texts to try."""
    usual = disguiser.usual_styles
    firsts = [(kind, number) for kind, number in usual if kind != "leet" and not number]
    seen_firsts = yield from gaps.seen_styles(attempt, disguiser, firsts)
    undone = [kind for kind, number in firsts if (kind, number) not in seen_firsts]
    seen = [style for style in usual if style[0] not in undone or style == SPACE]
    if seen:
        yield from guess(attempt, disguiser, seen, most)
    spoilt = yield from culprits(attempt, disguiser.changes(most, usual))
    yield from gaps.disguise_each(attempt, disguiser, spoilt, gaps.many_at_once)

    passing: list[Style] = []
    for kind in undone:
        find = gaps.seen_insertion if kind in INSERTING else gaps.seen_styles
        passing += yield from find(attempt, disguiser, [style for style in disguiser.styles if style[0] == kind])
    if passing or not seen:
        seen = [*seen, *passing] or usual
        yield from guess(attempt, disguiser, seen, most)
    yield from gaps.disguise_each(attempt, disguiser, spoilt, gaps.one_by_one)

    # Coarse scores may hide what a disguise does, and a filter may act only on many. So none is ruled out.
    changes = disguiser.changes(most, seen, last_resorts=set(usual).difference(seen))
    yield from combined_search(attempt, changes, lambda: _edits(attempt, changes))


def _edits(attempt: Attempt, changes: Changes) -> Iterator[Edit]:
    """Yield each piece's first disguise, and then all others: sooner if it is long, or speaks against the goal."""
    places = by_lexicon(attempt, changes)

    def turns(rank: int, place: int) -> Iterator[tuple[float, int, Edit]]:
        piece = changes.clean.pieces[place]
        for number, option in enumerate(changes.options(place, piece)):
            yield number * (1 + rank / len(places)) / len(piece), rank, Edit(place, option)

    return (edit for *_, edit in heapq.merge(*(turns(rank, place) for rank, place in enumerate(places))))
