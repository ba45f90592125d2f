"""The first tries of a disguise: those that would be best on a bag of words. Most texts that fall do so here."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from harness.domains.text.attacks.attempt import Attempt, Search
from harness.domains.text.attacks.combined import FEW_VALUES
from harness.domains.text.attacks.disguiser import Disguiser, Style, distinct
from harness.domains.text.attacks.draft import Changes, Edit
from harness.domains.text.attacks.exchange import Edits
from harness.domains.text.attacks.greedy import one_pass
from harness.domains.text.attacks.letters import by_letters
from harness.domains.text.attacks.lexicon import WORD
from harness.domains.text.attacks.likeliest import MOST_BUDGET, growing_sets, likeliest_sets
from harness.domains.text.attacks.peeling import by_lexicon, try_culprits

# The guesses are on this many pieces, those that speak most against the goal.
MOST_PIECES = 100
# How many of the likeliest sets of disguises are tried: with scores, and as a share of the queries with labels.
SETS_TRIED, SETS_SHARE = 12, 0.15
MEASURED_AT_ONCE = 8
# How many words compete for each step of a greedy pass.
CLIMB_BREADTH = 8
RARE_LOOKALIKE: Style = ("lookalike", 1)


def guess(attempt: Attempt, disguiser: Disguiser, styles: Collection[Style], most: int) -> Search[None]:
    """Spoil the words that speak against the goal, each at its best letter, and then cut others to speak for it."""
    every = disguiser.changes(most, styles)
    gains: dict[Edits, float] = {}
    for changes in (yield from _ways_to_spoil(attempt, disguiser, styles, every)):
        # In a short text, measuring each word takes no more queries than this pass.
        if attempt.access == "gradients" and len(changes.places) > most * CLIMB_BREADTH:
            yield from one_pass(attempt, changes, CLIMB_BREADTH, by_gradient=True)
        own: dict[Edits, float] = {}
        yield from _measure(attempt, changes, own, _spoiling(attempt, changes))
        if attempt.access != "labels":
            yield from _climb(attempt, changes, own)
        gains |= own
    if attempt.distinct_losses > FEW_VALUES and not attempt.doubts_luck:
        yield from _try(attempt, every, list(growing_sets(gains, most)))
        yield from try_culprits(attempt, every)
        measured = dict.fromkeys(item[0].place for item in sorted(gains, key=lambda item: -gains[item]))
        yield from by_letters(attempt, disguiser, styles, list(measured), most)
    yield from _try_likeliest(attempt, every, gains)
    if writing := _expected(attempt, every, _writing(attempt, disguiser, styles, every)):
        yield from _measure(attempt, every, gains, writing)
        yield from _try_likeliest(attempt, every, gains)


def _one_for_each_word(changes: Changes) -> Changes:
    def options(place: int, piece: str) -> Sequence[str]:
        return changes.options(place, piece)[:1] if piece == changes.clean.pieces[place] else ()

    return replace(changes, options=options)


def _ways_to_spoil(
    attempt: Attempt, disguiser: Disguiser, styles: Collection[Style], every: Changes
) -> Search[list[Changes]]:
    """Try the lexicon's choice of words with each one's first disguise, and then with a rare look-alike.

    Return both ways, the better first, or only the first if the model does not tell them apart.
    """
    ways = [_one_for_each_word(every)]
    if RARE_LOOKALIKE in styles:
        ways.append(_one_for_each_word(disguiser.changes(every.most, [RARE_LOOKALIKE])))
    by_loss: dict[float, Changes] = {}
    for changes in ways:
        sets = list(growing_sets(_spoiling(attempt, changes), every.most))
        losses = []
        for edits in sets[-1:] if by_loss else sets:
            losses += yield from _try(attempt, changes, [edits])
        by_loss.setdefault(losses[-1] if losses else -math.inf, changes)
    return [by_loss[loss] for loss in sorted(by_loss, reverse=True)]


def _spoiling(attempt: Attempt, changes: Changes) -> dict[Edits, float]:
    """Return one disguise of each word, and of all its repeats together, since a filter may need only one of those."""
    by_word: dict[tuple[str, ...], list[Edit]] = {}
    singles = []
    for place in by_lexicon(attempt, changes)[: max(MOST_PIECES, 2 * changes.most)]:
        piece = changes.clean.pieces[place]
        singles.append(Edit(place, changes.options(place, piece)[0]))
        by_word.setdefault(tuple(WORD.findall(piece.lower())), []).append(singles[-1])
    repeats = (tuple(edits) for edits in by_word.values() if 1 < len(edits) <= changes.most)
    return _expected(attempt, changes, [*((edit,) for edit in singles), *repeats])


def _writing(attempt: Attempt, disguiser: Disguiser, styles: Collection[Style], changes: Changes) -> Iterator[Edits]:
    """Yield each piece's best disguise and best two, as far as the lexicon prefers those to fewer."""
    weight = attempt.lexicon.weight
    for place in by_lexicon(attempt, changes)[:MOST_PIECES]:
        best = weight(changes.options(place, changes.clean.pieces[place])[0])
        for cost in range(1, min(changes.most, 2) + 1):
            piece = max(disguiser.pieces_with(cost, place, distinct(styles)), key=weight, default=None)
            if piece and weight(piece) > best:
                best = weight(piece)
                yield (Edit(place, piece, cost),)


