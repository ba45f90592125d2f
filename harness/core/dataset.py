"""What every dataset looks like to the rest of the harness."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from harness.core.hashing import digest
from harness.core.source import FILE, MEMORY, DataSource

SplitName = Literal["train", "test"]
Shape = tuple[int, int, int]
MAX_SAMPLES = 2_000_000
MAX_SIDE = 1024
# Images that span less of [0, 1] than this are probably on the wrong scale. 14 bits stored in 16 span a quarter.
NARROW_SPAN, SAMPLES_SPANNED = 0.3, 300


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

    @cached_property
    def notes(self) -> tuple[str, ...]:
        notes = []
        if self.dropped_alpha:
            notes.append("The images' fourth channel is dropped as alpha. dataset.channels=4 keeps it.")
        if self.source.name in (FILE, MEMORY) and not self.source.corruption and (ends := _narrow_range(self.test)):
            low, high = ends
            notes.append(
                f"The images use only {low:.3g} to {high:.3g} of [0, 1], so a budget is {1 / (high - low):.3g} times "
                "as large relative to their range. If they are 12-bit values in 16-bit files, or were divided by 255 "
                "twice, rescale them so that white is 1."
            )
        return tuple(notes)

    @cached_property
    def train(self) -> Split:
        return self.read("train")

    @cached_property
    def test(self) -> Split:
        return self.read("test")


def _narrow_range(split: Split) -> tuple[float, float] | None:
    """The lowest and highest value, if they are close. For most data, the first image shows that they are not."""
    low, high = 1.0, 0.0
    for row in np.linspace(0, len(split) - 1, min(len(split), SAMPLES_SPANNED), dtype=int):
        image = split.inputs(np.array([row]))
        low, high = min(low, float(image.min())), max(high, float(image.max()))
        if high - low >= NARROW_SPAN:
            return None
    return (low, high) if low < high else None


def shape_text(shape: Sequence[int | None]) -> str:
    return "×".join("N" if side is None else str(side) for side in shape)


def class_name(names: Sequence[str], label: int) -> str:
    return names[label] if 0 <= label < len(names) else str(label)
