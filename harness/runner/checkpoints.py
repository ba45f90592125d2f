"""Unfinished work on disk, so that the same command goes on where it stopped."""

import io
import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from harness.core.writing import remove_partials, replacing
from harness.store.base import Store
from harness.store.locks import KEY_LENGTH, locked, write_errors_explained
from harness.store.models import NPZ_DAMAGE

logger = logging.getLogger(__name__)


class Checkpoint:
    """Some arrays and a little JSON, replaced whole. Without a path it keeps nothing."""

    def __init__(self, path: Path | None) -> None:
        self._path = path

    def load(self) -> tuple[dict[str, Any], dict[str, Any]] | None:
        """The notes and the arrays that were last saved, if any."""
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
            with write_errors_explained(self._path.parent), replacing(self._path) as file:
                np.savez(file, notes=np.array(json.dumps(notes)), **arrays)

    def discard(self) -> None:
        if self._path:
            with suppress(OSError):
                self._path.unlink()

    def remove_partials(self) -> None:
        """Remove what killed processes left half written. The caller must hold the lock."""
        if self._path:
            with suppress(OSError):
                remove_partials(self._path)


def checkpoint_of(store: Store, key: str) -> Checkpoint:
    folder = store.unfinished
    return Checkpoint(folder / f"{key[:KEY_LENGTH]}.npz" if folder else None)


@contextmanager
def exclusively(store: Store, key: str, title: str) -> Iterator[Checkpoint]:
    """One process at a time does the work that `key` names. The block gets that work's checkpoint."""
    with locked(store, key, f"{title}: waiting for another job that is doing the same work"):
        checkpoint = checkpoint_of(store, key)
        checkpoint.remove_partials()
        yield checkpoint
