"""What every dataset looks like to the rest of the harness."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from harness.core.hashing import digest
from harness.core.source import DataSource

SplitName = Literal["train", "test"]
Shape = tuple[int, int, int]
MAX_SAMPLES = 2_000_000
MAX_SIDE = 1024


class Pixels(Protocol):
    """NCHW bytes, or floats in [0, 1]. An array, or something that reads the asked rows from disk."""

    def __getitem__(self, rows: NDArray[Any] | slice, /) -> NDArray[Any]: ...


@dataclass(frozen=True, eq=False)
class Split:
    """A sample's id is its row. Reports show its path instead, where it has one."""

    pixels: Pixels
    labels: NDArray[np.int64]
    # For pixels that are not an array in memory.
    content_hash: str | None = None
    paths: Sequence[str] = ()
    # The user's own columns, with a text per sample.
    slices: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.labels)

    def inputs(self, sample_ids: NDArray[Any] | slice) -> NDArray[np.float32]:
        pixels = self.pixels[sample_ids]
        return np.divide(pixels, 255, dtype=np.float32) if pixels.dtype == np.uint8 else pixels

    @cached_property
    def hash(self) -> str:
        content = self.content_hash or digest(self.pixels, self.labels)
        return digest(content, {key: list(texts) for key, texts in self.slices.items()}) if self.slices else content


@dataclass(frozen=True, eq=False)
class Dataset:
    """Each split is read on first use, so attacking a stored model never loads the training images."""

    name: str
    source: DataSource
    shape: Shape
    classes: int
    read: Callable[[SplitName], Split]
    class_names: tuple[str, ...] = ()
    # Whether a fourth channel was dropped without `dataset.channels` saying so.
    dropped_alpha: bool = False

    @property
    def notes(self) -> tuple[str, ...]:
        note = "The images' fourth channel is dropped as alpha. dataset.channels=4 keeps it."
        return (note,) if self.dropped_alpha else ()

    @cached_property
    def train(self) -> Split:
        return self.read("train")

    @cached_property
    def test(self) -> Split:
        return self.read("test")


def shape_text(shape: Sequence[int | None]) -> str:
    return "×".join("N" if side is None else str(side) for side in shape)


def class_name(names: Sequence[str], label: int) -> str:
    return names[label] if 0 <= label < len(names) else str(label)
