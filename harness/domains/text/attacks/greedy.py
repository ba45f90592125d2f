"""Make the best of some changes, rank the pieces again, and repeat. A pass that fails is followed by a broader one."""

import heapq
import math
from collections.abc import Iterator
from enum import Enum, auto
from itertools import islice

from harness.domains.text.attacks.attempt import Attempt, Search
from harness.domains.text.attacks.draft import Changes, Draft
from harness.domains.text.attacks.on_labels import search_on_labels

# How many changes the first pass tries at each step, and by how much that grows from pass to pass.
FIRST_BREADTH = 16
GROWTH = 4
# A change must close this share of the clean margin. Less could be rounding, as beyond what the model reads.
LEAST_GAIN = 1e-5
# After the first step, probing measures only this many of the pieces again.
PIECES_PROBED_AGAIN = 8


class Ending(Enum):
    # Some changes were left untried.
    NARROW = auto()
    EXHAUSTED = auto()
    # The scores do not respond to any one change, as a forest's may not.
    FLAT = auto()


def search(attempt: Attempt, changes: Changes) -> Search[None]:
    if not (changes.places and changes.most):
        return
    ending = Ending.FLAT if attempt.access == "labels" else Ending.NARROW
    breadth = FIRST_BREADTH
    while ending is Ending.NARROW:
        ending = yield from one_pass(attempt, changes, breadth, by_gradient=attempt.access == "gradients")
        breadth = broader(attempt, changes, breadth)
    if ending is Ending.FLAT:
        yield from search_on_labels(attempt, changes)


def broader(attempt: Attempt, changes: Changes, breadth: int) -> int:
    """The next pass should still have the queries for all its steps."""
    affordable = max(breadth // 2, attempt.queries_left // changes.most)
    return breadth + min((GROWTH - 1) * breadth, affordable)


def one_pass(attempt: Attempt, changes: Changes, breadth: int, *, by_gradient: bool) -> Search[Ending]:
    draft = changes.clean
    (loss,) = yield from attempt.probe([draft.text])
    least_gain = LEAST_GAIN * abs(loss)
    importance: dict[int, float] = {}
    ending = Ending.EXHAUSTED
    for _ in range(changes.most):
        chosen = list(islice(in_turn(draft, changes, changes.places[: breadth + 1]), breadth + 1))
        if len(chosen) > breadth or len(changes.places) > breadth:
            ending = Ending.NARROW
            if by_gradient:
                importance = yield from _by_gradient(attempt, draft, changes.places)
            else:
                importance = yield from _by_probing(attempt, draft, changes.places, loss, importance)
            ranked = sorted(changes.places, key=lambda place: -importance[place])
            chosen = list(islice(in_turn(draft, changes, ranked[:breadth]), breadth))
        if not chosen:
            break
        candidates = [draft.changed({place: piece}) for place, piece in chosen]
        losses = yield from attempt.try_candidates([candidate.text for candidate in candidates])
        best = max(losses)
        if not best > loss + least_gain:
            return Ending.FLAT if ending is Ending.EXHAUSTED and best == loss else ending
        draft = candidates[losses.index(best)]
        loss = best
    return ending


def in_turn(draft: Draft, changes: Changes, ranked: list[int]) -> Iterator[tuple[int, str]]:
    """Return every change of these pieces. The piece of rank n comes up 1/n times as often as the first."""

    def turns(rank: int, place: int) -> Iterator[tuple[int, int, str]]:
        for number, piece in enumerate(changes.options(place, draft.pieces[place]), start=1):
            yield rank * number, place, piece

    merged = heapq.merge(*(turns(rank, place) for rank, place in enumerate(ranked, start=1)), key=lambda turn: turn[0])
    return ((place, piece) for _, place, piece in merged)


def _by_gradient(attempt: Attempt, draft: Draft, places: list[int]) -> Search[dict[int, float]]:
    gradient = yield from attempt.gradient(draft.text)
    spans = list(draft.places())
    importance = {}
    for place in places:
        part, start, end = spans[place]
        # The largest, since a sum would favour the words that earlier edits have broken into many tokens.
        importance[place] = float(gradient[part, start:end].max(initial=0))
    return importance


def _by_probing(
    attempt: Attempt, draft: Draft, places: list[int], loss: float, earlier: dict[int, float]
) -> Search[dict[int, float]]:
    """Return how much the loss rises without each piece. A text that has too many for the queries is probed in runs."""
    if earlier:
        runs = [[place] for place in heapq.nlargest(PIECES_PROBED_AGAIN, places, key=earlier.__getitem__)]
    else:
        size = math.ceil(len(places) / max(1, attempt.query_limit // 4))
        runs = [places[start : start + size] for start in range(0, len(places), size)]
    losses = yield from attempt.probe([draft.changed(dict.fromkeys(run, "")).text for run in runs])
    return earlier | {place: without - loss for run, without in zip(runs, losses, strict=True) for place in run}
