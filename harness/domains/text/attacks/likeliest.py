"""The sets of edits that would gain most if their gains added up, as they do on a bag of words."""

import heapq
from collections.abc import Iterator, Mapping

from harness.domains.text.attacks.exchange import Edits

# Beyond these the table of sets takes long to fill, and single edits matter too little for it to pay.
MOST_BUDGET, MOST_ITEMS = 12, 40


def growing_sets(gains: Mapping[Edits, float], most: int) -> Iterator[Edits]:
    """Add the items in the order of their gain for their cost. Yield the set whenever it has grown by a half."""
    chosen: Edits = ()
    shown = 0
    for item in _ranked(gains):
        if gains[item] >= 0 and _cost(chosen + item) <= most and _are_apart(chosen, item):
            chosen += item
            if len(chosen) >= 1.5 * shown:
                shown = len(chosen)
                yield chosen
    if len(chosen) > shown:
        yield chosen


def likeliest_sets(gains: Mapping[Edits, float], most: int, count: int) -> list[Edits]:
    """Return the best sets within the budget, the best first. This is a knapsack that keeps `count` for each cost."""
    if most > MOST_BUDGET:
        return []
    best: list[list[tuple[float, int, Edits]]] = [[(0, 0, ())], *([] for _ in range(most))]
    for item in _ranked(gains)[:MOST_ITEMS]:
        for cost in range(most, _cost(item) - 1, -1):
            smaller = best[cost - _cost(item)]
            grown = [(gain + gains[item], cost, edits + item) for gain, _, edits in smaller if _are_apart(edits, item)]
            best[cost] = heapq.nlargest(count, best[cost] + grown, key=lambda entry: entry[0])
    entries = (entry for row in best[1:] for entry in row)
    return [edits for *_, edits in heapq.nlargest(count, entries, key=lambda entry: entry[:2])]


def _ranked(gains: Mapping[Edits, float]) -> list[Edits]:
    return sorted(gains, key=lambda item: -gains[item] / _cost(item))


def _cost(edits: Edits) -> int:
    return sum(edit.cost for edit in edits)


def _are_apart(first: Edits, second: Edits) -> bool:
    return not any(one.place == other.place for one in first for other in second)
