"""One module a framework, imported only when it is used."""

import importlib
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from harness.errors import HarnessError, first_line, suggest
from harness.models.architectures import Architecture
from harness.models.recipe import Recipe
from harness.models.weights import Weights

if TYPE_CHECKING:
    from harness.models.classifier import Classifier

FRAMEWORKS = ("torch", "tensorflow")


class Trainer(Protocol):
    def step(self, inputs: NDArray[np.float32], labels: NDArray[np.int64], lr: float) -> tuple[float, int]:
        """Update on one NCHW batch. Returns its mean loss and how many it got right."""

    def input_gradient(self, inputs: NDArray[np.float32], labels: NDArray[np.int64]) -> NDArray[np.float32]:
        """Of the summed loss, in inference mode."""

    def weights(self) -> Weights: ...


class Framework(Protocol):
    """What a framework's module defines. `device` is `cpu` or `cuda:N`."""

    def gpu_count(self) -> int: ...

    def trainer(self, architecture: Architecture, weights: Weights, recipe: Recipe, device: str) -> Trainer: ...

    def classifier(self, architecture: Architecture, weights: Weights, device: str) -> "Classifier": ...


def load_framework(name: str) -> Framework:
    if name not in FRAMEWORKS:
        raise HarnessError(f"There is no framework {name}. {suggest(name, FRAMEWORKS)}")
    try:
        return cast(Framework, importlib.import_module(f"{__name__}.{name}"))
    except ImportError as error:
        raise HarnessError(f"{name} does not import ({first_line(error)}). Run: pip install {name}") from error


def resolve_device(framework: str, device: str) -> str:
    if device == "cpu":
        return device
    gpus = load_framework(framework).gpu_count()
    if device == "auto":
        return "cuda:0" if gpus else "cpu"
    index = int(device.partition(":")[2] or 0)
    if index >= gpus:
        raise HarnessError(f"device={device} is not there: {framework} sees {gpus} GPUs. Use device=auto.")
    return f"cuda:{index}"
