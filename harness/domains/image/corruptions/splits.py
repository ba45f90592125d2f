"""A test split under a corruption. Its images are fixed, like a published set's, so every model gets the same."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.dataset import Shape, Split
from harness.core.deadline import require_time
from harness.core.hashing import digest
from harness.core.seeds import keyed_seeds
from harness.domains.image.corruptions import GENERATED
from harness.domains.image.corruptions.cache import cached_rows
from harness.domains.image.corruptions.generate import VERSION, corrupt
from harness.domains.image.corruptions.published import open_published
from harness.domains.image.dataset import ImageSplit


@dataclass(frozen=True)
class _Generated:
    split: Split
    shape: Shape
    kind: str
    edition = f"{GENERATED}-{VERSION}"

    def images(self, rows: NDArray[Any], severity: int) -> NDArray[Any]:
        def make(rows: list[int]) -> NDArray[np.uint8]:
            images = np.empty((len(rows), *self.shape), np.uint8)
            for position, seed in enumerate(keyed_seeds(self.kind, severity, rows).tolist()):
                require_time()
                (image,) = self.split.inputs(np.array([rows[position]]))
                images[position] = corrupt(image, self.kind, severity, seed)
            return images

        key = digest(self.split.hash, self.kind, severity, self.edition)[:32]
        return cached_rows(key, self.shape, rows.tolist(), make)


@dataclass(frozen=True)
class _Pixels:
    source: Any
    severity: int
    size: int

    def __getitem__(self, rows: NDArray[Any] | slice) -> NDArray[Any]:
        return np.ascontiguousarray(self.source.images(np.arange(self.size)[rows], self.severity))


def edition(split: Split, kind: str, published: str | None) -> str:
    """Say where the images come from, and a version or hash of them."""
    return _source(split, kind, published).edition


def corrupted(split: Split, kind: str, severity: int, published: str | None) -> Split:
    source = _source(split, kind, published)
    content = digest(split.hash, kind, severity, source.edition)
    return ImageSplit(_Pixels(source, severity, len(split)), split.labels, content, split.paths, split.slices)


@lru_cache(maxsize=32)
def _source(split: Split, kind: str, published: str | None) -> Any:
    shape = split.samples[:1].shape[1:]
    return open_published(published, kind, split, shape) if published else _Generated(split, shape, kind)
