import pytest

from harness.attacks.wrappers.foolbox import foolbox
from harness.training.frameworks.torch import build


@pytest.fixture(scope="module")
def peer(lenet):
    return foolbox.PyTorchModel(build(*lenet).eval(), (0, 1), device="cpu")
