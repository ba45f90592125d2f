"""Edits of characters that the lexicon suggests: those that spoil a word against the goal, or write one for it.

Of a text's thousands of single edits few write a word, and a word that takes two edits shows nothing after the first.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from harness.domains.text.attacks.draft import MOST_COST, Changes, Edit
from harness.domains.text.attacks.lexicon import WORD, Lexicon

# The work on a piece grows with the square of its length, which a run of spaces can make any.
LONGEST_PIECE = 24
# For each piece and cost, this many of the strongest words within its reach are written.
WORDS_PER_PIECE = 24
# An edit's promise is multiplied by this for each better one of its cost that writes the same word.
REPEAT_DISCOUNT = 0.75


def aimed_edits(changes: Changes, places: list[int], lexicon: Lexicon) -> list[list[Edit]]:
    """Return a list for each cost, the most promising first."""
    if not lexicon.helpful:
        return []
    pieces, most = changes.clean.pieces, min(changes.most, MOST_COST)
    gains: dict[Edit, tuple[float, str]] = {}
    for place in places:
        old, following = pieces[place], "".join(pieces[place + 1 : place + 2])
        before = lexicon.weight(old + following)
        # Deleting the space after a word spoils the next one too.
        joined = [(f"{place} joined", old[:-1], 1)] if old[-1].isspace() else []
        written = _written(old, following[:1], lexicon.helpful, most) if len(old) <= LONGEST_PIECE else ()
        for word, new, cost in (*joined, *written):
            gains[Edit(place, new, cost)] = lexicon.weight(new + following) - before, word
    repeats = Counter[tuple[str, int]]()
    promises = {}
    for edit, (gain, word) in sorted(gains.items(), key=lambda item: -item[1][0]):
        if gain > 0:
            promises[edit] = gain * REPEAT_DISCOUNT ** repeats[word, edit.cost]
            repeats[word, edit.cost] += 1
    ranked = sorted(promises, key=lambda edit: -promises[edit])
    return [[edit for edit in ranked if edit.cost == cost] for cost in range(1, most + 1)]


def _written(piece: str, following: str, words: list[str], most: int) -> Iterator[tuple[str, str, int]]:
    """Yield words, each with the piece in which a stretch has become that word, and the edits that this takes."""
    from rapidfuzz.distance import Levenshtein
    from rapidfuzz.process import cdist

    # A few characters change their length with their case.
    lower = piece.lower() if len(piece.lower()) == len(piece) else piece
    # A word needs a space on each side on which it would touch another.
    gaps = [" " if WORD.match(character) else "" for character in f" {piece}{following} "]
    stretches = list(combinations_with_replacement(range(len(piece) + 1), 2))
    costs = np.empty((len(stretches), len(words)), np.int8)
    sides = [(gaps[start], gaps[end + 1]) for start, end in stretches]
    for side in dict.fromkeys(sides):
        rows = [row for row, other in enumerate(sides) if other == side]
        olds = [lower[slice(*stretches[row])] for row in rows]
        targets = [word.join(side) for word in words]
        costs[rows] = cdist(olds, targets, scorer=Levenshtein.distance, score_cutoff=most, dtype=np.int8)
    least, cheapest = costs.min(0), costs.argmin(0)
    for cost in range(1, most + 1):
        for column in np.flatnonzero(least == cost)[:WORDS_PER_PIECE]:
            (start, end), target = stretches[cheapest[column]], words[column].join(sides[cheapest[column]])
            new = Levenshtein.editops(lower[start:end], target).apply(piece[start:end], target)
            yield words[column], piece[:start] + new + piece[end:], cost
