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
    offsets = (keyed_seeds(seeds, draw) % WINDOWS).astype(np.int64)
    windows = _windows(like[0].numel(), like.device)
    return windows.index_select(0, torch.from_numpy(offsets).to(like.device, non_blocking=True)).view(like.shape)


def uniform_rows(seeds: NDArray[np.uint64], draw: int, like: Tensor) -> Tensor:
    """Return noise as `gaussian_rows` does, but uniform in [0, 1)."""
    return torch.special.ndtr(gaussian_rows(seeds, draw, like)).clamp_max_(BELOW_ONE)


@lru_cache(maxsize=4)
def _windows(size: int, device: torch.device) -> Tensor:
    table = np.random.default_rng(0).standard_normal(WINDOWS + size, dtype=np.float32)
    return torch.from_numpy(table).to(device).unfold(0, size, 1)
