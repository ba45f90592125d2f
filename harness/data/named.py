"""The datasets that can be asked for by name."""

import os
from functools import lru_cache, partial
from pathlib import Path

from platformdirs import user_cache_path

from harness.data.cifar10 import read_cifar10
from harness.data.dataset import Dataset
from harness.data.mnist import read_mnist, read_mnist_5k
from harness.errors import HarnessError, suggest

NAMED = {
    "mnist_5k": ((1, 28, 28), 10, read_mnist_5k),
    "mnist": ((1, 28, 28), 10, read_mnist),
    "cifar10": ((3, 32, 32), 10, read_cifar10),
}


def open_dataset(name: str, data_dir: str | None = None) -> Dataset:
    if name not in NAMED:
        raise HarnessError(f"There is no dataset {name}. {suggest(name, NAMED)}")
    folder = data_dir or os.environ.get("HARNESS_DATA_DIR") or user_cache_path("harness")
    return _open(name, Path(folder).expanduser().absolute())


@lru_cache(maxsize=len(NAMED))
def _open(name: str, folder: Path) -> Dataset:
    shape, classes, read = NAMED[name]
    return Dataset(name, shape, classes, partial(read, folder))
