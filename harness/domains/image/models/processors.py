"""A Hugging Face image processor as differentiable steps.

Its settings mean something else in each family of models, so none is read here. The processor is run on test
images instead, and the steps that are derived from those must then reproduce it on noise.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from harness.core.errors import HarnessError
from harness.domains.image.settings import ImageInterface
from harness.models.network import Function

PROBE_SIDE = 64
# In grey levels. The processor rounds to whole levels after each axis.
MEAN_TOLERANCE = 1.0
LARGEST_TOLERANCE = 8.0
# Lines on a background, with room for an interpolation to overshoot either.
BACKGROUND = 40
LINE = 220
# How far Lanczos, the widest kernel, reaches on both sides together.
KERNEL_WIDTH = 6
UNMATCHED = (
    "The model's image processor does more than resize, crop, pad and normalise, so the harness cannot reproduce it. "
    "Put the model and its preprocessing into a module, and name that in model.factory."
)


class MeasuredProcessor:
    def __init__(self, process: Callable[[Image.Image], Tensor | None], channels: int) -> None:
        """`process` makes the model's input of one image, without a batch axis."""
        self._process = process
        self._channels = channels
        self._resizer = cache(self._measure_resizing)
        shape = (channels, PROBE_SIDE, PROBE_SIDE)
        self._black = _centre(self._run(torch.zeros(shape)))
        self._span = _centre(self._run(torch.full(shape, 255))) - self._black
        if not (self._span > 0).all():
            raise HarnessError(UNMATCHED)
        first_channel = torch.zeros(shape)
        first_channel[0] = 255
        self._bgr = bool(self._levels(first_channel, flip=False).mean((1, 2)).argmax() > 0)

        sizes = {self._run(torch.zeros(channels, side, side)).shape[1:] for side in (PROBE_SIDE, PROBE_SIDE + 16)}
        # What it makes of square images. None if that depends on the image.
        self.size = tuple(sizes.pop()) if len(sizes) == 1 else None

    @property
    def interface(self) -> ImageInterface:
        """The processor's scale, normalisation and order of channels. Seven digits are all that float32 holds."""
        mean = (-self._black / self._span).flatten().tolist()
        std = (1 / self._span).flatten().tolist()
        return ImageInterface(
            bgr=self._bgr,
            mean=tuple(float(f"{value:.7g}") for value in mean),
            std=tuple(float(f"{value:.7g}") for value in std),
        )

    @property
    def crops(self) -> bool:
        """Whether it would change an image that has the model's size already."""
        return self.size is not None and not self._reproduces(lambda images: images, *self.size)

    def resize(self, images: Tensor) -> Tensor:
        return self._resizer(*images.shape[2:])(images)

    def resize_unless_sized(self, images: Tensor) -> Tensor:
        return images if images.shape[2:] == self.size else self.resize(images)

    def _measure_resizing(self, height: int, width: int) -> Function:
        if (height, width) == self.size and not self.crops:
            self._resizer(height + 8, width + 8)
            return lambda images: images
        size = self._run(torch.zeros(self._channels, height, width)).shape[1:]

        def bilinear(images: Tensor) -> Tensor:
            return torch.nn.functional.interpolate(images, size, mode="bilinear", antialias=True)

        if self._reproduces(bilinear, height, width):
            return bilinear
        shape = (self._channels, height, width)
        rows = _axis_weights(lambda profile: self._levels(profile[:, None].expand(shape))[0, :, size[1] // 2], height)
        columns = _axis_weights(lambda profile: self._levels(profile.expand(shape))[0, size[0] // 2], width)

        def measured(images: Tensor) -> Tensor:
            across = (images @ columns.T.to(images.device)).clamp(0, 1)
            return (rows.to(images.device) @ across).clamp(0, 1)

        if not self._reproduces(measured, height, width):
            raise HarnessError(UNMATCHED)
        return measured

    def _reproduces(self, resize: Function, height: int, width: int) -> bool:
        noise = torch.randint(256, (self._channels, height, width), generator=torch.Generator().manual_seed(0))
        ours = 255 * resize(noise[None] / 255)[0]
        theirs = self._levels(noise)
        if ours.shape != theirs.shape:
            return False
        errors = (ours - theirs).abs()
        return bool(errors.mean() <= MEAN_TOLERANCE and errors.max() <= LARGEST_TOLERANCE)

    def _levels(self, levels: Tensor, *, flip: bool = True) -> Tensor:
        """Process an image, and turn the result back into grey levels and the image's order of channels."""
        result = (255 * (self._run(levels) - self._black) / self._span).float()
        return result.flip(0) if flip and self._bgr else result

    def _run(self, levels: Tensor) -> Tensor:
        array = np.ascontiguousarray(levels.permute(1, 2, 0).squeeze(2).numpy(), np.uint8)
        result = self._process(Image.fromarray(array))
        if result is None or result.shape[:-2] != (self._channels,):
            raise HarnessError(UNMATCHED)
        return result.double()


def _centre(image: Tensor) -> Tensor:
    """Return one pixel per channel, away from any padding."""
    return image[:, image.shape[1] // 2, image.shape[2] // 2, None, None]


def _axis_weights(respond: Callable[[Tensor], Tensor], side: int) -> Tensor:
    """Measure how much each pixel of an axis adds to each resized one. `respond` resizes a row of grey levels.

    A ramp shows roughly where each resized pixel comes from. Combs of lines, set so far apart that a resized pixel
    sees only one of them, then give the weights.
    """
    centres = respond(torch.linspace(0, 255, side).round()) * (side - 1) / 255
    stride = max(1.0, side / len(centres))
    period = math.ceil(KERNEL_WIDTH * stride + side / 64) + 3
    weights = torch.zeros(len(centres), side)
    background = respond(torch.full((side,), BACKGROUND))
    for first in range(min(period, side)):
        lines = torch.arange(first, side, period)
        comb = torch.full((side,), BACKGROUND).index_fill(0, lines, LINE)
        nearest = lines[(lines - centres[:, None]).abs().argmin(1)]
        weights[torch.arange(len(centres)), nearest] = (respond(comb) - background).round()
    # Padding has no weights, and stays black.
    return weights / weights.sum(1, keepdim=True).clamp_min(1)
