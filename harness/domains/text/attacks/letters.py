"""A greedy search letter by letter, for models that read parts of words, where it matters which letter is disguised."""

import heapq
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from harness.domains.text.attacks.attempt import Attempt, Search
from harness.domains.text.attacks.disguiser import Disguiser, Style, Way, distinct
from harness.domains.text.attacks.likeliest import MOST_BUDGET

# A round measures disguises in so many batches of this size, and then combines the best.
ROUNDS, BATCHES, BATCH = 6, 4, 8
# A word's promise is the gain of its best disguise, plus a share of the best word's, since its first tries may have
# been unlucky. It is discounted for each disguise that has been tried.
DISCOUNT, HOPE = 0.9, 0.5
# How many disguises compete for each step.
BREADTH = 10
LETTERS_COMPARED = 3

# A disguise, with the place of its piece.
Placed = tuple[int, Way]


def by_letters(
    attempt: Attempt, disguiser: Disguiser, styles: Collection[Style], places: Sequence[int], most: int
) -> Search[None]:
    """Measure single disguises, most in the words where one did well, and combine them, in one word too.

    The places are those of the words to try, the best first.
    """
    most = min(most, MOST_BUDGET)
    untried = {place: _each_cell_first(disguiser.ways(place, distinct(styles))) for place in places}
    if (yield from _reads_whole_words(attempt, disguiser, untried)):
        return
    (clean,) = yield from attempt.probe([attempt.clean])
    gains: dict[Placed, float] = {}

    def measure(batch: list[Placed]) -> Search[None]:
        losses = yield from _try(attempt, disguiser, [[each] for each in batch])
        gains.update((each, loss - clean) for each, loss in zip(batch, losses, strict=True))

    yield from measure([(place, ways.pop(0)) for place, ways in untried.items() if ways])
    for _ in range(ROUNDS):
        for _ in range(min(BATCHES, (attempt.queries_left - (most - 1) * BREADTH) // BATCH)):
            yield from measure(_next_batch(gains, untried))
        yield from _combine(attempt, disguiser, gains, most)


def _reads_whole_words(attempt: Attempt, disguiser: Disguiser, untried: dict[int, list[Way]]) -> Search[bool]:
    """Say whether it makes no difference which letter of the best word becomes another."""
    for place, ways in untried.items():
        by_cell = {cell: (place, (cell, new)) for cell, new in ways if new.isalnum()}
        if len(by_cell) >= LETTERS_COMPARED:
            losses = yield from _try(attempt, disguiser, [[each] for each in by_cell.values()][:LETTERS_COMPARED])
            return min(losses) == max(losses)
    return False


def _each_cell_first(ways: Iterator[Way]) -> list[Way]:
    earlier = Counter[int]()
    turns = {}
    for way in ways:
        turns[way] = earlier[way[0]]
        earlier[way[0]] += 1
    return sorted(turns, key=turns.__getitem__)


def _next_batch(gains: dict[Placed, float], untried: dict[int, list[Way]]) -> list[Placed]:
    """Take the disguises to measure next out of the untried ones."""
    tried = Counter(place for place, _ in gains)
    best = dict.fromkeys(untried, 0.0)
    for (place, _), gain in gains.items():
        best[place] = max(best[place], gain)
    hope = HOPE * max(best.values())
    promises = {
        (place, way): (best[place] + hope / (tried[place] + turn)) * DISCOUNT ** (tried[place] + turn)
        for place, ways in untried.items()
        for turn, way in enumerate(ways[:BATCH])
    }
    batch = heapq.nlargest(BATCH, promises, key=promises.__getitem__)
    for place, way in batch:
        untried[place].remove(way)
    return batch


def _combine(attempt: Attempt, disguiser: Disguiser, gains: dict[Placed, float], most: int) -> Search[None]:
    """Add one disguise at a time. What each would add is measured again only while it is among the best."""
    adds = dict(gains)
    chosen: list[Placed] = []
    (loss,) = yield from attempt.probe([attempt.clean])
    for _ in range(most):
        # Disguises of one cell mostly do the same, so only its best competes.
        by_cell = {(place, way[0]): (place, way) for place, way in sorted(adds, key=adds.__getitem__)}
        for place, way in chosen:
            del by_cell[place, way[0]]
        rivals = heapq.nlargest(BREADTH, by_cell.values(), key=adds.__getitem__)
        losses = yield from _try(attempt, disguiser, [[*chosen, rival] for rival in rivals])
        if max(losses, default=-math.inf) == -math.inf:
            return
        adds.update((rival, new - loss) for rival, new in zip(rivals, losses, strict=True))
        loss = max(losses)
        chosen.append(rivals[losses.index(loss)])


def _try(attempt: Attempt, disguiser: Disguiser, sets: Sequence[Sequence[Placed]]) -> Search[list[float]]:
    def pieces(chosen: Sequence[Placed]) -> dict[int, str]:
        return {place: disguiser.piece(place, (way for its, way in chosen if its == place)) for place, _ in chosen}

    return attempt.try_candidates([disguiser.draft.changed(pieces(chosen)).text for chosen in sets])
