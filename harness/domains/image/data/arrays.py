"""A user's array of images, in whatever type and layout, as NCHW pixels."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.dataset import MAX_SAMPLES, Shape, Split, shape_text
from harness.core.errors import HarnessError
from harness.core.hashing import Chunked, digest
from harness.core.source import MEMORY
from harness.domains.image.data.array_files import DiskArray
from harness.domains.image.dataset import MAX_SIDE, ImageSplit
from harness.domains.image.settings import ImageSource

VALUES_PER_CHUNK = 1 << 21
# These tolerances, in grey levels, absorb the rounding of floats and of float16.
ROUNDING = 1e-3
HALF_ROUNDING = 0.07
# Interpolation overshoots a little. Anything further out is standardised, or on another scale.
OVERSHOOT = 1e-3
USUAL_CHANNELS = (1, 3, 4)
NORMALISED_FIX = (
    "Leave Normalize and the like out, so that they lie in [0, 1], and pass those values as "
    "model_settings={'mean': ..., 'std': ...} (model.mean and model.std), or {'range': (-1, 1)}."
)


class ArrayPixels:
    """An array's pixels. Whole grey levels become bytes, so the same images have one hash in any type and layout."""

    def __init__(self, array: DiskArray | NDArray[Any], source: ImageSource, title: str) -> None:
        if array.dtype.kind not in "buif":
            raise HarnessError(f"The images of {title} are of type {array.dtype}. Save them as numbers.")
        self._array = array
        self._bgr = source.bgr
        self._stored_shape, self._axes = _layout(array.shape, source, title)
        channels, height, width = (self._stored_shape[axis - 1] for axis in self._axes[1:])
        self.dropped_alpha = channels == 4 and source.channels is None
        self.shape: Shape = (_kept_channels(channels, source, title), height, width)
        if array.shape[0] > MAX_SAMPLES or max(height, width) > MAX_SIDE:
            raise HarnessError(
                f"{title} holds {array.shape[0]:,} images of {height}×{width}; the limits are {MAX_SAMPLES:,} images "
                f"and {MAX_SIDE} pixels a side. Save fewer or smaller ones."
            )
        self.white = self._white_level(title, from_python=source.name == MEMORY)
        slack = HALF_ROUNDING if array.dtype == np.float16 else ROUNDING
        levels = (self._raw(rows) * (255 / self.white) for rows in self._chunks())
        self._bytes = array.dtype == np.uint8 and self.white == 255
        self._bytes = self._bytes or all(np.abs(chunk - np.rint(chunk)).max() <= slack for chunk in levels)

    def __getitem__(self, rows: NDArray[Any] | slice) -> NDArray[Any]:
        """Convert these rows a chunk at a time, since the steps between take several times the result's memory."""
        total = self._array.shape[0]
        indices = np.arange(*rows.indices(total)) if isinstance(rows, slice) else np.asarray(rows)
        pixels = np.empty((len(indices), *self.shape), np.uint8 if self._bytes else np.float32)
        for chunk in self._chunks(len(indices)):
            pixels[chunk] = self._converted(indices[chunk])
        return pixels

    def _converted(self, rows: NDArray[Any] | slice) -> NDArray[Any]:
        raw = self._raw(rows)
        if not self._bytes:
            return np.ascontiguousarray((raw.astype(np.float64) / self.white).clip(0, 1), np.float32)
        levels = raw if self.white == 255 and raw.dtype == np.uint8 else np.rint(raw * (255 / self.white))
        return np.ascontiguousarray(levels, np.uint8)

    def split(self, labels: NDArray[np.int64]) -> Split:
        chunks = (self._converted(rows) for rows in self._chunks())
        whole = Chunked(np.dtype(np.uint8 if self._bytes else np.float32), (len(labels), *self.shape), chunks)
        return ImageSplit(self, labels, digest(whole, labels))

    def _raw(self, rows: NDArray[Any] | slice) -> NDArray[Any]:
        images = self._array[rows].reshape(-1, *self._stored_shape).transpose(self._axes)[:, : self.shape[0]]
        images = images.astype(np.float32) if images.dtype == np.float16 else images
        return images[:, [2, 1, 0, 3][: self.shape[0]]] if self._bgr and self.shape[0] > 1 else images

    def _chunks(self, count: int | None = None) -> Iterator[slice]:
        step = max(1, VALUES_PER_CHUNK // math.prod(self.shape))
        count = self._array.shape[0] if count is None else count
        return (slice(start, start + step) for start in range(0, count, step))

    def _white_level(self, title: str, *, from_python: bool) -> int:
        ends = np.array([(images.min(), images.max()) for images in map(self._raw, self._chunks())], float)
        low, high = ends.min(), ends.max()
        if not np.isfinite(ends).all():
            raise HarnessError(f"The images of {title} hold NaN or infinite values. Remove or repair those images.")
        if high <= 1 + OVERSHOOT:
            white = 1
        elif high > 255 and self._array.dtype.kind != "f":
            white = 65535
        else:
            white = 255
        found = f"The images of {title} range from {low:.3g} to {high:.3g}"
        if low < -OVERSHOOT * white:
            fix = (
                "Save them in [0, 1] or 0-255, and let the model standardise: set model.mean and model.std, or "
                "model.range=[-1,1]."
            )
            raise HarnessError(
                f"{found}, so they are already standardised and a budget would not be in pixel units. "
                f"{NORMALISED_FIX if from_python else fix}"
            )
        if high > white * (1 + OVERSHOOT) or (white > 1 and high < white / 12):
            fix = "Save them in [0, 1]; model.range, model.mean and model.std give the model its own scale."
            raise HarnessError(
                f"{found}, which is none of [0, 1], 0-255 and 16 bits. {NORMALISED_FIX if from_python else fix}"
            )
        return white


def _kept_channels(stored: int, source: ImageSource, title: str) -> int:
    if source.bgr and stored not in USUAL_CHANNELS:
        raise HarnessError(f"dataset.bgr is for colour images, and {title} has {stored} channels. Leave it out.")
    allowed = (3, 4) if stored == 4 else (stored,)
    if source.channels not in (None, *allowed):
        raise HarnessError(
            f"The images of {title} have {stored} channels, not dataset.channels={source.channels}. Leave it out; "
            "model.channels converts between grey and colour."
        )
    return source.channels or allowed[0]


def _layout(shape: tuple[int, ...], source: ImageSource, title: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return one image's shape with a channel axis, and the transposition of a batch of those to NCHW."""
    first = (0, 1, 2, 3)
    last = (0, 3, 1, 2)
    image = shape[1:]
    if not shape or not all(shape):
        raise HarnessError(f"{title} holds no images. Save an array of N images.")
    if len(image) == 1:
        side = math.isqrt(image[0])
        if side > 1 and side**2 == image[0]:
            return (1, side, side), first
    if len(image) == 2:
        return (1, *image), first
    if len(image) != 3:
        raise HarnessError(f"The images of {title} have the shape {shape}. Save them as N×H×W, N×H×W×C or N×C×H×W.")
    layout = source.layout or _evident_layout(image, source.channels)
    if layout is None:
        raise HarnessError(
            f"The images of {title} are {shape_text(image)}, so their channels could be first (N×C×H×W) or last "
            "(N×H×W×C). Set dataset.layout=nchw or nhwc."
        )
    ends = (image[0], image[2]) if layout == "nchw" else (image[2], image[0])
    if ends[0] not in (*USUAL_CHANNELS, source.channels) and ends[1] in USUAL_CHANNELS:
        raise HarnessError(
            f"The images of {title} have the shape {shape}, which as {layout} has {ends[0]} channels. Leave "
            f"dataset.layout out, or confirm it with dataset.channels={ends[0]}."
        )
    return image, first if layout == "nchw" else last


def _evident_layout(image: tuple[int, ...], channels: int | None) -> str | None:
    """Find the end with the channels: by the number asked for, else by a usual number, else by a square image."""
    ends = {"nchw": image[0], "nhwc": image[2]}
    signs = (
        [name for name, count in ends.items() if count == channels],
        [name for name, count in ends.items() if count in USUAL_CHANNELS],
        [name for name, count in ends.items() if count < image[1] == max(image[0], image[2])],
    )
    fitting = next(filter(None, signs), [])
    return fitting[0] if len(fitting) == 1 else None
