"""The Blacklight detector.

Li, Shan, Wenger, Zhang, Zheng and Zhao 2022, "Blacklight: Scalable Defense for Neural Networks against Query-Based
Black-Box Attacks", https://arxiv.org/abs/2006.14042
"""

from array import array
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from harness.core.errors import HarnessError
from harness.models.classifier import Detector, History

LEVELS = 255
STEP = 50
WINDOW = 20
# Most of an MNIST digit is background, so short windows would be alike in different images.
MNIST_WINDOW = 50
MNIST_SHAPE = (1, 28, 28)
HASHES_KEPT = 50
# It is odd, so that it has an inverse modulo 2 ** 64.
BASE = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class Blacklight(Detector):
    # A query is flagged if it shares more hashes than this with an earlier one.
    threshold: int

    def empty_history(self) -> History:
        return _Fingerprints(self.threshold)


class _Fingerprints(History):
    def __init__(self, threshold: int) -> None:
        self._threshold = threshold
        self._seen: list[frozenset[int]] = []
        # By hash: the numbers of the queries that had it.
        self._holders: defaultdict[int, array[int]] = defaultdict(lambda: array("i"))

    def add(self, batch: Tensor) -> list[bool]:
        flags = []
        for image in batch.detach().cpu().numpy():
            hashes = fingerprint(image)
            holders = [self._holders[value] for value in hashes]
            flags.append(self._has_a_match(hashes, [numbers for numbers in holders if numbers]))
            for numbers in holders:
                numbers.append(len(self._seen))
            self._seen.append(hashes)
        return flags

    def _has_a_match(self, hashes: frozenset[int], holders: list["array[int]"]) -> bool:
        if len(holders) <= self._threshold:
            return False
        # In an attack nearly every earlier query shares hashes, and counting them all would cost ever more.
        latest = {numbers[-1] for numbers in holders}
        if any(len(hashes & self._seen[number]) > self._threshold for number in latest):
            return True
        _, shared = np.unique(np.frombuffer(b"".join(holders), np.intc), return_counts=True)
        return bool(shared.max() > self._threshold)


def fingerprint(image: NDArray[np.float32]) -> frozenset[int]:
    """The largest hashes of the windows of the salted and quantised image, which has its channels first."""
    window = MNIST_WINDOW if image.shape == MNIST_SHAPE else WINDOW
    if image.size < window + HASHES_KEPT - 1:
        raise HarnessError(
            f"defence=detector needs images of at least {window + HASHES_KEPT - 1} values, and these have {image.size}."
        )
    powers, inverses = _powers(image.size)
    # A polynomial hash, whose value for every window follows from one running sum.
    sums = np.zeros(image.size + 1, np.uint64)
    np.cumsum((quantised(image) + np.uint64(1)) * powers, out=sums[1:])
    hashes = (sums[window:] - sums[:-window]) * inverses[: image.size - window + 1]
    hashes ^= hashes >> np.uint64(32)
    hashes *= np.uint64(BASE)
    return frozenset(np.partition(hashes, -HASHES_KEPT)[-HASHES_KEPT:].tolist())


def quantised(image: NDArray[np.float32]) -> NDArray[np.uint64]:
    """Flat, and pixel by pixel."""
    salted = np.fmax(image.transpose(1, 2, 0).ravel(), 0).clip(max=1) * LEVELS + _salt(image.size)
    salted -= np.float32(LEVELS) * (salted >= LEVELS)
    return np.rint(salted / STEP).astype(np.uint64)


@lru_cache(maxsize=4)
def _salt(size: int) -> NDArray[np.float32]:
    """Return the salt, which no attack reads. It is the same in every run, so that results can be reused."""
    return np.random.default_rng(0).random(size, np.float32) * LEVELS


@lru_cache(maxsize=4)
def _powers(size: int) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """Return the powers of the base and of its inverse."""
    return np.full(size, BASE, np.uint64).cumprod(), np.full(size, pow(BASE, -1, 2**64), np.uint64).cumprod()
