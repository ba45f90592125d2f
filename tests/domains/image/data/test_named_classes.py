import pytest
from torch import nn

import harness
from harness.domains.image.data.named import NAMED
from harness.domains.image.domain import IMAGES
from harness.domains.settings import DataSettings


@pytest.mark.parametrize("name", ["cifar10", "cifar100", "fashion_mnist"])
def test_each_class_has_a_name_of_its_own(name):
    names = IMAGES.data.class_names(DataSettings(name=name))
    assert len(set(names)) == len(names) == NAMED[name][1]
    if name.startswith("cifar"):
        # CIFAR numbers its classes alphabetically.
        assert list(names) == sorted(names)


@pytest.mark.integration
def test_the_names_of_cifar10_are_those_that_come_with_it(real_data):
    published = (real_data / "cifar-10-batches-bin" / "batches.meta.txt").read_text().split()
    assert list(IMAGES.data.class_names(DataSettings(name="cifar10"))) == published


@pytest.mark.integration
def test_a_result_on_cifar10_has_the_names_and_a_model_may_have_further_outputs(real_data):
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 11))
    result = harness.evaluate(model, "cifar10", attack="fgsm", samples=1, min_accuracy=0, data_dir=real_data)
    assert result.class_names[3] == "cat"
