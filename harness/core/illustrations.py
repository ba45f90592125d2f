"""Examples as reports show them: as a picture, or as text with its changes marked."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

MARKS = {"kept": "{}", "removed": "[-{}-]", "added": "{{+{}+}}"}
MARKS_CAPTION = "[-This-] was removed, and {+this+} was added."
# Control and format characters, and the separators of lines and paragraphs.
UNSEEN_CATEGORIES = ("Cc", "Cf", "Zl", "Zp")


@dataclass(frozen=True)
class Span:
    kind: Literal["kept", "removed", "added"]
    text: str

    @property
    def visible_text(self) -> str:
        """With a code in place of each character that would be invisible, or would reorder the line."""
        return "".join(
            f"⟨U+{ord(character):04X}⟩" if unicodedata.category(character) in UNSEEN_CATEGORIES else character
            for character in self.text
        )


@dataclass(frozen=True)
class MarkedExample:
    """All of it is plain text, which each format escapes."""

    caption: str
    # One for each part of the sample.
    lines: Sequence[Sequence[Span]]

    @property
    def plain_lines(self) -> list[str]:
        return ["".join(MARKS[span.kind].format(span.visible_text) for span in line) for line in self.lines]


# Bytes are a PNG.
Illustration = bytes | list[MarkedExample]


def illustration_file(stem: str, illustration: Illustration) -> tuple[str, bytes]:
    """The name and the content of a file that shows it."""
    if isinstance(illustration, bytes):
        return f"{stem}.png", illustration
    paragraphs = ["\n".join([example.caption, *example.plain_lines]) for example in illustration]
    return f"{stem}.txt", "\n\n".join([MARKS_CAPTION, *paragraphs]).encode()
