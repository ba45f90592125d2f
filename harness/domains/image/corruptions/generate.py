"""One corrupted image, from the implementation that suits its size."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.errors import imported
from harness.domains.image.corruptions.small import corrupt_small

# Raised whenever generated images change, so that old and new results are never pooled.
VERSION = 1
# From here on, ImageNet-C's severities fit, and with them the library that implements those.
LARGE_SIDE = 128
# The library draws these two from generators of their own.
TAKE_A_SEED = ("impulse_noise", "glass_blur")


def corrupt(image: NDArray[np.float32], kind: str, severity: int, seed: int) -> NDArray[np.uint8]:
    """Corrupt an image of CHW floats into CHW bytes, which is what the published sets hold too."""
    if len(image) not in (1, 3):
        # These bands are not colours, so each is a grey image. One seed moves them alike; noise is each band's own.
        step = 1 if kind.endswith("_noise") else 0
        bands = [corrupt(band[None], kind, severity, seed + step * index) for index, band in enumerate(image)]
        return np.concatenate(bands)
    picture = image.transpose(1, 2, 0).astype(np.float64)
    implementation = _corrupt_large if min(picture.shape[:2]) >= LARGE_SIDE else corrupt_small
    changed = implementation(picture, kind, severity, seed)
    return np.rint(changed.clip(0, 1) * 255).astype(np.uint8).transpose(2, 0, 1)


def _corrupt_large(picture: NDArray[Any], kind: str, severity: int, seed: int) -> NDArray[Any]:
    from PIL import Image

    seeds = [seed % 2**32] if kind in TAKE_A_SEED else []
    levels = np.rint(np.broadcast_to(picture, (*picture.shape[:2], 3)) * 255).astype(np.uint8)
    state = np.random.get_state()
    try:
        with warnings.catch_warnings(action="ignore"):
            function = getattr(imported("imagecorruptions.corruptions", "corruptions"), kind)
            np.random.seed(seed % 2**32)
            changed = np.asarray(function(Image.fromarray(levels), severity, *seeds))
    finally:
        np.random.set_state(state)
    return (changed if picture.shape[2] == 3 else changed.mean(2, keepdims=True)) / 255
