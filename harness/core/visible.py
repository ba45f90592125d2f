"""Users' text with a code in place of each character that could act on a terminal, hide, or reorder a line."""

import re
import unicodedata

# Control and format characters, halves of surrogate pairs, and the separators of lines and paragraphs.
UNSEEN_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")
# Persian, the scripts of India and emoji are spelt with these.
JOINERS = "\u200c\u200d"


def visible(text: str, keep: str = f"\n\t{JOINERS}") -> str:
    def shown(found: re.Match[str]) -> str:
        character = found[0]
        is_unseen = character not in keep and unicodedata.category(character) in UNSEEN_CATEGORIES
        return f"⟨U+{ord(character):04X}⟩" if is_unseen else character

    return re.sub(r"[^ -~]", shown, text)


def visible_line(text: str) -> str:
    """Make a cell or a name visible in one line, since a line break would let it pass for the report's own words."""
    return visible(text, keep=JOINERS)
