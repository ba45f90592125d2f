"""Writing a file so that a failure leaves the old one as it was."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

# Leaves room for a prefix and a suffix within the 255 bytes of a file's name.
NAME_CHARACTERS_KEPT = 50


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended well.

    As with a plain write, a symbolic link is followed, an old file keeps its permissions, and a new one gets the
    usual ones.
    """
    if path.exists() and not path.is_file():
        # A pipe or a device has no content to lose, and must stay what it is.
        with path.open("wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    partial = target.with_name(f"{_partial_prefix(target)}{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                _copy_permissions(target, partial)
            yield file
            file.flush()
            # Some file systems report a full disk only now.
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(path: Path) -> None:
    """Remove what killed processes left of their writes to `path`. No other process may be writing it."""
    for partial in path.parent.glob(".*.partial"):
        if partial.name.startswith(_partial_prefix(path)):
            partial.unlink(missing_ok=True)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Give a file a second name, which takes no space. Where the file system refuses that, copy it."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _partial_prefix(path: Path) -> str:
    return f".{path.name[:NAME_CHARACTERS_KEPT]}."


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    # Any member of a group may pass a file to that group, but only root may pass it to another owner.
    with suppress(PermissionError):
        if hasattr(os, "chown"):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    # A file system without permissions, such as FAT, refuses this.
    with suppress(PermissionError):
        shutil.copymode(old, new)
