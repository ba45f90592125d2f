"""The rules by which a disguised text still reads the same. Each kind replaces a character, or inserts one."""

import math
from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise
from typing import Literal

import regex

from harness.domains.text.language.lookalikes import PICTOGRAPH, lookalikes
from harness.domains.text.language.segments import characters

Kind = Literal["lookalike", "invisible", "leet", "spacing"]
KINDS: tuple[Kind, ...] = ("lookalike", "invisible", "leet", "spacing")
_LEET = {"a": "4@", "b": "8", "e": "3", "g": "96", "i": "1!", "l": "1|", "o": "0", "s": "5$", "t": "7+", "z": "2"}
LEET = _LEET | {letter.upper(): signs for letter, signs in _LEET.items()} | {"l": "1|I", "I": "1!l", "0": "O"}
# Marks of direction are left out, since they can reorder a line, and so are fillers, which leave a gap.
INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}&&[\p{Cf}\p{Mn}]--\p{Bidi_Control}]", regex.V1)
# The search tries these: the well-known ones, and one of each other group that a filter's list may lack.
USUAL_INVISIBLES = (
    "\u200b\u034f\u200c\u200d\u2060\xad\ufeff\ufe00\u2062\U000e0061"
    "\u180e\u206a\U000e0100\U0001d173\U0001bca0\u17b4\u180b"
)


def replacements(kind: Kind, character: str) -> Sequence[str]:
    """Return what this kind may write in place of one code point."""
    if kind == "lookalike":
        return lookalikes(character)
    return LEET.get(character, "") if kind == "leet" else ""


def insertions(kind: Kind, before: str, after: str) -> Sequence[str]:
    """Return what a search inserts between two characters. At an end of the text, one of those is empty."""
    usual = {"invisible": USUAL_INVISIBLES, "spacing": " "}.get(kind, "")
    return usual if usual and _may_insert(kind, usual[0], before, after) else ""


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
            if position - at < inserted and at in gaps and any(_may_insert(kind, new, *gaps[at]) for kind in kinds):
                steps.append((cost + 1, at))
        costs = {at: cost for cost, at in sorted(steps, reverse=True)}
    return costs.get(len(clean), math.inf)


def _may_insert(kind: Kind, new: str, before: str, after: str) -> bool:
    if kind == "spacing":
        return new == " " and before[:1].isalnum() and after[:1].isalnum()
    # After an emoji, a joiner or a selector changes the picture.
    return kind == "invisible" and bool(INVISIBLE.match(new)) and not PICTOGRAPH.match(before)
