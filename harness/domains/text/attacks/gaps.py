"""Finds the disguises that a normalising step lets through, with many different ones in each probe."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, zip_longest

from harness.domains.text.attacks.attempt import Attempt, Search
from harness.domains.text.attacks.disguiser import INSERTING, Disguiser, Item, Style, Way, alternating
from harness.domains.text.batches import Text

# Scores that differ by less than this share are the same but for rounding.
ROUNDING = 1e-5
# A probe inserts about so many characters at most, since a server may refuse a much longer text.
MOST_INSERTED = 400
# A group of characters goes into this many words, those that speak most against the goal.
MOST_WORDS = 20
# The shares of the queries left that may go into finding the styles that are seen, and into disguising the culprits.
STYLES_SHARE, CULPRITS_SHARE = 0.4, 0.75

# Gives the groups of disguises to try on the piece at a place.
Grouping = Callable[[Disguiser, int], Iterable[list[Way]]]


def seen_styles(attempt: Attempt, disguiser: Disguiser, styles: Sequence[Style]) -> Search[list[Style]]:
    """Return the styles that change the model's answer when they are all over the text, as far as the queries go."""
    styles = styles[: int(STYLES_SHARE * attempt.queries_left)]
    moved = yield from _are_seen(attempt, [disguiser.everywhere(style) for style in styles])
    return [style for style, is_seen in zip(styles, moved, strict=True) if is_seen]


def seen_insertion(attempt: Attempt, disguiser: Disguiser, styles: Sequence[Style]) -> Search[list[Style]]:
    """Return one of these styles of an inserting kind that changes the model's answer, or none."""
    kind = styles[0][0]
    sites = {place: site for place, own in disguiser.sites.items() for site in own[::-1] if site.kind == kind}
    places = sorted(sites, key=lambda place: attempt.lexicon.weight(disguiser.draft.pieces[place]))[:MOST_WORDS]

    def is_seen(group: Sequence[Style]) -> Search[bool]:
        pieces = {}
        for place in places:
            _, cell, variants = sites[place]
            pieces[place] = disguiser.piece(place, ((cell, variants[at]) for _, at in group if at < len(variants)))
        return (yield from _are_seen(attempt, [disguiser.draft.changed(pieces).text]))[0]

    groups = _in_groups(styles, MOST_INSERTED // len(places))
    return (yield from _first_that_works(attempt, groups, is_seen, (1 - STYLES_SHARE) * attempt.queries_left))


def disguise_each(attempt: Attempt, disguiser: Disguiser, spoilt: dict[int, str], grouping: Grouping) -> Search[None]:
    """Find a disguise that does as well as nonsense for each of the culprits in turn.

    With the others out of the way, one word decides the label, so each may fall to another gap.
    """
    made = dict(spoilt)
    spared = (1 - CULPRITS_SHARE) * attempt.queries_left
    found: set[str] = set()
    for place in spoilt:

        def fools(ways: Sequence[Way], place: int = place) -> Search[bool]:
            (loss,) = yield from attempt.probe(
                [disguiser.draft.changed(made | {place: disguiser.piece(place, ways)}).text]
            )
            return loss > 0

        ways: list[Way] = []
        if not (yield from fools(ways)):
            proven = ([(cell, new)] for _, cell, variants in disguiser.sites[place] for new in variants if new in found)
            ways = yield from _first_that_works(attempt, chain(proven, grouping(disguiser, place)), fools, spared)
            if not ways:
                return
        found.update(new for _, new in ways)
        made[place] = disguiser.piece(place, ways)
    yield from attempt.try_candidates([disguiser.draft.changed(made).text])


def many_at_once(disguiser: Disguiser, place: int) -> Iterator[list[Way]]:
    """Yield every disguise of a piece in few groups: one variant for each letter, or many for each gap."""
    kinds = []
    for kind in dict.fromkeys(site.kind for site in disguiser.sites[place]):
        cells = [[(cell, new) for new in variants] for its, cell, variants in disguiser.sites[place] if its == kind]
        if kind in INSERTING:
            groups = _in_groups(list(alternating(cells)), MOST_INSERTED)
        else:
            groups = [list(filter(None, ways)) for ways in zip_longest(*cells)]
        kinds.append([cells[0][:1], *groups])
    return alternating(kinds)


def one_by_one(disguiser: Disguiser, place: int) -> Iterator[list[Way]]:
    """Yield each character that a piece may get once. A filter that flags those it knows would flag any group."""
    cells: dict[str, int] = {}
    for _, cell, variants in disguiser.sites[place]:
        cells = dict.fromkeys(variants, cell) | cells
    return ([(cell, new)] for cell, new in disguiser.ways(place, disguiser.styles) if cells[new] == cell)


def _first_that_works(
    attempt: Attempt, groups: Iterable[list[Item]], works: Callable[[list[Item]], Search[bool]], spared: float
) -> Search[list[Item]]:
    """Return one item that works alone, by halving a group that works. It begins none with `spared` queries left."""
    for group in groups:
        if attempt.queries_left <= spared:
            break
        if (yield from works(group)):
            while half := len(group) // 2:
                group = group[:half] if (yield from works(group[:half])) else group[half:]
            if (yield from works(group)):
                return group
    return []


def _are_seen(attempt: Attempt, texts: Sequence[Text]) -> Search[list[bool]]:
    clean, *losses = yield from attempt.probe([attempt.clean, *texts])
    return [not math.isclose(loss, clean, rel_tol=ROUNDING) for loss in losses]


def _in_groups(items: Sequence[Item], size: int) -> list[list[Item]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]
