"""A few digits, as arrays and as files."""

from pathlib import Path

import pytest
from PIL import Image

from harness.domains.image.dataset import ImageSplit


@pytest.fixture(scope="module")
def few(digits):
    return ImageSplit(digits.test.pixels[::25].copy(), digits.test.labels[::25])


@pytest.fixture
def folder(few):
    for row, (image, label) in enumerate(zip(few.pixels, few.labels, strict=True)):
        Path("images", str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(f"images/{label}/{row:02}.png")
    return Path("images")
