"""How reports word a domain, and show its examples: as a picture, or as text with its changes marked."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from harness.core.dataset import Dataset
from harness.core.examples import Example, Gallery
from harness.core.source import DataSource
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
    """An example as plain text, which each format escapes."""

    caption: str
    # One for each part of the sample.
    lines: Sequence[Sequence[Span]]

    @property
    def plain_lines(self) -> list[str]:
        return ["".join(MARKS[span.kind].format(span.visible_text) for span in line) for line in self.lines]


# Bytes are a PNG.
Illustration = bytes | list[MarkedExample]


def illustration_file(stem: str, illustration: Illustration) -> tuple[str, bytes]:
    """Return the name and the content of a file that shows the illustration."""
    if isinstance(illustration, bytes):
        return f"{stem}.png", illustration
    paragraphs = ["\n".join([visible_line(example.caption), *example.plain_lines]) for example in illustration]
    return f"{stem}.txt", "\n\n".join([MARKS_CAPTION, *paragraphs]).encode()


class Display(ABC):
    # The word for one value of a sample, as in "pixel".
    value_name: ClassVar[str]
    # What a budget is measured in, as in "pixels in [0, 1]".
    units: ClassVar[str]
    # The preset that runs all that a card needs.
    audit: ClassVar[str]
    # For the card: the attacks that the harness does not have.
    out_of_scope: ClassVar[str]
    # Of the file that `examples_file` makes.
    examples_suffix: ClassVar[str]
    # By the name of each measure that `measured` gives: what a reader must know of it, if anything.
    measures: ClassVar[Mapping[str, str]] = {}
    # By the norm of a threat whose changes are of several kinds: those among which `attack.kinds` chooses.
    kinds: ClassVar[Mapping[str, Sequence[str]]] = {}

    def measured(self, examples: Sequence[Example], source: DataSource) -> tuple[list[Example], list[str]]:
        """Return the examples with the measures of their changes, and notes on what could not be measured."""
        return list(examples), []

    def changed_features(self, example: Example) -> list[str]:
        """Return the names of the changed features, in a domain whose features have any."""
        return []

    def sufficient_kinds(self, example: Example) -> list[str]:
        """Return those of `kinds` that make all of the example's changes by themselves."""
        return []

    @abstractmethod
    def picture(self, examples: Sequence[Example], norm: str, class_names: Sequence[str]) -> Illustration:
        """Show adversarial examples beside their originals."""

    def gallery(self, galleries: Sequence[Gallery], class_names: Sequence[str]) -> Illustration:
        """Show several sets of examples. A domain that draws pictures puts them under their titles."""
        return self.picture([example for gallery in galleries for example in gallery.examples], "", class_names)

    @abstractmethod
    def examples_file(self, dataset: Dataset, examples: Sequence[Example], texts: Mapping[str, Sequence[str]]) -> bytes:
        """Make a file with each example's `sample_id`, `label`, `prediction`, `distance`, `clean` and `adversarial`.

        Args:
            dataset: The data that was attacked.
            examples: There may be none.
            texts: More columns, with a text per example.
        """
