"""A model that is a Python function of batches. It can only be asked, so it has no gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.core.errors import HarnessError
from harness.models.network import Network, chosen_output


def from_callable(
    predict: Callable[[Any], Any], for_python: Callable[[Tensor], Any], output: int | str | None, **declared: Any
) -> Network:
    """`predict` takes a batch as `for_python` makes it, and returns scores or labels."""

    def function(inputs: Tensor) -> Any:
        return as_tensor(chosen_output(predict(for_python(inputs)), output))

    return Network(framework="python", function=function, model=predict, **declared)


def as_tensor(outputs: Any) -> Any:
    """Names stay a NumPy array."""
    if isinstance(outputs, Tensor):
        return outputs.detach().cpu()
    array = np.array(outputs)
    if array.dtype == object:
        array = np.array(array.tolist())
    if array.dtype.kind in "US":
        return array.astype(str)
    if array.dtype.kind not in "buif":
        raise HarnessError(
            f"The model returns {type(array.flat[0]).__name__} objects. Return an array of scores or of labels."
        )
    return torch.from_numpy(array)
