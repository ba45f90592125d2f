"""The disguises that a search may put on each piece of one text."""

import random
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, combinations, pairwise, zip_longest
from typing import NamedTuple, TypeVar

from harness.domains.text.attacks.characters import word_pieces
from harness.domains.text.attacks.draft import Changes, Draft
from harness.domains.text.batches import Text
from harness.domains.text.language.disguises import Kind, insertions, replacements
from harness.domains.text.language.segments import characters
from harness.domains.text.models.reader import Spans

# A kind, and which of its variants: the first look-alike of each letter, the second invisible character, and so on.
Style = tuple[Kind, int]
Item = TypeVar("Item")


class Site(NamedTuple):
    """What one kind may write into one cell. A piece's cells are its characters, and the gap before each."""

    kind: Kind
    cell: int
    variants: Sequence[str]


class Disguiser:
    def __init__(self, clean: Text, spans: Spans, kinds: Sequence[Kind]) -> None:
        """The kinds take turns in this order."""
        self.draft = Draft.of(clean, _pieces)
        self._kinds = kinds
        self._cells: dict[int, list[str]] = {}
        self._sites: dict[int, list[Site]] = {}
        for place in self.draft.within(spans):
            self._add(place)
        # The cells that have been written, for each disguised piece that a search may build on.
        self._written: dict[tuple[int, str], dict[int, str]] = {}

    @property
    def styles(self) -> list[Style]:
        counts = dict.fromkeys(self._kinds, 0)
        for site in chain.from_iterable(self._sites.values()):
            counts[site.kind] = max(counts[site.kind], len(site.variants))
        return [(kind, number) for kind, count in counts.items() for number in range(count)]

    def everywhere(self, style: Style) -> Text:
        """Return the text with this style wherever it fits, which is far beyond any budget."""
        pieces = {place: self._piece(place, dict(self._ways(place, {style}))) for place in self._sites}
        return self.draft.changed(pieces).text

    def changes(self, most: int, styles: Collection[Style], last_resorts: Collection[Style] = ()) -> Changes:
        """Each option adds one disguise to a piece. Those of the last resorts come after all others."""
        tiers = frozenset(styles), frozenset(last_resorts)

        @cache
        def options(place: int, piece: str) -> list[str]:
            written = self._written.get((place, piece), {})
            found = {}
            for cell, new in chain.from_iterable(self._ways(place, tier) for tier in tiers):
                if cell not in written:
                    cells = written | {cell: new}
                    found[self._piece(place, cells)] = cells
            self._written.update({(place, option): cells for option, cells in found.items()})
            return list(found)

        every = tiers[0] | tiers[1]
        places = [place for place in self._sites if any(self._ways(place, every))]
        return Changes(self.draft, places, options, most)

    def pieces_with(self, count: int, place: int, styles: Collection[Style]) -> Iterator[str]:
        """Yield the piece with each choice of so many disguises."""
        for ways in combinations(self._ways(place, styles), count):
            if len(cells := dict(ways)) == count:
                yield self._piece(place, cells)

    def _add(self, place: int) -> None:
        pieces, starts = self.draft.pieces, self.draft.starts
        letters = characters(pieces[place])
        before = "" if place in starts else characters(pieces[place - 1])[-1]
        # The gap after a piece is the next one's, if there is one.
        afters = [*letters, ""] if place + 1 in starts else letters
        ranked = []
        for at, (previous, letter) in enumerate(zip([before, *letters], afters, strict=False)):
            for kind in self._kinds:
                # A character that is put between two letters is likelier to spoil a word than one at its edge.
                is_inside = previous[:1].isalnum() and letter[:1].isalnum()
                ranked.append((not is_inside, Site(kind, 2 * at, insertions(kind, previous, letter))))
                new = [sign + letter[1:] for sign in replacements(kind, letter[0])] if letter else []
                # Fonts have the look-alikes of the first plane, and those of the others are mostly compatibility forms.
                ranked.append((bool(new) and new[0] > "\uff00", Site(kind, 2 * at + 1, new)))
        random.Random(pieces[place]).shuffle(ranked)
        self._sites[place] = [site for _, site in sorted(ranked, key=lambda pair: pair[0]) if site.variants]
        self._cells[place] = [cell for letter in afters for cell in ("", letter)]

    def _ways(self, place: int, styles: Collection[Style]) -> Iterator[tuple[int, str]]:
        """Yield cells with their new content. The kinds take turns, and within each the cells and their variants."""

        def of_kind(kind: Kind) -> Iterator[tuple[int, str]]:
            lists = []
            for turn, site in enumerate(site for site in self._sites[place] if site.kind == kind):
                ways = [(site.cell, new) for number, new in enumerate(site.variants) if (kind, number) in styles]
                start = turn % len(ways) if ways else 0
                lists.append(ways[start:] + ways[:start])
            yield from _in_turn(lists)

        return _in_turn(map(of_kind, self._kinds))

    def _piece(self, place: int, written: Mapping[int, str]) -> str:
        cells = self._cells[place].copy()
        for cell, new in written.items():
            cells[cell] = new
        return "".join(cells)


def _pieces(part: str) -> list[str]:
    """Return the words as most tokenisers see them, so that `www.win.com` is three."""
    pieces = []
    for token in word_pieces(part):
        pieces.append("")
        for before, letter in pairwise(["a", *characters(token)]):
            if letter[0].isalnum() and not before[0].isalnum() and pieces[-1].strip():
                pieces.append("")
            pieces[-1] += letter
    return pieces


def _in_turn(lists: Iterable[Iterable[Item]]) -> Iterator[Item]:
    return (item for item in chain.from_iterable(zip_longest(*lists)) if item is not None)
