"""The corruptions for images too small for ImageNet's severities. Each takes HWC floats in [0, 1]."""

import io
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

Picture = NDArray[Any]
# Lengths below are in pixels of an image this wide, and grow with a wider one.
REFERENCE_SIDE = 32


def gaussian_noise(image: Picture, random: Generator, spread: float) -> Picture:
    return image + spread * random.standard_normal(image.shape)


def shot_noise(image: Picture, random: Generator, photons: float) -> Picture:
    return random.poisson(image * photons) / photons


def impulse_noise(image: Picture, random: Generator, share: float) -> Picture:
    draws = random.random(image.shape)
    return np.where(draws < share, draws < share / 2, image)


def defocus_blur(image: Picture, random: Generator, radius: float) -> Picture:
    return ndimage.convolve(image, _disc(radius * _scale(image))[..., None], mode="mirror")


def glass_blur(image: Picture, random: Generator, level: tuple[float, float]) -> Picture:
    """Blur, let a share of the pixels take a neighbour's value, and blur again."""
    blur, share = level
    reach = round(_scale(image))
    offsets = random.integers(-reach, reach + 1, (2, *image.shape[:2])) * (random.random(image.shape[:2]) < share)
    return _blurred(_displaced(_blurred(image, blur), offsets), blur)


def motion_blur(image: Picture, random: Generator, length: float) -> Picture:
    return _smeared(image, length * _scale(image), random.uniform(-45, 45))


def zoom_blur(image: Picture, random: Generator, most: float) -> Picture:
    down, across = (_zooms(side, most) for side in image.shape[:2])
    return (down[:, None] @ image.transpose(2, 0, 1) @ across[:, None].mT).mean(0).transpose(1, 2, 0)


def snow(image: Picture, random: Generator, level: tuple[float, float, float]) -> Picture:
    share, length, haze = level
    flakes = (random.random((*image.shape[:2], 1)) < share / _scale(image)).astype(float)
    streaks = _smeared(flakes, length * _scale(image), random.uniform(45, 135)) * (1 + length) * 0.8
    whitened = np.maximum(image, 1.5 * image.mean(2, keepdims=True) + 0.5)
    return image + haze * (whitened - image) + streaks


def frost(image: Picture, random: Generator, level: tuple[float, float]) -> Picture:
    """The published sets overlay photographs. This is ridges of noise under a patchy veil."""
    kept, cover = level
    ridges = (1 - np.abs(2 * _clouds(image, random, 1.0) - 1)) ** 6
    ice = 0.25 + 0.75 * (0.3 + ridges) * _clouds(image, random, 1.8)
    return kept * image + cover * ice * (np.array([0.9, 0.97, 1.0]) if image.shape[2] == 3 else 1)


def fog(image: Picture, random: Generator, level: tuple[float, float]) -> Picture:
    density, smoothness = level
    return (image + density * _clouds(image, random, smoothness)) * image.max() / (image.max() + density)


def brightness(image: Picture, random: Generator, lift: float) -> Picture:
    """Raise HSV's value, and keep hue and saturation."""
    value = image.max(2, keepdims=True)
    return np.where(value > 0, image / np.maximum(value, 1e-9), 1) * np.minimum(value + lift, 1)


def contrast(image: Picture, random: Generator, kept: float) -> Picture:
    mean = image.mean((0, 1))
    return mean + kept * (image - mean)


def elastic_transform(image: Picture, random: Generator, shift: float) -> Picture:
    width = 3 * _scale(image)
    field = ndimage.gaussian_filter(random.standard_normal((2, *image.shape[:2])), (0, width, width))
    return _displaced(image, field / np.sqrt(np.mean(field**2)) * shift * _scale(image))


def pixelate(image: Picture, random: Generator, kept: float) -> Picture:
    from PIL import Image

    whole = _as_image(image)
    coarse = whole.resize([max(1, int(side * kept)) for side in whole.size], Image.Resampling.BOX)
    return np.asarray(coarse.resize(whole.size, Image.Resampling.BOX)).reshape(image.shape) / 255


def jpeg_compression(image: Picture, random: Generator, quality: int) -> Picture:
    from PIL import Image

    file = io.BytesIO()
    _as_image(image).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file)).reshape(image.shape) / 255


