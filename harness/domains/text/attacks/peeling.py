"""Finds the words that count only together, by spoiling all words and putting back those that matter least.

A model that goes by a text's worst word, or whose score levels off, shows nothing until all such words are changed.
"""

import math
from collections.abc import Mapping
from itertools import chain

from harness.domains.text.attacks.attempt import Attempt, Search
from harness.domains.text.attacks.draft import Changes, Draft
from harness.domains.text.attacks.lexicon import WORD

# A word that no model knows, and that no normalising step restores.
NONSENSE = "qj"
CHANGES_TRIED = 6


def try_culprits(attempt: Attempt, changes: Changes) -> Search[None]:
    """Try the first few changes of all the culprits together."""
    pieces = changes.clean.pieces
    options = {place: changes.options(place, pieces[place]) for place in (yield from culprits(attempt, changes))}
    for turn in range(CHANGES_TRIED):
        made = {place: own[turn % len(own)] for place, own in options.items()}
        yield from attempt.try_candidates([changes.clean.changed(made).text])


def culprits(attempt: Attempt, changes: Changes) -> Search[dict[int, str]]:
    """Return as many pieces as the budget allows with nonsense for their words, if the model is then fooled."""
    draft = changes.clean
    spoilt = {place: WORD.sub(NONSENSE, draft.pieces[place]) for place in by_lexicon(attempt, changes)}
    made = yield from _peeled(attempt, draft, spoilt, changes.most)
    (loss,) = yield from attempt.probe([draft.changed(made).text])
    return made if loss > 0 else {}


def by_lexicon(attempt: Attempt, changes: Changes) -> list[int]:
    """Return the places, with those first that speak most against the goal."""
    return sorted(changes.places, key=lambda place: attempt.lexicon.weight(changes.clean.pieces[place]))


def _peeled(attempt: Attempt, clean: Draft, made: Mapping[int, str], most: int) -> Search[dict[int, str]]:
    """Return the `most` changes that are missed most, with ties going to the first. Each round halves their number.

    It returns none if no change is missed more than another, or if that would take over half the queries.
    """
    places = list(made)
    if 2 * most * math.log2(max(1, len(places) / most)) > attempt.queries_left / 2:
        return {}
    while len(places) > most:
        count = min(2 * most, len(places))
        groups = [places[len(places) * at // count : len(places) * (at + 1) // count] for at in range(count)]
        rests = ({place: made[place] for place in set(places).difference(group)} for group in groups)
        losses = yield from attempt.probe([clean.changed(rest).text for rest in rests])
        if min(losses) == max(losses) <= 0:
            return {}
        missed = sorted(range(count), key=losses.__getitem__)[:most]
        places = list(chain.from_iterable(groups[at] for at in missed))
    return {place: made[place] for place in places}
