"""The one random order of the test split, and its fixed blocks."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from harness.core.dataset import Split
from harness.core.errors import HarnessError
from harness.core.seeds import keyed_seeds
from harness.core.specs import SampleCount

BLOCK_SIZE = 100
# The first blocks are smaller, so that asking for a few samples is quick.
FIRST_BLOCK_STARTS = (0, 25, 50, 75, 125, 175, 225)
# Covers the samples that other models of a later comparison get wrong.
RESERVE_SHARE = 0.05
# A metered model is asked about at most this many samples for each correct one that is wanted.
MOST_ASKED_PER_SAMPLE = 4
# Each repeat is logged as a metric, and each try is held in memory at every budget.
MAX_REPEATS = 10_000
MAX_TRIES = 10_000_000


def sample_limit(samples: SampleCount, test_size: int) -> int:
    """Return how many samples a request for `samples` gets from a test split of this size."""
    return test_size if samples == "all" else min(samples, test_size)


def most_positions(samples: int, test_size: int) -> int:
    """Return how far along the order a metered model is searched for so many correct samples."""
    return min(test_size, max(BLOCK_SIZE, MOST_ASKED_PER_SAMPLE * samples))


def require_within_limits(samples: int, repeats: int) -> None:
    """Refuse too large a request. This check is no part of `Protocol`, which must read whatever a store holds."""
    if repeats > MAX_REPEATS:
        raise HarnessError(f"protocol.repeats={repeats} is beyond the limit of {MAX_REPEATS:,}. Ask for fewer.")
    if samples * repeats > MAX_TRIES:
        raise HarnessError(
            f"{samples:,} samples × {repeats:,} repeats are beyond the limit of {MAX_TRIES:,} tries. "
            "Lower protocol.samples or protocol.repeats."
        )


def sample_order(test_size: int, seed: int) -> NDArray[np.int64]:
    """Return the ids of all samples, in a random order."""
    return keyed_seeds("order", seed, np.arange(test_size)).argsort()


def attack_order(split: Split, seed: int) -> NDArray[np.int64]:
    """Return the ids of the samples that an evaluation covers, in the order in which they are attacked."""
    order = sample_order(len(split), seed)
    return order[split.evasion.attacked[order]] if split.evasion else order


def blocks(size: int) -> list[slice]:
    """Return the blocks that cover the first `size` positions of the order."""
    starts = [start for start in FIRST_BLOCK_STARTS if start < size]
    starts += range(3 * BLOCK_SIZE, size, BLOCK_SIZE)
    return [slice(start, stop) for start, stop in pairwise([*starts, size])]
