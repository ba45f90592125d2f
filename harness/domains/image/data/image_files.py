"""Image files as people have them, decoded only when their rows are asked for."""

import logging
import statistics
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps
from PIL.TiffImagePlugin import TiffImageFile

from harness.core.console import progress
from harness.core.dataset import Shape
from harness.core.errors import HarnessError, first_line
from harness.core.hashing import digest, file_digest
from harness.domains.image.dataset import MAX_SIDE
from harness.domains.image.settings import ImageSource

logger = logging.getLogger(__name__)

MAX_PIXELS = 80_000_000
USUAL_PHOTO_SIDE = 224
# Pillow opens more formats, some of them by running another program.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
SIDEWAYS = (5, 6, 7, 8)
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# The shorter side, and the interpolation.
Resize = tuple[int, str]


class ImagePixels:
    """The pixels of image files: upright, and resized and centre-cropped where their size differs."""

    def __init__(self, files: Sequence[str], source: ImageSource) -> None:
        _check_settings(source)
        self._files = files
        self._resize = (source.resize, source.interpolation or "bilinear") if source.resize else None
        sizes, hashes = [], []
        coloured = source.channels is not None
        self.dropped_alpha = False
        changed: dict[str, list[str]] = {}
        with progress("Reading images", len(files)) as bar:
            for file in files:
                with _opened(file) as image:
                    sideways = image.getexif().get(ExifTags.Base.Orientation) in SIDEWAYS
                    sizes.append(image.size if sideways else image.size[::-1])
                    self.dropped_alpha |= _has_fourth_band(image, file, source.channels) and not source.channels
                    change = _change_in_reading(image)
                    if change:
                        changed.setdefault(change, []).append(file)
                    coloured = coloured or _has_colour(image)
                hashes.append(file_digest(Path(file)))
                bar.update()
        for change, affected in changed.items():
            logger.warning(f"{len(affected)} of {len(files)} images, such as {affected[0]}, {change}.")
        height, width = source.size or _common_size(sizes)
        usual_channels = 3 if coloured else 1
        self.shape: Shape = (source.channels or usual_channels, height, width)
        self.hash = digest(hashes, self.shape, *self._resize or ())

    def __getitem__(self, rows: NDArray[Any] | slice) -> NDArray[np.float32]:
        indices = np.arange(len(self._files))[rows]
        return decoded([self._files[index] for index in indices], self.shape, self._resize)


def decoded(files: Sequence[str], shape: Shape, resize: Resize | None = None) -> NDArray[np.float32]:
    """Decode the files as NCHW floats in [0, 1], each fitted to `shape`."""
    channels, height, width = shape
    pixels = np.empty((len(files), *shape), np.float32)
    for position, file in enumerate(files):
        with _opened(file) as stored:
            image = ImageOps.exif_transpose(stored)
            white = 255
            if image.mode.startswith(("I", "F")):
                values = np.asarray(image, np.float32)
                white = 1 if image.mode == "F" else 65535
                if not 0 <= values.min() <= values.max() <= white:
                    raise ValueError(f"its values are outside 0 to {white}")
                image = Image.fromarray(values)
            else:
                image = image.convert(MODES[channels])
            # Each band is resized alone, since Pillow would weight the colours by a fourth band.
            bands = [np.asarray(_fitted(band, height, width, resize), np.float32) for band in image.split()]
        pixels[position] = (np.stack(bands) / np.float32(white)).clip(0, 1)
    return pixels


def is_image(file: Path) -> bool:
    try:
        with _opened(str(file)):
            return True
    except HarnessError:
        return False


def _fitted(band: Image.Image, height: int, width: int, resize: Resize | None) -> Image.Image:
    if resize is None:
        return band if band.size == (width, height) else ImageOps.fit(band, (width, height), Image.Resampling.BICUBIC)
    # As torchvision's Resize and CenterCrop: the longer side is rounded down, and a margin's half to even.
    shorter_side, interpolation = resize
    across, down = (int(shorter_side * side / min(band.size)) for side in band.size)
    if across * down > MAX_PIXELS:
        raise Image.DecompressionBombError
    left = round((across - width) / 2)
    top = round((down - height) / 2)
    resized = band.resize((across, down), Image.Resampling[interpolation.upper()])
    return resized.crop((left, top, left + width, top + height))


