"""CIFAR-10 and CIFAR-100: either edition, unpacked or not, wherever torchvision and Keras keep them."""

import io
import pickle
import tarfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.dataset import Split, SplitName
from harness.domains.image.data.downloads import Download, balanced, damage_explained, fetch, find, verified
from harness.domains.image.dataset import ImageSplit

MIRRORS = ("https://www.cs.toronto.edu/~kriz/",)
DOWNLOAD = Download("cifar-10-binary.tar.gz", "c32a1d4ab5d03f1284b67883e8d87530", MIRRORS)
HASHES = {
    "train": "9f8cc4398fe0fec42a978c51ab83fac9b196655d58d70ab7f6dee6b5148039f9",
    "test": "172e22b1628e37fb61f56c8c6425f1e58e1f7422abbfed12c07dc33de1c149d7",
}
BATCHES = {"train": [f"data_batch_{number}" for number in range(1, 6)], "test": ["test_batch"]}
LAYOUTS = (
    "cifar-10-batches-bin",
    "cifar-10-batches-py",
    "cifar-10-batches-py-target/cifar-10-batches-py",
    DOWNLOAD.name,
    "cifar-10-python.tar.gz",
    "cifar-10-batches-py.tar.gz",
    "cifar-10-batches-py-target_archive",
)
DOWNLOAD_100 = Download("cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85", MIRRORS)
LAYOUTS_100 = (
    "cifar-100-binary",
    "cifar-100-python",
    "cifar-100-python-target/cifar-100-python",
    "cifar-100-binary.tar.gz",
    DOWNLOAD_100.name,
    "cifar-100-python-target_archive",
)
SIZES_100 = {"train": 50_000, "test": 10_000}
VALUES = 3 * 32 * 32


def read_cifar10(data_dir: Path, split: SplitName) -> Split:
    source = _found_or_fetched(data_dir, "cifar10", LAYOUTS, DOWNLOAD)
    return verified(_read(source, BATCHES[split], 10_000), HASHES[split], "CIFAR-10", source)


def read_cifar100(data_dir: Path, split: SplitName) -> Split:
    """Read CIFAR-100 with its 100 fine labels."""
    source = _found_or_fetched(data_dir, "cifar100", LAYOUTS_100, DOWNLOAD_100)
    return balanced(_read(source, [split], SIZES_100[split]), SIZES_100[split], 100, "CIFAR-100", source)


def _found_or_fetched(data_dir: Path, name: str, layouts: tuple[str, ...], download: Download) -> Path:
    if source := find(data_dir, (f"{folder}/{layout}" for layout in layouts for folder in (".", name))):
        return source
    fetch([download], data_dir)
    return data_dir / download.name


def _read(source: Path, batches: list[str], batch_size: int) -> Split:
    read = _read_folder if source.is_dir() else _read_archive
    records = np.concatenate(read(source, batches, batch_size))
    pixels = np.ascontiguousarray(records[:, -VALUES:]).reshape(-1, 3, 32, 32)
    return ImageSplit(pixels, records[:, -VALUES - 1].astype(np.int64))


def _read_folder(folder: Path, batches: list[str], batch_size: int) -> list[NDArray[np.uint8]]:
    records = []
    for batch in batches:
        path = folder / (f"{batch}.bin" if folder.name.endswith(("-bin", "-binary")) else batch)
        with damage_explained(path):
            records.append(_decode(path.name, path.read_bytes(), batch_size))
    return records


def _read_archive(path: Path, batches: list[str], batch_size: int) -> list[NDArray[np.uint8]]:
    records = {}
    with damage_explained(path), tarfile.open(path) as archive:
        for member in archive:
            name = PurePosixPath(member.name)
            if name.stem in batches and (file := archive.extractfile(member)):
                records[name.stem] = _decode(name.name, file.read(), batch_size)
        return [records[batch] for batch in batches]


def _decode(name: str, content: bytes, batch_size: int) -> NDArray[np.uint8]:
    """Return a row per image: CIFAR-100's coarse label if the file has one, the label, then the pixels."""
    if name.endswith(".bin"):
        records = np.frombuffer(content, np.uint8).reshape(batch_size, -1)
    else:
        batch = _ArrayUnpickler(io.BytesIO(content), encoding="latin1").load()
        batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in batch.items()}
        records = np.column_stack([np.asarray(batch.get("fine_labels") or batch["labels"], np.uint8), batch["data"]])
    if len(records) != batch_size or records.shape[1] - VALUES not in (1, 2):
        raise ValueError(f"it does not hold {batch_size:,} images")
    return records


class _ArrayUnpickler(pickle.Unpickler):
    """The Python edition is pickled. This rebuilds NumPy arrays from it and runs nothing else."""

    ALLOWED = frozenset(
        {
            ("numpy", "ndarray"),
            ("numpy", "dtype"),
            ("numpy._core.multiarray", "_reconstruct"),
            ("numpy._core.numeric", "_frombuffer"),
            ("_codecs", "encode"),
        }
    )

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if (module, name) not in self.ALLOWED:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return super().find_class(module, name)
