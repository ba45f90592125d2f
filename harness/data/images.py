"""Image files as people have them, decoded only when their rows are asked for."""

import statistics
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from harness.console import progress, say
from harness.data.dataset import MAX_SIDE, Shape
from harness.data.source import DataSource
from harness.errors import HarnessError, first_line
from harness.hashing import digest, file_digest

MAX_PIXELS = 80_000_000
USUAL_PHOTO_SIDE = 224
# Pillow opens more, some of them by running another program.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
SIDEWAYS = (5, 6, 7, 8)


class ImagePixels:
    """Upright, without alpha, and resized by the shorter side and centre-cropped where the size differs."""

    def __init__(self, files: Sequence[str], source: DataSource) -> None:
        self._files = files
        sizes, hashes, coloured = [], [], source.channels is not None
        with progress("Reading images", len(files)) as bar:
            for file in files:
                with _opened(file) as image:
                    sideways = image.getexif().get(ExifTags.Base.Orientation) in SIDEWAYS
                    sizes.append(image.size if sideways else image.size[::-1])
                    coloured = coloured or _has_colour(image)
                hashes.append(file_digest(Path(file)))
                bar.update()
        height, width = source.size or _common_size(sizes)
        if max(height, width) > MAX_SIDE:
            raise HarnessError(f"dataset.size is over {MAX_SIDE} pixels a side. Choose a smaller one.")
        self.shape: Shape = (source.channels or (3 if coloured else 1), height, width)
        self.hash = digest(hashes, self.shape)

    def __getitem__(self, rows: NDArray[Any] | slice) -> NDArray[np.float32]:
        indices = np.arange(len(self._files))[rows]
        pixels = np.empty((len(indices), *self.shape), np.float32)
        for position, index in enumerate(indices):
            pixels[position] = decoded(self._files[index], self.shape)
        return pixels


def decoded(file: str, shape: Shape) -> NDArray[np.float32]:
    channels, height, width = shape
    with _opened(file) as stored:
        image, white = ImageOps.exif_transpose(stored), 255
        if image.mode.startswith(("I", "F")):
            values, white = np.asarray(image, np.float32), 1 if image.mode == "F" else 65535
            if not 0 <= values.min() <= values.max() <= white:
                raise ValueError(f"its values are outside 0 to {white}")
            image = Image.fromarray(values)
        else:
            image = image.convert("RGB" if channels == 3 else "L")
        if image.size != (width, height):
            image = ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)
        scaled = (np.asarray(image, np.float32) / np.float32(white)).clip(0, 1)
    return np.broadcast_to(scaled.transpose(2, 0, 1) if scaled.ndim == 3 else scaled, shape)


@contextmanager
def _opened(file: str) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise HarnessError(f"{file} has over {MAX_PIXELS // 10**6} megapixels. Shrink or remove it.") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise HarnessError(
            f"Cannot read the image {file} ({first_line(error)}). Save it again as PNG or JPEG, or remove it."
        ) from error


def _has_colour(image: Image.Image) -> bool:
    if image.mode.startswith(("I", "F", "L", "1")):
        return False
    pixels = np.asarray(image.convert("RGB"))
    return bool((pixels != pixels[..., :1]).any())


def _common_size(sizes: list[tuple[int, int]]) -> tuple[int, int]:
    size, count = Counter(sizes).most_common(1)[0]
    if 2 * count <= len(sizes) or max(size) > MAX_SIDE:
        side = min(USUAL_PHOTO_SIDE, statistics.median_low(map(min, sizes)))
        size = side, side
    if changed := sum(each != size for each in sizes):
        say(f"{changed} of {len(sizes)} images are resized and cropped to {size[0]}×{size[1]}; see dataset.size.")
    return size
