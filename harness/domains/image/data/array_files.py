"""Arrays in .npy, .npz and IDX files, read a few rows at a time. Damage raises ValueError."""

import gzip
import math
import os
import tempfile
import weakref
import zipfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray

from harness.core.dataset import shape_text
from harness.core.errors import HarnessError

MAX_BYTES = 64 * 10**9
GZIP = b"\x1f\x8b"
ZIP = b"PK"
NPY = b"\x93NUMPY"
IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
Order = Literal["C", "F"]


class DiskArray:
    """An array in an open file, which is closed with this object."""

    def __init__(
        self, file: IO[bytes], offset: int, dtype: np.dtype[Any], shape: tuple[int, ...], order: Order = "C"
    ) -> None:
        self.dtype = dtype
        self.shape = shape
        self._file = file
        self._offset = offset
        self._order = order
        weakref.finalize(self, file.close)
        if os.fstat(file.fileno()).st_size < offset + math.prod(shape) * dtype.itemsize:
            raise ValueError(f"it ends before the {shape} values that it announces")

    def __getitem__(self, rows: NDArray[Any] | slice) -> NDArray[Any]:
        if not all(self.shape):
            return np.zeros(self.shape, self.dtype)
        # The file is mapped anew each time: pages of a lasting map would add up to the whole file in memory.
        mapped = np.memmap(self._file, self.dtype, "r", self._offset, self.shape or (1,), self._order)
        return np.array(mapped[rows])


def spooled(rows: Iterator[NDArray[Any]]) -> DiskArray:
    """Write one or more rows of one shape and type to a temporary file, as they arrive."""
    first = next(rows)
    count = 0
    file = tempfile.TemporaryFile()  # noqa: SIM115 (the array closes it)
    try:
        for row in chain([first], rows):
            if (row.shape, row.dtype) != (first.shape, first.dtype):
                raise HarnessError(
                    f"Image {count} is {shape_text(row.shape)} of {row.dtype}, and the first is "
                    f"{shape_text(first.shape)} of {first.dtype}. Give all images one shape and type."
                )
            count += 1
            if count * row.nbytes > MAX_BYTES:
                raise HarnessError(f"The data holds over {MAX_BYTES // 10**9} GB, or never ends. Give a subset of it.")
            file.write(row.tobytes())
        file.flush()
    except BaseException:
        file.close()
        raise
    return DiskArray(file, 0, first.dtype, (count, *first.shape))


def array_names(path: Path) -> list[str]:
    """List the arrays of an .npz file. A file that holds one array has no names."""
    if not _starts_with(path, ZIP):
        return []
    with zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def open_member(path: Path, name: str) -> DiskArray:
    with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as stream:
        return _from_npy(path, stream)


def open_array(path: Path) -> DiskArray:
    """Open an .npy or IDX file. The content decides which, since browsers unpack a download and keep its name."""
    with _unpacked(path) as stream:
        is_npy = stream.read(len(NPY)) == NPY
        stream.seek(0)
        return _from_npy(path, stream) if is_npy else _from_idx(path, stream)


def is_array_file(path: Path) -> bool:
    """Tell an array from a list of images, either of which may be packed by gzip."""
    with _unpacked(path) as stream:
        return bool(stream.read(len(NPY)).startswith((ZIP, NPY, *(bytes([0, 0, code]) for code in IDX_TYPES))))


def _unpacked(path: Path) -> Any:
    return gzip.open(path) if _starts_with(path, GZIP) else path.open("rb")


def _from_npy(path: Path, stream: IO[bytes]) -> DiskArray:
    layout = np.lib.format
    read_header = layout.read_array_header_1_0 if layout.read_magic(stream) == (1, 0) else layout.read_array_header_2_0
    shape, fortran, dtype = read_header(stream)
    return _from_stream(path, stream, dtype, shape, "F" if fortran else "C")


def _from_idx(path: Path, stream: IO[bytes]) -> DiskArray:
    magic = stream.read(4)
    if len(magic) < 4 or any(magic[:2]) or magic[2] not in IDX_TYPES:
        raise ValueError("it starts as neither an .npy nor an IDX file does")
    shape = tuple(np.frombuffer(stream.read(4 * magic[3]), ">u4").tolist())
    return _from_stream(path, stream, np.dtype(IDX_TYPES[magic[2]]), shape, "C")


def _from_stream(
    path: Path, stream: IO[bytes], dtype: np.dtype[Any], shape: tuple[int, ...], order: Order
) -> DiskArray:
    """Open the array at whose first value the stream stands. A packed stream is unpacked to a temporary file."""
    size = math.prod(shape) * dtype.itemsize
    if dtype.hasobject:
        raise HarnessError(
            f"{path} holds pickled Python objects, which are not loaded. Save arrays of numbers or of text "
            "(np.stack(images), np.array(names, dtype=str)); for images of mixed sizes, use a folder per class."
        )
    if size > MAX_BYTES:
        raise HarnessError(f"{path} holds an array of over {MAX_BYTES // 10**9} GB. Save a subset of it.")
    if not isinstance(stream, gzip.GzipFile | zipfile.ZipExtFile):
        return DiskArray(path.open("rb"), stream.tell(), dtype, shape, order)
    file = tempfile.TemporaryFile()  # noqa: SIM115 (the array closes it)
    try:
        while file.tell() <= size and (chunk := stream.read(1 << 20)):
            file.write(chunk)
        file.flush()
    except BaseException:
        file.close()
        raise
    return DiskArray(file, 0, dtype, shape, order)


def _starts_with(path: Path, magic: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(magic)) == magic
