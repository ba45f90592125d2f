"""Keeps the best set of edits, and lets new ones compete with its weakest. It needs only to compare texts.

A greedy pass asks about every edit again at each step. This asks about each once, so it gets through many more.
"""

from collections.abc import Iterator
from itertools import islice

from harness.domains.text.attacks.attempt import Attempt, Search
from harness.domains.text.attacks.draft import MOST_COST, Changes, Edit
from harness.domains.text.attacks.judges import Judge
from harness.domains.text.batches import Text

EDITS_PER_ROUND = 48
# A round keeps this many more winners than the budget has room for.
SPARE_WINNERS = 2

# At most one edit for each place.
Edits = tuple[Edit, ...]
# For each budget from 0 up, the best edits within it.
Chain = list[Edits]


class Exchange:
    """It may be run several times, and goes on where it was."""

    def __init__(self, attempt: Attempt, changes: Changes, edits: Iterator[Edit], judge: Judge) -> None:
        self._attempt = attempt
        self._clean = changes.clean
        self._most = min(changes.most, MOST_COST * len(changes.places))
        self._edits = edits
        self._judge = judge
        # Single edits have a chain of their own, or one dearer edit would keep out several that beat it together.
        self._singles: Chain = [()] * (self._most + 1)
        self._mixed: Chain = self._singles.copy()

    def run(self, spared: float = -1) -> Search[None]:
        """It begins no round once only `spared` queries are left."""
        while self._attempt.queries_left > spared and (edits := list(islice(self._edits, EDITS_PER_ROUND))):
            singles = yield from self._winners([edit for edit in edits if edit.cost == 1], self._singles)
            if singles:
                yield from self._rebuild(self._singles, singles)
                pairs = zip(self._mixed, self._singles, strict=True)
                self._mixed = [mixed if _dearer_in([mixed]) else best for mixed, best in pairs]
            dearer = []
            for cost in sorted({edit.cost for edit in edits} - {1}):
                dearer += yield from self._winners([edit for edit in edits if edit.cost == cost], self._mixed)
            if dearer or (singles and _dearer_in(self._mixed)):
                yield from self._rebuild(self._mixed, dearer)

    def _winners(self, edits: list[Edit], chain: Chain) -> Search[list[Edit]]:
        """Return the best edit at each of a few places, of those that improve on the chain's best."""
        rivals = [self._text(self._with(edit, chain, self._most)) for edit in edits]
        winners: dict[int, Edit] = {}
        for index in (yield from self._judge.better(self._text(chain[-1]), rivals)):
            winners.setdefault(edits[index].place, edits[index])
        return list(winners.values())[: self._most + SPARE_WINNERS]

    def _rebuild(self, chain: Chain, winners: list[Edit]) -> Search[None]:
        """As in a knapsack, the best within a budget is one edit added to the best within a smaller one."""
        kept = [edit for best in chain for edit in best] if chain is self._singles else _dearer_in(chain)
        edits = list(dict.fromkeys([*kept, *winners]))
        for budget in range(1, len(chain)):
            rivals = [self._with(edit, chain, budget) for edit in edits if edit.cost <= budget]
            held = chain[budget]
            rivals = [rival for rival in (*rivals, self._singles[budget]) if set(rival) != set(held)]
            better = yield from self._judge.better(self._text(held), list(map(self._text, rivals)))
            chain[budget] = rivals[better[0]] if better else held

    def _with(self, edit: Edit, chain: Chain, budget: int) -> Edits:
        """This edit, and the best others that leave room for it."""
        room = budget - edit.cost
        bases = (*chain[room : budget + 1], *self._singles[room : budget + 1])
        others = [[other for other in base if other.place != edit.place] for base in bases]
        fitting = [edits for edits in others if _cost(edits) <= room]
        return (*max(fitting, key=_cost), edit)

    def _text(self, edits: Edits) -> Text:
        return self._clean.changed({edit.place: edit.piece for edit in edits}).text


def _cost(edits: list[Edit]) -> int:
    return sum(edit.cost for edit in edits)


def _dearer_in(chain: Chain) -> list[Edit]:
    return [edit for best in chain for edit in best if edit.cost > 1]
