"""How reports word a domain, and show its examples: as a picture, or as text with its changes marked."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from harness.core.dataset import Dataset
from harness.core.examples import Example, Gallery
from harness.core.source import DataSource
from harness.core.visible import visible, visible_line


@dataclass(frozen=True)
class Change:
    """A part of a sample before and after an attack. Within a text, one of the two may be empty."""

    before: str
    after: str
    # The field that holds the value. A change within a text has none.
    name: str = ""

    def __str__(self) -> str:
        if self.name:
            return f"{self.name}: {self.before} → {self.after}"
        if self.before and self.after:
            return f"[{self.before} → {self.after}]"
        return f'[added "{self.after}"]' if self.after else f'[removed "{self.before}"]'


# What stayed as it was, and what changed.
Line = Sequence[str | Change]


@dataclass(frozen=True)
class ShownExample:
    """An example as people see it. Its text is plain, and each format escapes it."""

    caption: str
    lines: Sequence[Line]
    # Draws PNG files, by their labels. Only a page calls it, so other formats need no library for that.
    images: Callable[[], Mapping[str, bytes]] = dict

    @property
    def plain_lines(self) -> list[str]:
        return [with_codes("".join(map(str, line))) for line in self.lines]


def with_codes(text: str) -> str:
    """An attack may have added a joiner or a line break, so those get their codes too."""
    return visible(text, keep="")


class Display(ABC):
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
    # For those of the kinds that a built-in defence undoes: its name.
    undone_by: ClassVar[Mapping[str, str]] = {}

    @abstractmethod
    def assumed(self, source: DataSource) -> str:
        """Say what is taken for granted of a changed sample of this data."""

    def measured(self, examples: Sequence[Example], source: DataSource) -> tuple[list[Example], list[str]]:
        """Return the examples with the measures of their changes, and notes on what could not be measured."""
        return list(examples), []

    def changed_features(self, example: Example) -> list[str]:
        """Return the names of the changed features, in a domain whose features have any."""
        return []

    def sufficient_kinds(self, example: Example) -> list[str]:
        """Return those of `kinds` that make all of the example's changes by themselves."""
        return []

    def caption(self, example: Example, class_names: Sequence[str]) -> str:
        label, prediction = example.label_name(class_names), example.prediction_name(class_names)
        return f"Sample {example.sample_id}: {'class ' if label.isdecimal() else ''}{label}, seen as {prediction}"

    @abstractmethod
    def shown(self, gallery: Gallery, class_names: Sequence[str]) -> list[ShownExample]:
        """Show each example beside its original."""

    def picture(self, galleries: Sequence[Gallery], class_names: Sequence[str]) -> bytes | None:
        """Draw the galleries as one PNG, in a domain whose samples are pictures."""
        return None

    def overview_file(self, stem: str, gallery: Gallery, class_names: Sequence[str]) -> tuple[str, bytes]:
        """Return the name and the content of a file in which people can look at the examples."""
        if picture := self.picture([gallery], class_names):
            return f"{stem}.png", picture
        paragraphs = ([visible_line(each.caption), *each.plain_lines] for each in self.shown(gallery, class_names))
        return f"{stem}.txt", "\n\n".join(map("\n".join, paragraphs)).encode()

    @abstractmethod
    def examples_file(self, dataset: Dataset, examples: Sequence[Example], more: Mapping[str, Sequence[Any]]) -> bytes:
        """Make a file with each example's `sample_id`, `label`, `prediction`, `distance`, `clean` and `adversarial`.

        Args:
            dataset: The data that was attacked.
            examples: There may be none.
            more: More columns, with a text or a number per example.
        """
