"""A user's array of images, in whatever type and layout, as NCHW pixels."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.data.array_files import DiskArray
from harness.data.dataset import MAX_SAMPLES, MAX_SIDE, Shape, Split, shape_text
from harness.data.source import DataSource
from harness.errors import HarnessError
from harness.hashing import Chunked, digest

VALUES_PER_CHUNK = 1 << 21
# In grey levels. It absorbs float rounding, and float16's too.
ROUNDING, HALF_ROUNDING = 1e-3, 0.07
# Interpolation overshoots a little. Anything further out is standardised, or on another scale.
OVERSHOOT = 1e-3
CHANNELS = (1, 3, 4)


class ArrayPixels:
    """Whole grey levels become bytes, so that one set of images has one hash in every type and layout."""

    def __init__(self, array: DiskArray | NDArray[Any], source: DataSource, title: str) -> None:
        if array.dtype.kind not in "buif":
            raise HarnessError(f"The images of {title} are of type {array.dtype}. Save them as numbers.")
        self._array, self._bgr = array, source.bgr
        self._stored_shape, self._axes = _layout(array.shape, source.layout, title)
        channels, height, width = (self._stored_shape[axis - 1] for axis in self._axes[1:])
        self.shape: Shape = (min(channels, 3), height, width)
        if array.shape[0] > MAX_SAMPLES or max(height, width) > MAX_SIDE:
            raise HarnessError(
                f"{title} holds {array.shape[0]:,} images of {height}×{width}; the limits are {MAX_SAMPLES:,} images "
                f"and {MAX_SIDE} pixels a side. Save fewer or smaller ones."
            )
        self._white = self._white_level(title)
        slack = HALF_ROUNDING if array.dtype == np.float16 else ROUNDING
        levels = (self._raw(rows) * (255 / self._white) for rows in self._chunks())
        self._bytes = array.dtype == np.uint8 and self._white == 255
        self._bytes = self._bytes or all(np.abs(each - np.rint(each)).max() <= slack for each in levels)

    def __getitem__(self, rows: NDArray[Any] | slice) -> NDArray[Any]:
        raw = self._raw(rows)
        if not self._bytes:
            return np.ascontiguousarray((raw.astype(np.float64) / self._white).clip(0, 1), np.float32)
        levels = raw if self._white == 255 and raw.dtype == np.uint8 else np.rint(raw * (255 / self._white))
        return np.ascontiguousarray(levels, np.uint8)

    def split(self, labels: NDArray[np.int64]) -> Split:
        chunks = (self[rows] for rows in self._chunks())
        whole = Chunked(np.dtype(np.uint8 if self._bytes else np.float32), (len(labels), *self.shape), chunks)
        return Split(self, labels, digest(whole, labels))

    def _raw(self, rows: NDArray[Any] | slice) -> NDArray[Any]:
        images = self._array[rows].reshape(-1, *self._stored_shape).transpose(self._axes)[:, :3]
        images = images.astype(np.float32) if images.dtype == np.float16 else images
        return images[:, ::-1] if self._bgr else images

    def _chunks(self) -> Iterator[slice]:
        step = max(1, VALUES_PER_CHUNK // math.prod(self.shape))
        return (slice(start, start + step) for start in range(0, self._array.shape[0], step))

    def _white_level(self, title: str) -> int:
        ends = np.array([(images.min(), images.max()) for images in map(self._raw, self._chunks())], float)
        low, high = ends.min(), ends.max()
        if not np.isfinite(ends).all():
            raise HarnessError(f"The images of {title} hold NaN or infinite values. Remove or repair those images.")
        is_float = self._array.dtype.kind == "f"
        white = 1 if high <= 1 + OVERSHOOT else 65535 if high > 255 and not is_float else 255
        if low < -OVERSHOOT * white:
            raise HarnessError(
                f"The images of {title} range from {low:.3g} to {high:.3g}, so they are already standardised and a "
                "budget would not be in pixel units. Save them in [0, 1] or 0-255, and let the model standardise: "
                "set model.mean and model.std, or model.range=[-1,1]."
            )
        if high > white * (1 + OVERSHOOT) or (white > 1 and high < white / 12):
            raise HarnessError(
                f"The images of {title} range from {low:.3g} to {high:.3g}, which is none of [0, 1], 0-255 and "
                "16 bits. Save them in [0, 1]; model.range, model.mean and model.std give the model its own scale."
            )
        return white


def _layout(shape: tuple[int, ...], layout: str | None, title: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """One image's shape with a channel axis, and the transposition of a batch of those to NCHW."""
    first, last = (0, 1, 2, 3), (0, 3, 1, 2)
    image = shape[1:]
    if not shape or not all(shape):
        raise HarnessError(f"{title} holds no images. Save an array of N images.")
    if len(image) == 1 and (side := math.isqrt(image[0])) ** 2 == image[0] and side > 1:
        return (1, side, side), first
    if len(image) == 2:
        return (1, *image), first
    ends = {"nchw": image[0], "nhwc": image[2]} if len(image) == 3 else {}
    fitting = [name for name, channels in ends.items() if channels in CHANNELS and layout in (None, name)]
    if len(fitting) == 1:
        return image, first if fitting == ["nchw"] else last
    if fitting:
        raise HarnessError(
            f"The images of {title} are {shape_text(image)}, so their channels could be first or last. "
            "Set dataset.layout=nchw or nhwc."
        )
    raise HarnessError(
        f"The images of {title} have the shape {shape}{f', which is not {layout}' if layout else ''}. "
        "Save them as N×H×W, N×H×W×C or N×C×H×W, with 1, 3 or 4 channels."
    )
