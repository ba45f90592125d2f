"""Where the Square attack starts and what it tries next, in each norm. Every row has squares of its own."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.attacks.noise import gaussian_rows
from harness.protocol.distances import L2, TINY
from harness.protocol.threat import Box

# The first squares cover this share of the image, and the share halves after each of these numbers of queries.
FIRST_SHARE = 0.8
HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
SCHEDULE = 10_000
# In L2, the start consists of square tiles, this many to the image's shorter side.
TILES = 5
# A move takes this many uniform numbers for its two places and its orientation, and then one for each channel.
PLACEMENT_DRAWS = 5
# A start uses the first draws of a row's noise.
START_DRAWS = 2


@dataclass(frozen=True)
class Moves(ABC):
    """Images are shaped (rows, channels, height, width)."""

    budget: float
    bounds: Box

    @abstractmethod
    def start(self, clean: Tensor, seeds: NDArray[np.uint64]) -> Tensor: ...

    @abstractmethod
    def moved(self, clean: Tensor, points: Tensor, query: int, draws: Tensor) -> Tensor:
        """Return the points with one square changed. This may overwrite them. `query` decides the square's size."""


class LinfMoves(Moves):
    def start(self, clean: Tensor, seeds: NDArray[np.uint64]) -> Tensor:
        stripes = gaussian_rows(seeds, 0, clean[:, :, :1]).sign_()
        return self.bounds.clip_(clean + self.budget * stripes)

    def moved(self, clean: Tensor, points: Tensor, query: int, draws: Tensor) -> Tensor:
        side = min(max(_side(clean, query), 1), *clean.shape[2:])
        window = _window(clean, side, draws[:, 0], draws[:, 1])
        pixels = points.flatten(2)
        originals = clean.flatten(2).gather(2, window)
        change = self.budget * _signs(draws)
        square = self.bounds.clip_(originals + change)
        # A square that is already there would waste the query, so its opposite is tried.
        is_there = ((square - pixels.gather(2, window)).abs_().flatten(1).amax(1) < 1e-3 * self.budget)[:, None, None]
        square = torch.where(is_there, self.bounds.clip_(originals - change), square)
        return pixels.scatter_(2, window, square).view(points.shape)


class L2Moves(Moves):
    def start(self, clean: Tensor, seeds: NDArray[np.uint64]) -> Tensor:
        rows, channels, height, width = clean.shape
        side = max(2, min(height, width) // TILES)
        grid = clean.new_empty(rows, channels, max(1, height // side), max(1, width // side))
        signs = gaussian_rows(seeds, 0, grid).sign_()[:, :, :, None, :, None]
        is_turned = gaussian_rows(seeds, 1, grid[:, :1])[:, :, :, None, :, None] > 0
        bumps = _bumps(side, clean.device)
        tiles = signs * torch.where(is_turned, bumps.T[:, None, :], bumps[:, None, :])
        tiled = tiles.flatten(4, 5).flatten(2, 3)[:, :, :height, :width]
        # Whole tiles are centred, since the border seldom matters.
        down, across = height - tiled.shape[2], width - tiled.shape[3]
        margins = (across // 2, across - across // 2, down // 2, down - down // 2)
        return self._at_the_budget(clean, torch.nn.functional.pad(tiled, margins))

    def moved(self, clean: Tensor, points: Tensor, query: int, draws: Tensor) -> Tensor:
        """Empties one square, and spends what that frees on another."""
        side = max(_side(clean, query), 3)
        side = min(side if side % 2 else side + 1, *clean.shape[2:])
        filled = _window(clean, side, draws[:, 0], draws[:, 1])
        emptied = _window(clean, side, draws[:, 2], draws[:, 3])
        offsets = points.sub_(clean).flatten(2)
        bumps = _bumps(side, clean.device)
        pattern = torch.where(draws[:, 4, None, None] < 0.5, bumps.flatten(), bumps.T.flatten()) * _signs(draws)
        square = _unit(pattern + _unit(offsets.gather(2, filled)))

        before = offsets.square().sum(2, keepdim=True)
        offsets = offsets.scatter_(2, emptied, 0).scatter_(2, filled, 0)
        freed = before - offsets.square().sum(2, keepdim=True)
        # What the bounds have cut off is shared among the channels.
        unused = (self.budget**2 - before.sum(1, keepdim=True)).clamp_min(0) / clean.shape[1]
        offsets.scatter_(2, filled, square * (freed + unused).clamp_min(0).sqrt())
        return self._at_the_budget(clean, offsets.view(clean.shape))

    def _at_the_budget(self, clean: Tensor, offsets: Tensor) -> Tensor:
        return self.bounds.clip_(L2.steepest_(offsets).mul_(self.budget).add_(clean))


MOVES: dict[str, type[Moves]] = {"linf": LinfMoves, "l2": L2Moves}


def _side(images: Tensor, query: int) -> int:
    share = FIRST_SHARE / 2 ** bisect_left(HALVINGS, query)
    return round(math.sqrt(share * images.shape[2] * images.shape[3]))


def _window(images: Tensor, side: int, down: Tensor, across: Tensor) -> Tensor:
    """Return, per row and channel, the flat indices of a square's pixels. `down` and `across` place it, from 0 to 1."""
    _, channels, height, width = images.shape
    corner = (down * (height - side + 1)).long() * width + (across * (width - side + 1)).long()
    steps = torch.arange(side, device=images.device)
    return (corner[:, None, None] + (steps[:, None] * width + steps).flatten()).expand(-1, channels, -1)


def _signs(draws: Tensor) -> Tensor:
    """Return a sign for each row and channel."""
    return (draws[:, PLACEMENT_DRAWS:, None] < 0.5) * 2.0 - 1


def _unit(values: Tensor) -> Tensor:
    return values / values.norm(dim=2, keepdim=True).clamp_min(TINY)


@lru_cache(maxsize=32)
def _bumps(side: int, device: torch.device) -> Tensor:
    """Return a square of length 1 whose upper half rises to a peak, and whose lower half falls to one."""
    halves = [sign * _bump(height, side) for sign, height in ((1, side // 2), (-1, side - side // 2)) if height]
    square = np.concatenate(halves)
    return torch.from_numpy(square / np.linalg.norm(square)).float().to(device, non_blocking=True)


def _bump(height: int, width: int) -> NDArray[np.float64]:
    """Nested rectangles, of which the kth from the centre adds 1 / k²."""
    rings = np.maximum.outer(abs(np.arange(height) - height // 2), abs(np.arange(width) - width // 2))
    additions = 1 / np.arange(1, rings.max() + 2) ** 2
    bump = np.cumsum(additions[::-1])[::-1][rings]
    return bump / np.linalg.norm(bump)
