"""Users' text with a code in place of each character that could act on a terminal, hide, or reorder a line."""

import regex

# Control and format characters, halves of surrogate pairs, the separators of lines and paragraphs, and the marks and
# fillers that are drawn as nothing.
UNSEEN = regex.compile(r"[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]")
# Persian, the scripts of India and emoji are spelt with these.
JOINERS = "\u200c\u200d\ufe0f"


def visible(text: str, keep: str = f"\n\t{JOINERS}") -> str:
    return UNSEEN.sub(lambda found: found[0] if found[0] in keep else f"⟨U+{ord(found[0]):04X}⟩", text)


def visible_line(text: str) -> str:
    """Make a cell or a name visible in one line, since a line break would let it pass for the report's own words."""
    return visible(text, keep=JOINERS)
