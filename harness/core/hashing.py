"""Content hashes that identify data, models and settings."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Chunked:
    """An array that arrives a few rows at a time. It hashes as the whole array would."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    chunks: Iterable[NDArray[Any]]


def digest(*parts: NDArray[Any] | Chunked | object) -> str:
    """SHA-256 over arrays (type, shape and content) and JSON-like values."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            part = Chunked(part.dtype, part.shape, [part])
        if isinstance(part, Chunked):
            state.update(f"{part.dtype.str}{part.shape}".encode())
            for chunk in part.chunks:
                state.update(np.ascontiguousarray(chunk).data)
        else:
            state.update(json.dumps(part, sort_keys=True).encode())
        state.update(b"\0")
    return state.hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