# Per kind, five levels for digits and the like, then five for photographs. The latter are CIFAR-10-C's wherever
# the corruption is computed as there. Digits are nearly black and white, and need more to make a difference.
LEVELS: dict[Callable[..., Picture], tuple[tuple[Any, ...], tuple[Any, ...]]] = {
    gaussian_noise: ((0.08, 0.12, 0.18, 0.26, 0.38), (0.04, 0.06, 0.08, 0.09, 0.10)),
    shot_noise: ((25, 12, 5, 2, 1), (500, 250, 100, 75, 50)),
    impulse_noise: ((0.03, 0.06, 0.09, 0.17, 0.27), (0.01, 0.02, 0.03, 0.05, 0.07)),
    defocus_blur: ((1, 1.5, 2, 2.5, 3.2), (0.7, 0.9, 1.1, 1.4, 1.8)),
    glass_blur: (
        ((0.3, 0.2), (0.4, 0.4), (0.5, 0.6), (0.7, 0.8), (1, 1)),
        ((0.25, 0.15), (0.3, 0.3), (0.4, 0.5), (0.4, 0.7), (0.4, 1)),
    ),
    motion_blur: ((1, 2, 3, 4, 5.5), (1, 1.5, 2, 2.5, 3)),
    zoom_blur: ((1.1, 1.2, 1.35, 1.5, 1.7), (1.05, 1.1, 1.15, 1.2, 1.25)),
    snow: (
        ((0.01, 1, 0.1), (0.02, 1.5, 0.2), (0.03, 2, 0.3), (0.04, 2.5, 0.35), (0.055, 3, 0.45)),
        ((0.005, 1, 0.05), (0.012, 1.5, 0.1), (0.018, 2, 0.1), (0.022, 2.5, 0.15), (0.03, 3, 0.2)),
    ),
    frost: (
        ((1, 0.3), (0.9, 0.45), (0.8, 0.6), (0.7, 0.7), (0.6, 0.8)),
        ((1, 0.15), (1, 0.23), (0.95, 0.35), (0.9, 0.47), (0.8, 0.65)),
    ),
    fog: (
        ((0.3, 2), (0.6, 2), (1, 1.9), (1.5, 1.8), (2, 1.7)),
        ((0.2, 2.4), (0.5, 2.4), (0.75, 2.2), (1, 2), (1.5, 1.8)),
    ),
    brightness: ((0.1, 0.2, 0.3, 0.4, 0.5), (0.05, 0.1, 0.15, 0.2, 0.3)),
    contrast: ((0.6, 0.4, 0.3, 0.2, 0.1), (0.75, 0.5, 0.4, 0.3, 0.15)),
    elastic_transform: ((0.5, 0.9, 1.3, 1.7, 2.1), (0.3, 0.5, 0.75, 1, 1.3)),
    pixelate: ((0.7, 0.55, 0.43, 0.36, 0.29), (0.95, 0.9, 0.85, 0.75, 0.65)),
    jpeg_compression: ((25, 15, 10, 5, 2), (80, 65, 58, 50, 40)),
}
_BY_NAME = {function.__name__: function for function in LEVELS}


def corrupt_small(image: Picture, kind: str, severity: int, seed: int) -> Picture:
    for_digits, for_photographs = LEVELS[_BY_NAME[kind]]
    levels = for_digits if min(image.shape[:2]) < REFERENCE_SIDE else for_photographs
    return _BY_NAME[kind](image, np.random.default_rng(seed), levels[severity - 1])


def _scale(image: Picture) -> float:
    return max(1.0, min(image.shape[:2]) / REFERENCE_SIDE)


def _blurred(image: Picture, width: float) -> Picture:
    return ndimage.gaussian_filter(image, (width * _scale(image),) * 2 + (0,))


def _displaced(image: Picture, offsets: Picture) -> Picture:
    places = np.indices(image.shape[:2]) + offsets
    channels = [ndimage.map_coordinates(band, places, order=1, mode="mirror") for band in image.transpose(2, 0, 1)]
    return np.stack(channels, 2)


def _smeared(image: Picture, length: float, degrees: float) -> Picture:
    """A trail on one side that fades as a Gaussian of that length."""
    reach = int(np.ceil(2.5 * length))
    steps = np.arange(reach + 1)
    kernel = np.zeros((2 * reach + 1, 2 * reach + 1, 1))
    rows = reach + np.rint(steps * np.sin(np.radians(degrees))).astype(int)
    columns = reach + np.rint(steps * np.cos(np.radians(degrees))).astype(int)
    np.add.at(kernel, (rows, columns, 0), np.exp(-0.5 * (steps / length) ** 2))
    return ndimage.convolve(image, kernel / kernel.sum(), mode="nearest")


def _clouds(image: Picture, random: Generator, smoothness: float) -> Picture:
    """Noise from 0 to 1 whose amplitude falls with that power of the frequency."""
    height, width = image.shape[:2]
    frequencies = np.hypot(np.fft.fftfreq(2 * height)[:, None], np.fft.rfftfreq(2 * width))
    spectrum = np.fft.rfft2(random.standard_normal((2 * height, 2 * width)))
    noise = np.fft.irfft2(spectrum / np.maximum(frequencies, 1 / (2 * height)) ** smoothness)[:height, :width, None]
    return (noise - noise.min()) / max(np.ptp(noise), 1e-9)


@lru_cache(maxsize=16)
def _disc(radius: float) -> Picture:
    """Return a kernel in which each pixel weighs as much as the disc covers of it."""
    side = 2 * int(np.ceil(radius - 0.5)) + 1
    fine = 16
    axis = (np.arange(side * fine) + 0.5) / fine - side / 2
    covered = (np.hypot(axis[:, None], axis) <= radius).reshape(side, fine, side, fine).sum((1, 3))
    return covered / covered.sum()


@lru_cache(maxsize=16)
def _zooms(side: int, most: float) -> Picture:
    """Return one matrix per factor from 1 to `most`, which enlarges an axis about its centre."""
    pixels = np.arange(side)
    centre = (side - 1) / 2
    sources = centre + (pixels - centre) / np.linspace(1, most, 12)[:, None]
    return np.maximum(0, 1 - np.abs(sources[..., None] - pixels))


def _as_image(image: Picture) -> Any:
    from PIL import Image

    levels = np.rint(image * 255).astype(np.uint8)
    return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
