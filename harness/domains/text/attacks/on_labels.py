"""The search where scores give no direction: change much of the text until the label turns, then undo what it can.

Maheshwary, Maheshwary and Pudi 2021 begin in this way: "Generating Natural Language Attacks in a Hard Label Black Box
Setting", https://arxiv.org/abs/2012.14956
"""

import math

from harness.domains.text.attacks.attempt import Attempt, Search
from harness.domains.text.attacks.draft import Changes

DRAWS_PER_ROUND = 8
# The shares of the pieces that the starts of a round change.
START_SHARES = (0.25, 0.5, 0.75, 1.0)
# After this many rounds without a new text to ask about, few can be left.
IDLE_ROUNDS = 20


def search_on_labels(attempt: Attempt, changes: Changes, spared: float = -1) -> Search[None]:
    """It begins no round once only `spared` queries are left."""
    places = len(changes.places)
    idle = 0
    while idle < IDLE_ROUNDS and attempt.queries_left > spared:
        queries = attempt.queries
        sizes = (attempt.generator.randint(1, min(changes.most, places)) for _ in range(DRAWS_PER_ROUND))
        yield from attempt.try_candidates(
            [changes.clean.changed(_drawn(attempt, changes, size)).text for size in sizes]
        )
        starts = [_drawn(attempt, changes, math.ceil(share * places)) for share in START_SHARES]
        losses = yield from attempt.probe([changes.clean.changed(start).text for start in starts])
        fooling = [start for start, loss in zip(starts, losses, strict=True) if loss > 0]
        if fooling:
            yield from _undo(attempt, changes, fooling[0])
        idle = idle + 1 if attempt.queries == queries else 0


def _drawn(attempt: Attempt, changes: Changes, size: int) -> dict[int, str]:
    """Return one random change for each of so many random pieces."""
    places = attempt.generator.sample(changes.places, size)
    return {place: attempt.generator.choice(changes.options(place, changes.clean.pieces[place])) for place in places}


def _undo(attempt: Attempt, changes: Changes, made: dict[int, str]) -> Search[None]:
    """Take back the changes that the wrong label does not need, in ever smaller groups."""
    size = len(made)
    while size > 1 and len(made) > changes.most:
        size = math.ceil(size / 2)
        places = list(made)
        for start in range(0, len(places), size):
            undone = set(places[start : start + size])
            fewer = {place: piece for place, piece in made.items() if place not in undone}
            (loss,) = yield from attempt.probe([changes.clean.changed(fewer).text])
            if loss > 0:
                made = fewer
    if len(made) <= changes.most:
        yield from attempt.try_candidates([changes.clean.changed(made).text])
