"""Arrays in .npy, .npz and IDX files, read a few rows at a time. Damage raises ValueError."""

import gzip
import math
import os
import tempfile
import weakref
import zipfile
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray

from harness.core.errors import HarnessError

MAX_BYTES = 64 * 10**9
GZIP, ZIP, NPY = b"\x1f\x8b", b"PK", b"\x93NUMPY"
IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


class DiskArray:
    """Takes a stream that stands at the array's first value. A packed one is unpacked to a temporary file."""

    def __init__(
        self, path: Path, stream: IO[bytes], dtype: Any, shape: tuple[int, ...], order: Literal["C", "F"] = "C"
    ) -> None:
        self.dtype, self.shape, self._order = np.dtype(dtype), shape, order
        size = math.prod(shape) * self.dtype.itemsize
        if self.dtype.hasobject:
            raise HarnessError(
                f"{path} holds pickled Python objects, which are not loaded. Save arrays of numbers or of text "
                "(np.stack(images), np.array(names, dtype=str)); for images of mixed sizes, use a folder per class."
            )
        if size > MAX_BYTES:
            raise HarnessError(f"{path} holds an array of over {MAX_BYTES // 10**9} GB. Save a subset of it.")
        if isinstance(stream, gzip.GzipFile | zipfile.ZipExtFile):
            self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115 (closed with this object)
            self._offset = 0
            while self._file.tell() <= size and (chunk := stream.read(1 << 20)):
                self._file.write(chunk)
            self._file.flush()
        else:
            self._file, self._offset = path.open("rb"), stream.tell()
        weakref.finalize(self, self._file.close)
        if os.fstat(self._file.fileno()).st_size < self._offset + size:
            raise ValueError(f"it ends before the {shape} values that it announces")

    def __getitem__(self, rows: NDArray[Any] | slice) -> NDArray[Any]:
        if not all(self.shape):
            return np.zeros(self.shape, self.dtype)
        # Mapped anew each time: pages of a lasting map would add up to the whole file in memory.
        mapped = np.memmap(self._file, self.dtype, "r", self._offset, self.shape or (1,), self._order)
        return np.array(mapped[rows])


def array_names(path: Path) -> list[str]:
    """Of an .npz file; none for a file that holds one array."""
    if not _starts_with(path, ZIP):
        return []
    with zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def open_member(path: Path, name: str) -> DiskArray:
    with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as stream:
        return _from_npy(path, stream)


def open_array(path: Path) -> DiskArray:
    """An .npy or IDX file. The content decides, since browsers unpack a download and keep its name."""
    with _unpacked(path) as stream:
        is_npy = stream.read(len(NPY)) == NPY
        stream.seek(0)
        return _from_npy(path, stream) if is_npy else _from_idx(path, stream)


def is_array_file(path: Path) -> bool:
    return any(_starts_with(path, magic) for magic in (GZIP, ZIP, NPY, *(bytes([0, 0, code]) for code in IDX_TYPES)))


def _unpacked(path: Path) -> Any:
    return gzip.open(path) if _starts_with(path, GZIP) else path.open("rb")


def _from_npy(path: Path, stream: IO[bytes]) -> DiskArray:
    layout = np.lib.format
    read_header = layout.read_array_header_1_0 if layout.read_magic(stream) == (1, 0) else layout.read_array_header_2_0
    shape, fortran, dtype = read_header(stream)
    return DiskArray(path, stream, dtype, shape, "F" if fortran else "C")


def _from_idx(path: Path, stream: IO[bytes]) -> DiskArray:
    magic = stream.read(4)
    if len(magic) < 4 or any(magic[:2]) or magic[2] not in IDX_TYPES:
        raise ValueError("it starts as neither an .npy nor an IDX file does")
    shape = tuple(np.frombuffer(stream.read(4 * magic[3]), ">u4").tolist())
    return DiskArray(path, stream, IDX_TYPES[magic[2]], shape)


def _starts_with(path: Path, magic: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(magic)) == magic
