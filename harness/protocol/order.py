"""The one random order of the test split, and its fixed blocks."""

from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator

from harness.core.errors import HarnessError
from harness.core.fields import Count, Seed, Settings
from harness.core.seeds import keyed_seeds

BLOCK_SIZE = 100
# The first blocks are smaller, so that asking for a few samples is quick.
FIRST_BLOCK_STARTS = (0, 25, 50, 75, 125, 175, 225)
# Covers the samples that other models of a later comparison get wrong.
RESERVE_SHARE = 0.05
# Each repeat is logged as a metric, and each try is held in memory at every budget.
MAX_REPEATS = 10_000
MAX_TRIES = 10_000_000


def _sample_count(value: Any) -> Any:
    if value != "all" and (type(value) is not int or value < 1):
        raise ValueError("it should be a whole number from 1 up, or all")
    return value


SampleCount = Annotated[int | Literal["all"], BeforeValidator(_sample_count)]


class Protocol(Settings):
    samples: SampleCount = 1000
    repeats: Count = 10
    seed: Seed = 0


def sample_limit(samples: SampleCount, test_size: int) -> int:
    return test_size if samples == "all" else min(samples, test_size)


def require_within_limits(samples: int, repeats: int) -> None:
    """For a request. It is no part of `Protocol`, which must read whatever a store holds."""
    if repeats > MAX_REPEATS:
        raise HarnessError(f"protocol.repeats={repeats} is beyond the limit of {MAX_REPEATS:,}. Ask for fewer.")
    if samples * repeats > MAX_TRIES:
        raise HarnessError(
            f"{samples:,} samples × {repeats:,} repeats are beyond the limit of {MAX_TRIES:,} tries. "
            "Lower protocol.samples or protocol.repeats."
        )


def sample_order(test_size: int, seed: int) -> NDArray[np.int64]:
    return keyed_seeds("order", seed, np.arange(test_size)).argsort()


def blocks(size: int) -> list[slice]:
    """The blocks that cover the first `size` positions of the order."""
    edges = (*FIRST_BLOCK_STARTS, *range(3 * BLOCK_SIZE, size, BLOCK_SIZE))
    return [slice(*pair) for pair in pairwise([*(edge for edge in edges if edge < size), size])]
