"""The difference between two texts, as the parts that are kept and those that are changed."""

from collections import Counter

from harness.domains.text.language.disguises import BLANKS
from harness.domains.text.language.lookalikes import lookalikes
from harness.domains.text.language.segments import characters, differences, split_words
from harness.protocol.display import Change, Line

# Of a long stretch without changes, this many characters are shown at each end.
CONTEXT = 100
# Whole words are marked, since a marked letter is easy to miss.
LONGEST_WORD = 30


def difference(before: str, after: str) -> Line:
    old, new = _pieces(before), _pieces(after)
    parts: list[str | Change] = []
    kept_from = 0
    for old_start, old_end, new_start, new_end in differences(old, new):
        removed, added = "".join(old[old_start:old_end]), "".join(new[new_start:new_end])
        parts += [
            _shortened("".join(old[kept_from:old_start])),
            Change(removed, _with_disguises_marked(removed, added)),
        ]
        kept_from = old_end
    return list(filter(None, [*parts, _shortened("".join(old[kept_from:]))]))


def _with_disguises_marked(removed: str, added: str) -> str:
    """Give the code of each new character that could pass for a removed one or a space, or it would seem the same."""
    codes = {other: f"⟨{other} U+{ord(other):04X}⟩" for letter in set(removed) for other in lookalikes(letter)}
    codes |= {blank: f"⟨U+{ord(blank):04X}⟩" for blank in BLANKS if blank != " "}
    new = Counter(added) - Counter(removed)
    return "".join(codes.get(each, each) if each in new else each for each in added)


def _pieces(string: str) -> list[str]:
    """Words, and the single characters between them."""
    pieces = []
    for index, piece in enumerate(map(characters, split_words(string))):
        size = LONGEST_WORD if index % 2 else 1
        pieces += ["".join(piece[start : start + size]) for start in range(0, len(piece), size)]
    return pieces


def _shortened(text: str) -> str:
    return text if len(text) <= 3 * CONTEXT else f"{text[:CONTEXT]} … {text[-CONTEXT:]}"
