"""One module a framework, imported only when it is used."""

from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np
import yaml
from numpy.typing import NDArray

from harness.core.errors import HarnessError, imported, suggest
from harness.core.model_spec import Recipe
from harness.core.paths import CONF
from harness.training.architectures import Architecture
from harness.training.layers import Numerics
from harness.training.weights import Weights

if TYPE_CHECKING:
    from harness.models.classifier import Classifier

# Each config file names its module; an alias names another's. torch comes first, as the tests' reference.
_NAMES = {yaml.safe_load(path.read_text())["name"] for path in (CONF / "framework").glob("*.yaml")}
FRAMEWORKS = tuple(sorted(_NAMES, reverse=True))


class Trainer(Protocol):
    def step(self, inputs: NDArray[np.float32], labels: NDArray[np.int64], lr: float) -> tuple[float, int]:
        """Update on one NCHW batch. Returns its mean loss and how many it got right."""

    def input_gradient(self, inputs: NDArray[np.float32], labels: NDArray[np.int64]) -> NDArray[np.float32]:
        """Return the gradient of the summed loss, in inference mode."""

    def weights(self) -> Weights: ...

    def state(self) -> list[NDArray[Any]]:
        """Return all that training changes, the optimiser's moments included."""

    def restore(self, state: list[NDArray[Any]]) -> None: ...


class Framework(Protocol):
    """What a framework's module defines. `device` is `cpu` or `cuda:N`."""

    NATIVE_NUMERICS: Numerics

    def gpu_count(self) -> int: ...

    def native_weights(self, architecture: Architecture, seed: int) -> Weights:
        """Return weights as the framework's own layers start."""

    def trainer(self, architecture: Architecture, weights: Weights, recipe: Recipe, device: str) -> Trainer: ...

    def classifier(self, architecture: Architecture, weights: Weights, device: str) -> "Classifier": ...


def load_framework(name: str) -> Framework:
    if name not in FRAMEWORKS:
        raise HarnessError(f"There is no framework {name}. {suggest(name, FRAMEWORKS)}")
    return cast(Framework, imported(f"{__name__}.{name}", name))


def resolve_device(framework: str, device: str) -> str:
    """A black box, which belongs to no framework, takes its inputs on the CPU."""
    if device == "cpu" or framework not in FRAMEWORKS:
        return "cpu"
    gpus = load_framework(framework).gpu_count()
    if device == "auto":
        return "cuda:0" if gpus else "cpu"
    index = int(device.partition(":")[2] or 0)
    if index >= gpus:
        raise HarnessError(f"device={device} is not there: {framework} sees {gpus} GPUs. Use device=auto.")
    return f"cuda:{index}"
