"""Pictures of adversarial examples: the original, the change, and the result."""

import importlib.metadata
import io
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from harness.core.examples import Example, Gallery
from harness.core.visible import visible
from harness.domains.image.threats import THREATS

# In pixels: the side of a tile, the space between tiles, a caption's height, and the width of the row titles.
TILE = 112
GAP = 8
CAPTION = 20
LEFT = 84
ROW_TITLES = ("original", "change\n(stretched)", "adversarial")
EXAMPLES_ACROSS = 8


def example_images(example: Example, norm: str | None) -> dict[str, bytes]:
    """Give each image a PNG of its own, so that a page can lay them out for its width."""
    labels = (title.replace("\n", " ") for title in ROW_TITLES)
    return {label: _png(_tile(pixels)) for label, (pixels, _) in zip(labels, _cells(example, norm, ()), strict=False)}


def gallery_picture(galleries: Sequence[Gallery], class_names: Sequence[str]) -> bytes:
    """A PNG with each gallery under its title."""
    parts = []
    for gallery in galleries:
        parts += [_heading(gallery.title)] if gallery.title else []
        for start in range(0, len(gallery.examples), EXAMPLES_ACROSS):
            parts.append(_strip(gallery.examples[start : start + EXAMPLES_ACROSS], gallery.norm, class_names))
    picture = Image.new("RGB", (max(part.width for part in parts), sum(part.height for part in parts)), "white")
    top = 0
    for part in parts:
        picture.paste(part, (0, top))
        top += part.height
    return _png(picture)


def _heading(title: str) -> Image.Image:
    font = _font(14)
    title = " ".join(visible(title).split())
    heading = Image.new("RGB", (math.ceil(font.getlength(title)) + 2 * GAP, CAPTION + GAP), "white")
    ImageDraw.Draw(heading).text((GAP, GAP), title, "black", font)
    return heading


def _strip(examples: Sequence[Example], norm: str | None, class_names: Sequence[str]) -> Image.Image:
    """Draw one column per example. Without a norm they are clean errors, which have only the original."""
    titles = ROW_TITLES if norm else ROW_TITLES[:1]
    above = CAPTION if norm else 2 * CAPTION
    row_height = above + TILE + GAP
    picture = Image.new("RGB", (LEFT + len(examples) * (TILE + GAP), GAP + len(titles) * row_height), "white")
    draw = ImageDraw.Draw(picture)
    font = _font(11)
    for row, title in enumerate(titles):
        draw.text((GAP, GAP + row * row_height + above + TILE // 2), title, "black", font, anchor="lm")
    for column, example in enumerate(examples):
        for row, (pixels, captions) in enumerate(_cells(example, norm, class_names)):
            left = LEFT + column * (TILE + GAP)
            top = GAP + row * row_height + above
            picture.paste(_tile(pixels), (left, top))
            text = "\n".join(_shortened(caption, font) for caption in captions)
            draw.text((left + TILE // 2, top - 3), text, "black", font, anchor="md", align="center")
    return picture


def _cells(
    example: Example, norm: str | None, class_names: Sequence[str]
) -> list[tuple[NDArray[np.float32], list[str]]]:
    """Return each image of a column with the lines of its caption, from the top."""
    label = example.label_name(class_names) if class_names else f"class {example.label}"
    original = f"#{example.sample_id}: {label}"
    result = f"seen as {example.prediction_name(class_names)}"
    if not norm:
        return [(example.clean, [original, result])]
    change = example.adversarial - example.clean
    return [
        (example.clean, [original]),
        (0.5 + change / (2 * np.abs(change).max(initial=1e-12)), [THREATS[norm](norm).caption(example)]),
        (example.adversarial, [result]),
    ]


def _shortened(caption: str, font: ImageFont.FreeTypeFont) -> str:
    caption = " ".join(visible(caption).split())
    while font.getlength(caption) > TILE + GAP // 2:
        caption = caption[:-4] + "..."
    return caption


def _font(size: int) -> ImageFont.FreeTypeFont:
    """Pillow's own has no letters beyond ASCII, which class names may hold."""
    path = importlib.metadata.distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(str(path), size)


def _png(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "PNG")
    return file.getvalue()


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
