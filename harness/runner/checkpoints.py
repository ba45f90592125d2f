"""Unfinished work on disk, so that the same command goes on where it stopped."""

import io
import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from harness.core.errors import HarnessError
from harness.core.writing import remove_partials, replacing
from harness.store.base import Store
from harness.store.models import NPZ_DAMAGE

logger = logging.getLogger(__name__)


class Checkpoint:
    """Some arrays and a little JSON, replaced whole. Without a path it keeps nothing."""

    def __init__(self, path: Path | None) -> None:
        self._path = path

    def load(self) -> tuple[dict[str, Any], dict[str, Any]] | None:
        if not (self._path and self._path.exists()):
            return None
        try:
            with np.load(io.BytesIO(self._path.read_bytes())) as file:
                arrays = dict(file)
            return json.loads(str(arrays.pop("notes"))), arrays
        except (*NPZ_DAMAGE, OSError):
            logger.warning(f"The checkpoint {self._path} is damaged, so its work is done again.")
            return None

    def save(self, notes: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        if self._path:
            with _explained(self._path.parent), replacing(self._path) as file:
                np.savez(file, notes=np.array(json.dumps(notes)), **arrays)

    def discard(self) -> None:
        if self._path:
            with suppress(OSError):
                self._path.unlink()


def checkpoint_of(store: Store, key: str) -> Checkpoint:
    return Checkpoint(store.unfinished / _file_name(key) if store.unfinished else None)


@contextmanager
def exclusively(store: Store, key: str, title: str) -> Iterator[Checkpoint]:
    """One process at a time does the work that `key` names. The lock ends with its process, however that ends."""
    if not (folder := store.unfinished):
        yield Checkpoint(None)
        return
    lock = FileLock(folder / f"{key[:24]}.lock")
    with _explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            logger.info(f"{title}: waiting for another job that is doing the same work")
            lock.acquire(poll_interval=0.2)
    try:
        with suppress(OSError):
            remove_partials(folder / _file_name(key))
        yield checkpoint_of(store, key)
    finally:
        lock.release()


def _file_name(key: str) -> str:
    return f"{key[:24]}.npz"


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HarnessError(
            f"Cannot write to {folder} ({error.strerror}). Free some space there; the same command then goes on "
            "from its last checkpoint."
        ) from error
