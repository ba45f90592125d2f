"""Generated images on disk, made once and shared by every model, process and store."""

import math
import os
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.core.errors import HarnessError
from harness.core.paths import cache_folder

LIMIT_VARIABLE = "HARNESS_CACHE_GB"
DEFAULT_GIGABYTES = 2
CHECKSUM_BYTES = 4
PAGE = 4096


def cached_rows(
    key: str, shape: tuple[int, ...], rows: Sequence[int], make: Callable[[list[int]], NDArray[np.uint8]]
) -> NDArray[np.uint8]:
    """Each key has one sparse file with a slot per row. A slot counts only if its checksum holds.

    Processes that race write the same bytes. A cache that cannot be written only costs time.
    """
    path = cache_folder() / "corruptions" / key
    size = math.prod(shape)
    images = np.empty((len(rows), *shape), np.uint8)
    missing = set(range(len(rows)))
    with suppress(OSError), path.open("rb", buffering=0) as file:
        for index, row in enumerate(rows):
            file.seek(row * (CHECKSUM_BYTES + size))
            slot = file.read(CHECKSUM_BYTES + size)
            if slot[:CHECKSUM_BYTES] == _checksum(slot[CHECKSUM_BYTES:], row):
                images[index] = np.frombuffer(slot, np.uint8, offset=CHECKSUM_BYTES).reshape(shape)
                missing.remove(index)
        path.touch()
    if missing:
        absent = sorted(missing)
        images[absent] = make([rows[index] for index in absent])
        with suppress(OSError):
            if _make_room(path, len(absent) * (size + 2 * PAGE)):
                path.touch()
                with path.open("r+b", buffering=0) as file:
                    for index in absent:
                        file.seek(rows[index] * (CHECKSUM_BYTES + size))
                        content = images[index].tobytes()
                        file.write(_checksum(content, rows[index]) + content)
    return images


def _checksum(content: bytes, row: int) -> bytes:
    # Never zero, which is what a hole reads as.
    return (zlib.crc32(content, row) | 1).to_bytes(CHECKSUM_BYTES)


def _limit() -> float:
    typed = os.environ.get(LIMIT_VARIABLE) or DEFAULT_GIGABYTES
    with suppress(ValueError):
        if float(typed) >= 0:
            return float(typed) * 10**9
    raise HarnessError(f"{LIMIT_VARIABLE}={typed} is not valid. Set it to a number of gigabytes, or 0 for no cache.")


def _make_room(path: Path, needed: int) -> bool:
    """Delete the files that were used longest ago. False if even that would not do."""
    limit = _limit()
    path.parent.mkdir(parents=True, exist_ok=True)
    files = sorted(((file, file.stat()) for file in path.parent.iterdir()), key=lambda pair: pair[1].st_mtime)
    used = {file: getattr(status, "st_blocks", status.st_size / 512) * 512 for file, status in files}
    total = sum(used.values())
    fits = needed + used.pop(path, 0) <= limit
    if fits:
        total += needed
    for file, size in used.items():
        if total <= limit:
            break
        file.unlink(missing_ok=True)
        total -= size
    return fits
