"""CIFAR-10: the binary and the Python edition, unpacked or not, wherever torchvision and Keras keep them."""

import io
import pickle
import tarfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.data.dataset import Split, SplitName
from harness.data.files import Download, fetch, find, reading, verified

DOWNLOAD = Download(
    "cifar-10-binary.tar.gz", "c32a1d4ab5d03f1284b67883e8d87530", ("https://www.cs.toronto.edu/~kriz/",)
)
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
BATCH_SHAPE = (10_000, 1 + 3 * 32 * 32)


def read_cifar10(data_dir: Path, split: SplitName) -> Split:
    source = find(data_dir, (f"{folder}/{layout}" for layout in LAYOUTS for folder in (".", "cifar10")))
    if source is None:
        fetch([DOWNLOAD], data_dir)
        source = data_dir / DOWNLOAD.name
    read = _read_folder if source.is_dir() else _read_archive
    records = np.concatenate(read(source, BATCHES[split]))
    pixels = np.ascontiguousarray(records[:, 1:]).reshape(-1, 3, 32, 32)
    return verified(Split(pixels, records[:, 0].astype(np.int64)), HASHES[split], "CIFAR-10", source)


def _read_folder(folder: Path, batches: list[str]) -> list[NDArray[np.uint8]]:
    records = []
    for batch in batches:
        path = folder / (f"{batch}.bin" if folder.name.endswith("-bin") else batch)
        with reading(path):
            records.append(_decode(path.name, path.read_bytes()))
    return records


def _read_archive(path: Path, batches: list[str]) -> list[NDArray[np.uint8]]:
    records = {}
    with reading(path), tarfile.open(path) as archive:
        for member in archive:
            name = PurePosixPath(member.name)
            if name.stem in batches and (file := archive.extractfile(member)):
                records[name.stem] = _decode(name.name, file.read())
        return [records[batch] for batch in batches]


def _decode(name: str, content: bytes) -> NDArray[np.uint8]:
    """One row per image: its label, then its pixels."""
    if name.endswith(".bin"):
        return np.frombuffer(content, np.uint8).reshape(BATCH_SHAPE)
    batch = _ArrayUnpickler(io.BytesIO(content), encoding="latin1").load()
    batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in batch.items()}
    return np.column_stack([np.asarray(batch["labels"], np.uint8), batch["data"]]).reshape(BATCH_SHAPE)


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
