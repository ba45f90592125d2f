"""Users' text with a code in place of each character that could act on a terminal, hide, or reorder a line."""

import re
import unicodedata

# Control and format characters, halves of surrogate pairs, and the separators of lines and paragraphs.
UNSEEN_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")
# The other characters that Unicode says to draw as nothing. `regex` knows them, but the core does without it.
IGNORABLE = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2065\u3164\ufe00-\ufe0f\uffa0\ufff0-\ufff8\U000e0000-\U000e0fff]"
)
# Persian, the scripts of India and emoji are spelt with these.
JOINERS = "\u200c\u200d\ufe0f"


def visible(text: str, keep: str = f"\n\t{JOINERS}") -> str:
    def shown(found: re.Match[str]) -> str:
        character = found[0]
        is_unseen = unicodedata.category(character) in UNSEEN_CATEGORIES or IGNORABLE.match(character)
        return f"⟨U+{ord(character):04X}⟩" if is_unseen and character not in keep else character

    return re.sub(r"[^ -~]", shown, text)


def visible_line(text: str) -> str:
    """Make a cell or a name visible in one line, since a line break would let it pass for the report's own words."""
    return visible(text, keep=JOINERS)