def _check_settings(source: ImageSource) -> None:
    if source.channels not in (None, *MODES):
        raise HarnessError(f"Image files have 1, 3 or 4 channels. Save images of {source.channels} as an .npz file.")
    if source.size and max(source.size) > MAX_SIDE:
        raise HarnessError(f"dataset.size is over {MAX_SIDE} pixels a side. Choose a smaller one.")
    if source.resize and not (source.size and max(source.size) <= source.resize <= 2 * MAX_SIDE):
        raise HarnessError(
            f"dataset.resize is at most {2 * MAX_SIDE}, and needs a dataset.size within it to crop, as in "
            "dataset.resize=256 dataset.size=224."
        )
    if source.interpolation and not source.resize:
        raise HarnessError("dataset.interpolation is that of dataset.resize. Add that, or leave it out.")


def _has_fourth_band(image: Image.Image, file: str, channels: int | None) -> bool:
    """Tell whether the image has a fourth band, and refuse a file whose bands cannot be given as asked.

    Pillow opens a TIFF without the bands that it has no mode for.
    """
    readable = len(image.getbands())
    stored = image.tag_v2.get(ExifTags.Base.SamplesPerPixel, 1) if isinstance(image, TiffImageFile) else readable
    is_unnamed_fourth = (stored, image.mode) == (4, "RGB") and channels != 4
    if stored > readable and channels != readable and not is_unnamed_fourth:
        raise HarnessError(
            f"{file} has {stored} bands, of which only {readable} can be read from a TIFF. Save the images as an .npz "
            f"file to keep all, or set dataset.channels={readable} to drop the others."
        )
    if channels == 4 and not image.has_transparency_data:
        raise HarnessError(
            f"dataset.channels=4 needs colours and a fourth band, and {file} is {image.mode}. Set dataset.channels=3, "
            "or save the images as RGBA or as an .npz file."
        )
    return image.mode == "RGBA" or is_unnamed_fourth


def _change_in_reading(image: Image.Image) -> str | None:
    if getattr(image, "is_animated", False):
        return "have several frames or pages, of which the first is read"
    return "are CMYK, and are converted to RGB without a colour profile" if image.mode == "CMYK" else None


@cache
def _known_formats() -> list[str]:
    """List the formats that this Pillow has. An older one fails on the name of a format that it lacks."""
    Image.init()
    return [name for name in FORMATS if name in Image.OPEN]


@contextmanager
def _opened(file: str) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=_known_formats()) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise HarnessError(f"{file} has over {MAX_PIXELS // 10**6} megapixels. Shrink or remove it.") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise HarnessError(
            f"Cannot read the image {file} ({first_line(error)}). Save it again as PNG or JPEG, or remove it. "
            "Images of other bands than grey or colour go in an .npz file."
        ) from error


def _has_colour(image: Image.Image) -> bool:
    if image.mode.startswith(("I", "F")) or image.mode in ("1", "L", "LA"):
        return False
    pixels = np.asarray(image.convert("RGB"))
    return bool((pixels != pixels[..., :1]).any())


def _common_size(sizes: list[tuple[int, int]]) -> tuple[int, int]:
    size, count = Counter(sizes).most_common(1)[0]
    if 2 * count <= len(sizes) or max(size) > MAX_SIDE:
        side = min(USUAL_PHOTO_SIDE, statistics.median_low(map(min, sizes)))
        size = side, side
    changed = len(sizes) - sizes.count(size)
    if changed:
        logger.warning(
            f"{changed} of {len(sizes)} images are resized and cropped to {size[0]}×{size[1]}; see dataset.size."
        )
    return size
