"""Locks between the processes that share a store."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from harness.core.deadline import TimeIsUp, seconds_left
from harness.core.errors import HarnessError
from harness.store.base import Store

logger = logging.getLogger(__name__)

# How much of a key goes into the names of its lock and its checkpoint.
KEY_LENGTH = 24


@contextmanager
def locked(store: Store, key: str, waiting_message: str | None = None) -> Iterator[None]:
    """One process at a time holds the lock that `key` names. The lock ends with its process, however that ends."""
    folder = store.unfinished
    if folder is None:
        yield
        return
    lock = FileLock(folder / f"{key[:KEY_LENGTH]}.lock")
    with write_errors_explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            if waiting_message:
                logger.info(waiting_message)
            left = seconds_left()
            try:
                lock.acquire(timeout=left if math.isfinite(left) else -1, poll_interval=0.2)
            except Timeout:
                raise TimeIsUp from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def write_errors_explained(folder: Path) -> Iterator[None]:
    """Explain a failed write to the folder of locks and checkpoints."""
    try:
        yield
    except OSError as error:
        raise HarnessError(
            f"Cannot write to {folder} ({error.strerror}). Free some space there; the same command then goes on "
            "from its last checkpoint."
        ) from error
