"""Examples as reports show them: as a picture, or as text with its changes marked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from harness.core.visible import visible, visible_line

MARKS = {"kept": "{}", "removed": "[-{}-]", "added": "{{+{}+}}"}
MARKS_CAPTION = "[-This-] was removed, and {+this+} was added."


@dataclass(frozen=True)
class Span:
    kind: Literal["kept", "removed", "added"]
    text: str

    @property
    def visible_text(self) -> str:
        """An attack may have added a joiner or a line break, so those get their codes too."""
        return visible(self.text, keep="")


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
    paragraphs = ["\n".join([visible_line(example.caption), *example.plain_lines]) for example in illustration]
    return f"{stem}.txt", "\n\n".join([MARKS_CAPTION, *paragraphs]).encode()
