"""Convolution and pooling with margins that differ on the two sides of an axis, as ONNX and TensorFlow have them."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

# For each axis after the channels: the margins before and after it.
Margins = Sequence[tuple[int, int]]


def same_margins(images: Tensor, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Margins:
    """Return the margins that give one result for each stride. An odd pixel comes last."""
    totals = (
        max(0, (side - 1) // stride * stride + (size - 1) * dilation + 1 - side)
        for side, size, stride, dilation in zip(images.shape[2:], kernel, strides, dilations, strict=True)
    )
    return [(total // 2, total - total // 2) for total in totals]


def convolved(
    images: Tensor, weight: Tensor, bias: Tensor | None, margins: Margins, strides: Sequence[int], *rest: object
) -> Tensor:
    """`rest` are the dilations and the number of groups."""
    images, padding = _evened(images, margins)
    return getattr(functional, f"conv{len(margins)}d")(images, weight, bias, strides, padding, *rest)


def max_pooled(images: Tensor, kernel: Sequence[int], margins: Margins, strides: Sequence[int], ceil: bool) -> Tensor:
    # A window that reaches into the margin also holds the edge, so copies of that change no maximum.
    images, padding = _evened(images, margins, "replicate")
    return getattr(functional, f"max_pool{len(margins)}d")(images, kernel, strides, padding, ceil_mode=ceil)


def averaged(
    images: Tensor, kernel: Sequence[int], margins: Margins, strides: Sequence[int], ceil: bool, counts_margins: bool
) -> Tensor:
    def pooled(values: Tensor) -> Tensor:
        values, padding = _evened(values, margins)
        return getattr(functional, f"avg_pool{len(margins)}d")(values, kernel, strides, padding, ceil)

    return pooled(images) if counts_margins else pooled(images) / pooled(torch.ones_like(images[:1]))


def flat_margins(margins: Margins) -> list[int]:
    """Return them as `torch.nn.functional.pad` takes them."""
    return [size for pair in reversed(margins) for size in pair]


def _evened(images: Tensor, margins: Margins, mode: str = "constant") -> tuple[Tensor, list[int]]:
    """Return the images, and the padding that is left to the operator."""
    if all(before == after for before, after in margins):
        return images, [before for before, _ in margins]
    return functional.pad(images, flat_margins(margins), mode), [0] * len(margins)
