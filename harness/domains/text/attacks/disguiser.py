"""The disguises that a search may put on each piece of one text."""

import random
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, combinations, pairwise, zip_longest
from typing import NamedTuple, TypeVar

from harness.domains.text.attacks.characters import word_pieces
from harness.domains.text.attacks.draft import Changes, Draft
from harness.domains.text.batches import Text
from harness.domains.text.language.disguises import USUAL_INVISIBLES, Kind, insertions, replacements
from harness.domains.text.language.segments import characters
from harness.domains.text.models.reader import Spans

# A kind, and which of its variants: the first look-alike of each letter, the second invisible character, and so on.
Style = tuple[Kind, int]
# One disguise of a piece: a cell, and what is written into it.
Way = tuple[int, str]
Item = TypeVar("Item")
SYMBOLS: Style = ("lookalike", 2)
# The kinds that insert, each with how many of its variants are usual. The others are tried only in groups, for gaps.
INSERTING: dict[Kind, int] = {"invisible": len(USUAL_INVISIBLES), "spacing": 1}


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
        self.sites: dict[int, list[Site]] = {}
        for place in self.draft.within(spans):
            self._add(place)
        # The cells that have been written, for each disguised piece that a search may build on.
        self._written: dict[tuple[int, str], dict[int, str]] = {}

    @property
    def styles(self) -> list[Style]:
        counts = dict.fromkeys(self._kinds, 0)
        for site in chain.from_iterable(self.sites.values()):
            counts[site.kind] = max(counts[site.kind], len(site.variants))
        return [(kind, number) for kind, count in counts.items() for number in range(count)]

    @property
    def usual_styles(self) -> list[Style]:
        return [(kind, number) for kind, number in self.styles if kind not in INSERTING or number < INSERTING[kind]]

    def everywhere(self, style: Style) -> Text:
        """Return the text with this style wherever it fits, which is far beyond any budget."""
        return self.draft.changed({place: self.piece(place, self.ways(place, {style})) for place in self.sites}).text

    def changes(self, most: int, styles: Collection[Style], last_resorts: Collection[Style] = ()) -> Changes:
        """Each option adds one disguise to a piece. Those of the last resorts come after all others."""
        tiers = frozenset(styles), frozenset(last_resorts)

        @cache
        def options(place: int, piece: str) -> list[str]:
            written = self._written.get((place, piece), {})
            found = {}
            for cell, new in chain.from_iterable(self.ways(place, tier) for tier in tiers):
                if cell not in written:
                    cells = written | {cell: new}
                    found[self.piece(place, cells.items())] = cells
            self._written.update({(place, option): cells for option, cells in found.items()})
            return list(found)

        every = tiers[0] | tiers[1]
        places = [place for place in self.sites if any(self.ways(place, every))]
        return Changes(self.draft, places, options, most)

    def pieces_with(self, count: int, place: int, styles: Collection[Style]) -> Iterator[str]:
        """Yield the piece with each choice of so many disguises."""
        for ways in combinations(self.ways(place, styles), count):
            if len(dict(ways)) == count:
                yield self.piece(place, ways)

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
        self.sites[place] = [site for _, site in sorted(ranked, key=lambda pair: pair[0]) if site.variants]
        self._cells[place] = [cell for letter in afters for cell in ("", letter)]

    def ways(self, place: int, styles: Collection[Style]) -> Iterator[Way]:
        """Yield a piece's disguises. The kinds take turns, and within each the cells and their variants."""

        def of_kind(kind: Kind) -> Iterator[Way]:
            numbers = sorted(number for its, number in styles if its == kind)
            lists = []
            for turn, site in enumerate(site for site in self.sites[place] if site.kind == kind):
                ways = [(site.cell, site.variants[number]) for number in numbers if number < len(site.variants)]
                start = turn % len(ways) if ways else 0
                lists.append(ways[start:] + ways[:start])
            yield from alternating(lists)

        return alternating(map(of_kind, self._kinds))

    def piece(self, place: int, ways: Iterable[Way]) -> str:
        """Return the piece with these disguises. A gap takes any number."""
        cells = self._cells[place].copy()
        for cell, new in ways:
            cells[cell] = new if cell % 2 else cells[cell] + new
        return "".join(cells)


def distinct(styles: Collection[Style]) -> set[Style]:
    """Return the styles that differ to most models: each kind's first, the look-alike symbols, and all of leetspeak."""
    firsts = dict(sorted(styles, reverse=True))
    return {style for style in styles if style[0] == "leet" or style in (*firsts.items(), SYMBOLS)}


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


def alternating(lists: Iterable[Iterable[Item]]) -> Iterator[Item]:
    return (item for item in chain.from_iterable(zip_longest(*lists)) if item is not None)
