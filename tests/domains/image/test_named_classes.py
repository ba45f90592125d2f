import pytest

from harness.core.source import DataSource
from harness.domains.image.data.named import NAMED
from harness.domains.image.domain import IMAGES


@pytest.mark.parametrize("name", ["cifar10", "cifar100", "fashion_mnist"])
def test_each_class_has_a_name_of_its_own(name):
    names = IMAGES.class_names(DataSource(name=name))
    assert len(set(names)) == len(names) == NAMED[name][1]
    if name.startswith("cifar"):
        # CIFAR numbers its classes alphabetically.
        assert list(names) == sorted(names)


@pytest.mark.integration
def test_the_names_of_cifar10_are_those_that_come_with_it(real_data):
    published = (real_data / "cifar-10-batches-bin" / "batches.meta.txt").read_text().split()
    assert list(IMAGES.class_names(DataSource(name="cifar10"))) == published
