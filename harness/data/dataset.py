"""What every dataset looks like to the rest of the harness."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from harness.hashing import digest

SplitName = Literal["train", "test"]
Shape = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Split:
    """Images as NCHW bytes. A sample's id is its row."""

    pixels: NDArray[np.uint8]
    labels: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.labels)

    def inputs(self, sample_ids: NDArray[Any] | slice) -> NDArray[np.float32]:
        return self.pixels[sample_ids].astype(np.float32) / np.float32(255)

    @cached_property
    def hash(self) -> str:
        return digest(self.pixels, self.labels)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Each split is read on first use, so attacking a stored model never loads the training images."""

    name: str
    shape: Shape
    classes: int
    read: Callable[[SplitName], Split]

    @cached_property
    def train(self) -> Split:
        return self.read("train")

    @cached_property
    def test(self) -> Split:
        return self.read("test")
