"""Seeds that depend on what is being computed, never on what ran before or beside it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from harness.core.hashing import digest


def keyed_seeds(*keys: str | ArrayLike) -> NDArray[np.uint64]:
    """Mix texts, integers and integer arrays, elementwise, with the SplitMix64 finaliser."""
    state: NDArray[Any] = np.zeros(1, np.uint64)
    for key in keys:
        number = int(digest(key)[:16], 16) if isinstance(key, str) else key
        state = state + np.asarray(number).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
    return state
