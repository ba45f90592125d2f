"""Letters and digits that look alike, from Unicode's table of confusables (UTS #39).

The table is imported on use, since evaluating images does not need it.
"""

import string
import unicodedata
from functools import cache
from itertools import chain, zip_longest

from harness.domains.text.language.properties import character_set

PLAIN = string.ascii_letters + string.digits
LATIN = "LATIN"
# Attackers use these scripts most, since every font has them.
USUAL_SCRIPTS = ("CYRILLIC", "GREEK", LATIN)
# From here on, few models know a look-alike.
FIRST_RARE = "\u1200"
# The table puts this mark around a character that is written from right to left.
DIRECTION_MARK = "\u200e"
# It takes a place of its own in the line, and is no emoji.
STANDS_ALONE = r"[\p{L}\p{N}\p{S}\p{P}\p{Mc}--\p{Extended_Pictographic}]"


@cache
def lookalikes(character: str) -> tuple[str, ...]:
    """Return the characters that can stand for this letter or digit. The scripts take turns, the usual ones first.

    The second is a rare one, since a tokeniser may spell out a usual one but lose the whole word over that. The third
    is a symbol if there is one, which cuts a word in two. Last come those that pass more readily for another
    character, as a Cyrillic I does for l.

    One ASCII character for another is left to leetspeak. A letter of the other direction would reorder the line.
    """
    families: dict[tuple[bool, int, str], list[str]] = {}
    last = []
    for other in confusable_with(character) if character.isalnum() or reading(character) else ():
        if (
            (other + character).isascii()
            or not character_set(STANDS_ALONE).match(other)
            or _is_right_to_left(other) != _is_right_to_left(character)
        ):
            continue
        if other.isalnum() and reading(other) == reading(character):
            script = script_of(other)
            rank = (*USUAL_SCRIPTS, script).index(script)
            families.setdefault((not unicodedata.is_normalized("NFKC", other), rank, script), []).append(other)
        else:
            last.append(other)
    ordered = list(filter(None, chain.from_iterable(zip_longest(*(families[key] for key in sorted(families))))))
    rare = [other for other in ordered[1:] if other >= FIRST_RARE]
    symbols = [other for other in last if not other.isalnum()]
    return tuple(dict.fromkeys([*ordered[:1], *rare[:1], *symbols[:1], *ordered, *last]))


@cache
def reading(character: str) -> str | None:
    """Return the ASCII letter or digit that the character passes for, if any.

    The table has l, I and 1 in one class, and O and 0 in another. Case and kind tell those apart.
    """
    if len(form := unicodedata.normalize("NFKC", character)) == 1 and form in PLAIN:
        return form
    category = unicodedata.category(character)
    plain = [other for other in confusable_with(character) if other in PLAIN]
    return min(plain, key=lambda other: (unicodedata.category(other) != category, PLAIN.index(other)), default=None)


@cache
def confusable_with(character: str) -> tuple[str, ...]:
    """Return the other single characters of its class. The table links each member only with the class's prototype."""
    links = _links()
    near = links.get(character, ())
    members = {*near, *(far for other in near for far in links[other])} - {character}
    return tuple(sorted(member for member in members if len(member) == 1))


@cache
def script_of(character: str) -> str:
    from confusable_homoglyphs.categories import alias

    return alias(character)


@cache
def _links() -> dict[str, list[str]]:
    from confusable_homoglyphs.confusables import confusables_data

    return {
        key.strip(DIRECTION_MARK): [entry["c"].strip(DIRECTION_MARK) for entry in entries]
        for key, entries in confusables_data.items()
    }


def _is_right_to_left(character: str) -> bool:
    return unicodedata.bidirectional(character) in ("R", "AL", "AN")
