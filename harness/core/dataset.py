"""What every dataset looks like to the rest of the harness."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from harness.core.hashing import digest
from harness.core.source import DataSource

SplitName = Literal["train", "test"]
# Of one sample.
Shape = tuple[int, ...]
MAX_SAMPLES = 2_000_000


class Rows(Protocol):
    """An array of samples, or something that reads the asked rows from disk."""

    def __getitem__(self, rows: NDArray[Any] | slice, /) -> NDArray[Any]: ...


@dataclass(frozen=True, eq=False)
class LabelSets:
    """Which labels each sample has, for a multi-label model.

    The rest of the harness sees classes that stand for a goal. Without `evade`, every sample is of class 0, which
    means that all its labels are right, and the prediction 1 + l means that label l is wrong. Under `evade`, class 1
    means that any evaded label is given.
    """

    # One for each of the model's outputs. Labels without names have their numbers.
    names: tuple[str, ...]
    # Shaped (sample, label).
    members: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Evasion:
    """What `evade` makes of the test split."""

    # The model's outputs that the attacker wants to escape.
    classes: tuple[int, ...]
    # The label of every attacked sample. A harmless sample that is given it is a false positive.
    label: int
    # For each sample.
    attacked: NDArray[np.bool_]
    harmless: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Split:
    """A sample's id is its row. Reports show its path instead, where it has one."""

    samples: Rows
    labels: NDArray[np.int64]
    # For samples that are not an array in memory.
    content_hash: str | None = None
    paths: Sequence[str] = ()
    # The user's own columns, with a text per sample.
    slices: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # Those of them that a card leaves out, since there may be too many to read.
    minor_slices: Sequence[str] = ()
    # For a card: sentences on what attacks on these samples must keep to.
    rules: Sequence[str] = ()
    evasion: Evasion | None = field(default=None, kw_only=True)
    label_sets: LabelSets | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def attackable(self) -> int:
        """How many samples an evaluation can cover."""
        return int(self.evasion.attacked.sum()) if self.evasion else len(self)

    @property
    def label_names(self) -> tuple[str, ...]:
        """The labels of multi-label data. Other data has none."""
        return self.label_sets.names if self.label_sets else ()

    @property
    def asks_any_flip(self) -> bool:
        """Whether a change in any of a sample's labels is a success."""
        return self.label_sets is not None and self.evasion is None

    def truth(self, sample_ids: NDArray[Any]) -> NDArray[Any]:
        """Return what an answer must match: each sample's class, or where any flip counts, its row of labels."""
        return (self.label_sets.members if self.label_sets and self.asks_any_flip else self.labels)[sample_ids]

    def inputs(self, sample_ids: NDArray[Any] | slice) -> NDArray[Any]:
        """Return these samples as a classifier takes them."""
        return self.samples[sample_ids]

    @cached_property
    def hash(self) -> str:
        content = self.content_hash or digest(self.samples, self.labels)
        content = digest(content, self.label_sets.members) if self.label_sets else content
        return digest(content, {key: list(texts) for key, texts in self.slices.items()}) if self.slices else content

    @property
    def key(self) -> str:
        """The hash of the samples and of what is asked about them. Runs record it as that of their data."""
        return digest(self.hash, "evade", self.evasion.classes) if self.evasion else self.hash


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled samples. Each split is read on first use, so that an attack never loads the training samples."""

    name: str
    source: DataSource
    shape: Shape
    classes: int
    read: Callable[[SplitName], Split]
    class_names: tuple[str, ...] = ()
    # Its samples were made to fool models, so a low accuracy does not show that a model is set up wrongly.
    is_adversarial: bool = field(default=False, kw_only=True)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What every result on this data must say about how it was read."""
        return ()

    @property
    def settings_as_given(self) -> dict[str, Any]:
        """The keys of `model.*` under which a model gets the user's own values, where it gets others by default."""
        return {}

    @property
    def output_names(self) -> tuple[str, ...]:
        """What the data calls a model's outputs: its classes, or the labels of multi-label data."""
        return (self.source.multi_label and self.test.label_names) or self.class_names

    @cached_property
    def train(self) -> Split:
        return self.read("train")

    @cached_property
    def test(self) -> Split:
        return self.read("test")


def dataset_name(stem: str, test: Split) -> str:
    """Name a user's data after its file and its content."""
    plain_stem = re.sub(r"[^\w-]+", "_", stem)[:40] or "data"
    return f"{plain_stem}-{test.hash[:8]}"


def shape_text(shape: Sequence[int | None]) -> str:
    return "×".join("N" if side is None else str(side) for side in shape)


def class_name(names: Sequence[str], label: int) -> str:
    return names[label] if 0 <= label < len(names) else str(label)


def labels_of(row: NDArray[np.bool_], names: Sequence[str]) -> tuple[str, ...]:
    """Return the names of the labels that a row of a 0/1 matrix has."""
    return tuple(names[label] for label in np.flatnonzero(row).tolist())


def label_set_text(labels: Sequence[str]) -> str:
    return ", ".join(labels) or "no label"
