"""The datasets that can be asked for by name."""

import os
from functools import lru_cache, partial
from pathlib import Path

from harness.core.dataset import Dataset
from harness.core.errors import HarnessError, suggest
from harness.core.paths import cache_folder
from harness.core.source import DataSource
from harness.domains.image.data.cifar import read_cifar10, read_cifar100
from harness.domains.image.data.mnist import read_fashion_mnist, read_mnist, read_mnist_5k

NAMED = {
    "mnist_5k": ((1, 28, 28), 10, read_mnist_5k),
    "mnist": ((1, 28, 28), 10, read_mnist),
    "fashion_mnist": ((1, 28, 28), 10, read_fashion_mnist),
    "cifar10": ((3, 32, 32), 10, read_cifar10),
    "cifar100": ((3, 32, 32), 100, read_cifar100),
}


def data_folder(data_dir: str | None) -> Path:
    return Path(data_dir or os.environ.get("HARNESS_DATA_DIR") or cache_folder()).expanduser().absolute()


def open_dataset(name: str, data_dir: str | None = None) -> Dataset:
    if name not in NAMED:
        raise HarnessError(f"There is no dataset {name}. {suggest(name, NAMED)}")
    return _open(name, data_folder(data_dir))


@lru_cache(maxsize=len(NAMED))
def _open(name: str, folder: Path) -> Dataset:
    shape, classes, read = NAMED[name]
    return Dataset(name, DataSource(name=name), shape, classes, partial(read, folder))
