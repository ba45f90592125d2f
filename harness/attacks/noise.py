"""Noise that belongs to a row, at the cost of a copy."""

from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.core.seeds import keyed_seeds

WINDOWS = 1 << 20
BELOW_ONE = 1 - 1e-6


def gaussian_rows(seeds: NDArray[np.uint64], draw: int, like: Tensor) -> Tensor:
    """Standard normal noise shaped as `like`, a function of each row's seed and of `draw` alone.

    A generator per row would cost as much as a small model does. Each draw is instead a random
    window of one fixed table; windows at different offsets are uncorrelated.
    """
    return _rows(seeds, draw, like, is_uniform=False)


def uniform_rows(seeds: NDArray[np.uint64], draw: int, like: Tensor) -> Tensor:
    """Return noise as `gaussian_rows` does, but uniform in [0, 1)."""
    return _rows(seeds, draw, like, is_uniform=True)


def _rows(seeds: NDArray[np.uint64], draw: int, like: Tensor, *, is_uniform: bool) -> Tensor:
    offsets = (keyed_seeds(seeds, draw) % WINDOWS).astype(np.int64)
    windows = _windows(like[0].numel(), like.device, is_uniform)
    return windows.index_select(0, torch.from_numpy(offsets).to(like.device, non_blocking=True)).view(like.shape)


@lru_cache(maxsize=8)
def _windows(size: int, device: torch.device, is_uniform: bool) -> Tensor:
    table = torch.from_numpy(np.random.default_rng(0).standard_normal(WINDOWS + size, dtype=np.float32)).to(device)
    return (torch.special.ndtr(table).clamp_max_(BELOW_ONE) if is_uniform else table).unfold(0, size, 1)
