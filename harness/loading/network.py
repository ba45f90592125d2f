"""A loaded model as its author defined it, before it is fitted to the harness's inputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from harness.errors import HarnessError
from harness.models.origin import Interface, Layout

Function = Callable[[Tensor], Tensor]
Access = Literal["gradients", "scores", "labels"]


@dataclass(frozen=True, kw_only=True)
class Network:
    framework: str
    function: Function
    # Makes a function that returns what went into the last softmax or sigmoid, if the graph shows that.
    before_activation: Callable[[], Function | None] = lambda: None
    # With the batch axis, where the file declares it.
    input_shape: tuple[int | None, ...] | None = None
    usual_layout: Layout = "nchw"
    # What the file says of its own preprocessing.
    interface: Interface = Interface()  # noqa: RUF009 (immutable)
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (immutable)
    has_own_threads: bool = False
    # Its weights, for a model that no file identifies.
    state: Callable[[], list[Any]] = list


def chosen_output(outputs: Any, wanted: int | str | None) -> Any:
    """The scores among whatever a model returns."""
    if hasattr(outputs, "_asdict"):
        outputs = outputs._asdict()
    if isinstance(outputs, list) and outputs and not hasattr(outputs[0], "shape"):
        return np.array(outputs)
    if not isinstance(outputs, Mapping | tuple | list):
        return outputs
    named = dict(outputs) if isinstance(outputs, Mapping) else dict(enumerate(outputs))
    if wanted is None:
        matrices = [key for key, value in named.items() if len(getattr(value, "shape", ())) == 2]
        fitting = ["logits"] if "logits" in named else matrices or list(named)
    else:
        fitting = [key for index, key in enumerate(named) if wanted in (index, key)]
    if len(fitting) != 1:
        raise HarnessError(
            f"The model has the outputs {', '.join(map(str, named))}. Set model.output to the one with class scores."
        )
    return named[fitting[0]]


def untrusted(what: str) -> HarnessError:
    return HarnessError(f"{what}, and loading that can run any code. If you trust its source, add trust=true.")
