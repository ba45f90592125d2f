"""A picture of adversarial examples: the original, the change, and the result."""

import importlib.metadata
import io
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from harness.core.budgets import NORM_NAMES
from harness.core.dataset import class_name
from harness.core.examples import Example

# In pixels: the side of a tile, the space between tiles, a caption's height, and the width of the row titles.
TILE = 112
GAP = 8
CAPTION = 20
LEFT = 84
ROW_TITLES = ("original", "change\n(stretched)", "adversarial")


def examples_picture(examples: Sequence[Example], norm: str, class_names: Sequence[str] = ()) -> bytes:
    """A PNG with one column per example."""
    row_height = TILE + CAPTION + GAP
    picture = Image.new("RGB", (LEFT + len(examples) * (TILE + GAP), GAP + 3 * row_height), "white")
    draw = ImageDraw.Draw(picture)
    font = _font()
    for row, title in enumerate(ROW_TITLES):
        draw.text((GAP, GAP + row * row_height + TILE // 2), title, "black", font, anchor="lm")
    for column, example in enumerate(examples):
        change = example.adversarial - example.clean
        label = class_name(class_names, example.label) if class_names else f"class {example.label}"
        cells = (
            (example.clean, f"#{example.sample_id}: {label}"),
            (0.5 + change / (2 * np.abs(change).max(initial=1e-12)), f"{NORM_NAMES[norm]} {example.distance:.3g}"),
            (example.adversarial, f"seen as {class_name(class_names, example.prediction)}"),
        )
        for row, (pixels, caption) in enumerate(cells):
            left = LEFT + column * (TILE + GAP)
            top = GAP + row * row_height
            picture.paste(_tile(pixels), (left, top))
            caption = " ".join(caption.split())
            while draw.textlength(caption, font) > TILE + GAP // 2:
                caption = caption[:-4] + "..."
            draw.text((left + TILE // 2, top + TILE + 3), caption, "black", font, anchor="ma")
    file = io.BytesIO()
    picture.save(file, "PNG")
    return file.getvalue()


def _font() -> ImageFont.FreeTypeFont:
    """Pillow's own has no letters beyond ASCII, which class names may hold."""
    path = importlib.metadata.distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(str(path), 11)


def _tile(pixels: NDArray[np.float32]) -> Image.Image:
    """Channels that are not three colours lie side by side, in grey."""
    levels = np.rint(pixels * 255).astype(np.uint8)
    planes = [levels.transpose(1, 2, 0)] if len(levels) == 3 else list(levels)
    across = math.ceil(math.sqrt(len(planes)))
    tile = Image.new("RGB", (TILE, TILE), "white")
    side = max(1, TILE // across)
    for index, plane in enumerate(planes):
        image = Image.fromarray(plane).resize((side, side), Image.Resampling.NEAREST)
        tile.paste(image, (index % across * side, index // across * side))
    return tile
