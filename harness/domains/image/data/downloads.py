"""Finding, downloading and checking the files of a published dataset."""

import hashlib
import os
import pickle
import tarfile
import tempfile
import urllib.request
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

import numpy as np

from harness.core.console import progress
from harness.core.dataset import Split
from harness.core.errors import HarnessError, first_line

TIMEOUT_SECONDS = 20
DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    KeyError,
    zlib.error,
    zipfile.BadZipFile,
    tarfile.TarError,
    pickle.UnpicklingError,
)


@dataclass(frozen=True)
class Download:
    name: str
    md5: str
    mirrors: tuple[str, ...]


def find(data_dir: Path, relative_paths: Iterable[str]) -> Path | None:
    """Return the first path that exists. `datasets/` is tried too, so `data_dir=~/.keras` works."""
    candidates = (root / path for path in relative_paths for root in (data_dir, data_dir / "datasets"))
    return next((path for path in candidates if path.exists()), None)


def fetch(downloads: Sequence[Download], folder: Path) -> None:
    """Download the missing files. A file gets its name only once it is whole and its checksum holds."""
    for download in downloads:
        if (folder / download.name).exists():
            continue
        for mirror in download.mirrors:
            try:
                _fetch_one(mirror + download.name, download.md5, folder / download.name)
                break
            except (OSError, HTTPException, ValueError) as error:
                cause = first_line(error)
        else:
            missing = [file for file in downloads if not (folder / file.name).exists()]
            addresses = "".join(f"\n  {file.mirrors[0]}{file.name}" for file in missing)
            raise HarnessError(
                f"Could not download {download.name} ({cause}). Set data_dir to a folder that holds the "
                f"dataset, or put these files in {folder}:{addresses}"
            )


def _fetch_one(url: str, md5: str, target: Path) -> None:
    with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
        target.parent.mkdir(parents=True, exist_ok=True)
        size = int(response.headers.get("Content-Length", 0)) or None
        checksum = hashlib.md5(usedforsecurity=False)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            partial = Path(scratch, target.name)
            with partial.open("wb") as file, progress(f"Downloading {target.name}", size) as bar:
                while chunk := response.read(1 << 20):
                    file.write(chunk)
                    checksum.update(chunk)
                    bar.update(len(chunk))
            if checksum.hexdigest() != md5:
                raise ValueError("its checksum is wrong")
            partial.replace(target)


@contextmanager
def damage_explained(path: Path, fix: str = "or delete it to have it downloaded again") -> Iterator[None]:
    """Name the file when it cannot be parsed."""
    try:
        yield
    except DAMAGE as error:
        raise HarnessError(
            f"{path} is damaged or cut short ({first_line(error)}). Replace it with a whole copy, {fix}."
        ) from error


def verified(split: Split, expected_hash: str, title: str, *sources: Path) -> Split:
    """Check the decoded content, which is the same in every layout. Fashion-MNIST has MNIST's file names."""
    if split.hash != expected_hash:
        raise HarnessError(
            f"The content of {' and '.join(map(os.fspath, sources))} is not the published {title}. "
            "Replace it with the original, or set data_dir to another folder."
        )
    return split


def balanced(split: Split, samples: int, classes: int, title: str, source: Path) -> Split:
    """Check a dataset whose decoded hash is not on record: it has the published size, and equal classes."""
    if np.bincount(split.labels).tolist() != [samples // classes] * classes:
        raise HarnessError(
            f"The content of {source} is not the published {title}, which has {samples // classes:,} samples of each "
            f"of {classes} classes. Replace it with the original, or set data_dir to another folder."
        )
    return split
