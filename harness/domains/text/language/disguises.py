"""The rules by which a disguised text still reads the same. Each kind replaces a character, or inserts one."""

import math
import unicodedata
from collections.abc import Collection, Sequence
from functools import cache
from itertools import accumulate, chain, pairwise
from typing import Literal

from harness.domains.text.language.lookalikes import lookalikes
from harness.domains.text.language.properties import character_set
from harness.domains.text.language.segments import characters

Kind = Literal["lookalike", "invisible", "leet", "spacing"]
KINDS: tuple[Kind, ...] = ("lookalike", "invisible", "leet", "spacing")
_LEET = {"a": "4@", "b": "8", "e": "3", "g": "96", "i": "1!", "l": "1|", "o": "0", "s": "5$", "t": "7+", "z": "2"}
LEET = _LEET | {letter.upper(): signs for letter, signs in _LEET.items()} | {"l": "1|I", "I": "1!l", "0": "O"}
PICTOGRAPH = r"\p{Extended_Pictographic}"
# Unicode's default ignorables and the marks of an annotation. Marks of direction can reorder a line, and the letters
# among them leave a gap. Of the thousands that are unassigned, those of the first plane stand for all.
INVISIBLE = r"[\p{Default_Ignorable_Code_Point}\ufff9-\ufffb--\p{Bidi_Control}--\p{L}--[\p{Cn}--\x00-\uffff]]"
# After a letter that runs from left to right, these marks of direction move nothing.
IDLE_DIRECTIONS = "\u200e\u202c\u2069"
# The well-known ones, and one of each other group that a filter's list may lack.
USUAL_INVISIBLES = (
    "\u200b\u034f\u200c\u200d\u2060\xad\ufeff\ufe00\u2062\U000e0061"
    "\u180e\u206a\U000e0100\U0001d173\U0001bca0\u17b4\u180b"
)
# Braille's blank, Korean fillers and a null note head are no white space to a program, but look like it.
FILLERS = "\u2800\u3164\uffa0\u115f\u1160\U0001d159"
BLANKS = f" {FILLERS}\xa0\u202f\u205f\u3000{''.join(map(chr, range(0x2000, 0x200B)))}"


def replacements(kind: Kind, character: str) -> Sequence[str]:
    """Return what this kind may write in place of one code point."""
    if kind == "lookalike":
        return lookalikes(character)
    return LEET.get(character, "") if kind == "leet" else ""


def insertions(kind: Kind, before: str, after: str) -> str:
    """Return what this kind may insert between two characters, the usual first. At an end, one of those is empty."""
    if kind == "spacing" and before[:1].isalnum() and after[:1].isalnum():
        return BLANKS
    # After an emoji, a joiner or a selector changes the picture.
    if kind == "invisible" and not character_set(PICTOGRAPH).match(before):
        return _invisibles(bool(before) and unicodedata.bidirectional(before[0]) == "L")
    return ""


def disguised_characters(clean: str, changed: str, kinds: Collection[Kind]) -> float:
    """Return the fewest disguises of these kinds that make `changed` of `clean`. It is infinite if none do."""
    letters = characters(clean)
    gaps = dict(zip(accumulate(map(len, letters), initial=0), pairwise(["", *letters, ""]), strict=True))
    inserted = len(changed) - len(clean)
    # By how many code points of the clean text have been matched.
    costs = {0: 0}
    for position, new in enumerate(changed):
        steps = []
        for at, cost in costs.items():
            old = clean[at : at + 1]
            if new == old or (old and any(new in replacements(kind, old) for kind in kinds)):
                steps.append((cost + (new != old), at + 1))
            if position - at < inserted and at in gaps and any(new in insertions(kind, *gaps[at]) for kind in kinds):
                steps.append((cost + 1, at))
        costs = {at: cost for cost, at in sorted(steps, reverse=True)}
    return costs.get(len(clean), math.inf)


@cache
def _invisibles(is_left_to_right: bool) -> str:
    every = character_set(INVISIBLE).findall("".join(map(chr, chain(range(0x20000), range(0xE0000, 0xE1000)))))
    return "".join(dict.fromkeys([*USUAL_INVISIBLES, *every])) + IDLE_DIRECTIONS * is_left_to_right
