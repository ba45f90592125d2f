"""The datasets that can be asked for by name, and their classes' names."""

import os
from functools import lru_cache, partial
from pathlib import Path

from harness.core.dataset import Dataset
from harness.core.errors import HarnessError, suggest
from harness.core.paths import cache_folder
from harness.domains.image.data.cifar import read_cifar10, read_cifar100
from harness.domains.image.data.mnist import read_fashion_mnist, read_mnist, read_mnist_5k
from harness.domains.image.settings import ImageSource

NAMED = {
    "mnist_5k": ((1, 28, 28), 10, read_mnist_5k),
    "mnist": ((1, 28, 28), 10, read_mnist),
    "fashion_mnist": ((1, 28, 28), 10, read_fashion_mnist),
    "cifar10": ((3, 32, 32), 10, read_cifar10),
    "cifar100": ((3, 32, 32), 100, read_cifar100),
}

# The publishers' names for the classes, in the order of the labels. Digits need no names.
CIFAR_10 = "airplane automobile bird cat deer dog frog horse ship truck"
CIFAR_100 = """
    apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle
    bowl boy bridge bus butterfly camel can castle caterpillar cattle
    chair chimpanzee clock cloud cockroach couch crab crocodile cup dinosaur
    dolphin elephant flatfish forest fox girl hamster house kangaroo keyboard
    lamp lawn_mower leopard lion lizard lobster man maple_tree motorcycle mountain
    mouse mushroom oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree
    plain plate poppy porcupine possum rabbit raccoon ray road rocket
    rose sea seal shark shrew skunk skyscraper snail snake spider
    squirrel streetcar sunflower sweet_pepper table tank telephone television tiger tractor
    train trout tulip turtle wardrobe whale willow_tree wolf woman worm
"""
FASHION_MNIST = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"

NAMED_CLASSES = {
    "cifar10": tuple(CIFAR_10.split()),
    "cifar100": tuple(CIFAR_100.split()),
    "fashion_mnist": tuple(FASHION_MNIST.split(",")),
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
    return Dataset(name, ImageSource(name=name), shape, classes, partial(read, folder))
