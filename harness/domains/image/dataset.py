"""Splits and datasets of images."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.dataset import Rows, Split
from harness.domains.model_classes import Labelled

MAX_SIDE = 1024
# Images that span less of [0, 1] than this are probably on the wrong scale. 14 bits stored in 16 span a quarter.
NARROW_SPAN = 0.3
SAMPLES_SPANNED = 300


class ImageSplit(Split):
    """A split whose samples are NCHW bytes, or floats in [0, 1]."""

    @property
    def pixels(self) -> Rows:
        return self.samples

    def inputs(self, sample_ids: NDArray[Any] | slice) -> NDArray[np.float32]:
        pixels = self.pixels[sample_ids]
        return np.divide(pixels, 255, dtype=np.float32) if pixels.dtype == np.uint8 else pixels


@dataclass(frozen=True, eq=False)
class UserImages(Labelled):
    """A user's images, whose reading may need a note."""

    # Whether a fourth channel was dropped without `dataset.channels` saying so.
    dropped_alpha: bool = False

    @property
    def settings_as_given(self) -> dict[str, Any]:
        # Only an array has values of its own. Image files have none until someone decodes them.
        white = getattr(self.test.samples, "white", 1)
        return {} if white == 1 else {"range": (0, white)}

    @cached_property
    def notes(self) -> tuple[str, ...]:
        notes = []
        if self.dropped_alpha:
            notes.append("The images' fourth channel is dropped as alpha. dataset.channels=4 keeps it.")
        ends = None if self.source.corruption else _narrow_range(self.test)
        if ends:
            low, high = ends
            notes.append(
                f"The images use only {low:.3g} to {high:.3g} of [0, 1], so a budget is {1 / (high - low):.3g} times "
                "as large relative to their range. If they are 12-bit values in 16-bit files, or were divided by 255 "
                "twice, rescale them so that white is 1."
            )
        return tuple(notes)


def _narrow_range(split: Split) -> tuple[float, float] | None:
    """The lowest and highest value, if they are close. For most data, the first image shows that they are not."""
    low, high = 1.0, 0.0
    for row in np.linspace(0, len(split) - 1, min(len(split), SAMPLES_SPANNED), dtype=int):
        image = split.inputs(np.array([row]))
        low = min(low, float(image.min()))
        high = max(high, float(image.max()))
        if high - low >= NARROW_SPAN:
            return None
    return (low, high) if low < high else None
