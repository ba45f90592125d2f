"""Pooling, resizing and reductions, in which each result is a weighted sum or the extreme of a group of entries."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from harness.attacks.proofs.reading.builder import Builder, Entries, in_any_order
from harness.attacks.proofs.values import Value

VALUES_PER_CALL = 2**22


def windows_of(apply: Callable[[Tensor], Tensor], images: Entries, like: Tensor) -> tuple[Entries, Tensor]:
    """Return each result's window of pixels on a new last axis, and their weights.

    The operator itself shows its windows, on images with one lit pixel, so its rules for edges are kept. A short window
    is filled up with its first pixel, at a weight of 0.
    """
    sides = images.ids.shape[-2:]
    size = math.prod(sides)
    results = apply(like.new_zeros(1, 1, *sides)).numel()
    found = []
    for pixels in torch.arange(size).split(max(1, VALUES_PER_CALL // max(size, results))):
        lit = torch.zeros(len(pixels), size, dtype=like.dtype).scatter_(1, pixels[:, None], 1)
        responses = apply(lit.view(1, -1, *sides).to(like.device)).cpu().reshape(len(pixels), results)
        rows, reached = responses.nonzero(as_tuple=True)
        found.append((reached, pixels[rows], responses[rows, reached].double()))
    reached, pixels, weights = map(torch.cat, zip(*found, strict=True))
    order, counts = reached.argsort(stable=True), reached.bincount(minlength=results)[:, None]
    slots = torch.arange(int(counts.max()))
    is_used = slots < counts
    places = order[(counts.cumsum(0) - counts + slots * is_used).clamp_max(len(order) - 1)]
    return images.moved(lambda tensor: tensor.flatten(-2)[..., pixels[places]]), weights[places] * is_used


def weighted_sums(builder: Builder, groups: Entries, weights: Tensor) -> Tensor:
    """Return the ids of the sums over the last axis. `weights` are those of the last axes, and repeat over the rest."""
    size = groups.ids.shape[-1]

    def rule(value: Value) -> Value:
        weighted = value * weights.flatten().repeat(len(value) // weights.numel())
        return weighted if size == 1 else weighted.dense_by_row(torch.ones(1, size))

    whole = groups.moved(lambda tensor: tensor.flatten(-weights.ndim))
    return builder.by_group(rule, whole, weights.numel() // size)


def extremes(builder: Builder, groups: Entries, name: str = "maximum") -> Tensor:
    """Return the ids of the `maximum` or `minimum` over the last axis, which is taken in pairs."""
    while (size := groups.ids.shape[-1]) > 1:
        half = size // 2
        first, second, rest = groups[..., :half], groups[..., half : 2 * half], groups[..., 2 * half :]
        ids, differ = first.ids.clone(), first.ids != second.ids
        if differ.any():
            ids[differ] = builder.each(in_any_order(getattr(Value, name)), first[differ], second[differ])
        values = getattr(torch, name)(first.values, second.values)
        groups = Entries(torch.cat([ids, rest.ids], -1), torch.cat([values, rest.values], -1))
    return groups.ids