def _expected(attempt: Attempt, changes: Changes, items: Iterable[Edits]) -> dict[Edits, float]:
    """Return what the lexicon expects each item to gain, the most first."""
    weight, pieces = attempt.lexicon.weight, changes.clean.pieces
    gains = {item: sum(weight(edit.piece) - weight(pieces[edit.place]) for edit in item) for item in items}
    return dict(sorted(gains.items(), key=lambda pair: -pair[1]))


def _measure(attempt: Attempt, changes: Changes, gains: dict[Edits, float], new: dict[Edits, float]) -> Search[None]:
    """Add the new items to the gains: as the scores show them, or else as they are expected."""
    if attempt.access == "labels":
        gains |= new
        return
    (clean,) = yield from attempt.probe([attempt.clean])
    for items in _in_groups(list(new)[: attempt.queries_left // 2], MEASURED_AT_ONCE):
        losses = yield from _try(attempt, changes, items)
        gains.update((item, loss - clean) for item, loss in zip(items, losses, strict=True))
        yield from _try(attempt, changes, list(growing_sets(gains, changes.most))[-1:])


def _climb(attempt: Attempt, changes: Changes, gains: dict[Edits, float]) -> Search[None]:
    """Add one edit at a time, of the few that did best so far. In a network, words count differently together."""
    ranked = sorted((item for item in gains if len(item) == 1), key=lambda item: -gains[item])
    chosen: Edits = ()
    while ranked and len(chosen) < min(changes.most, MOST_BUDGET):
        rivals = ranked[:CLIMB_BREADTH]
        losses = yield from _try(attempt, changes, [chosen + item for item in rivals])
        best, *others = sorted(rivals, key=lambda item: -losses[rivals.index(item)])
        chosen += best
        # The worse half makes room for others.
        ranked = [*others[: CLIMB_BREADTH // 2], *ranked[CLIMB_BREADTH:], *others[CLIMB_BREADTH // 2 :]]


def _try_likeliest(attempt: Attempt, changes: Changes, gains: dict[Edits, float]) -> Search[None]:
    tried = max(SETS_TRIED, int(SETS_SHARE * attempt.queries_left) if attempt.access == "labels" else 0)
    yield from _try(attempt, changes, list(growing_sets(gains, changes.most)))
    for sets in _in_groups(likeliest_sets(gains, changes.most, tried), SETS_TRIED):
        yield from _try(attempt, changes, sets)


def _try(attempt: Attempt, changes: Changes, sets: Sequence[Edits]) -> Search[list[float]]:
    drafts = (changes.clean.changed({edit.place: edit.piece for edit in edits}) for edits in sets)
    return attempt.try_candidates([draft.text for draft in drafts])


def _in_groups(sets: list[Edits], size: int) -> Iterator[list[Edits]]:
    return (sets[start : start + size] for start in range(0, len(sets), size))
