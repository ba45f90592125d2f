"""A network whose layers a prover can read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from harness.models.classifier import Reader
from harness.models.network import Function


@dataclass(frozen=True)
class LayerReader(Reader):
    framework: str
    # Gives the model's layers. See `Network.graph`.
    graph: Callable[[], Any]
    # Makes a function of samples, with a row for each, out of a torch function of the model's own inputs.
    feeding: Callable[[Function], Function] = lambda function: function
    # Given the number of outputs: those that `model.classes` keeps.
    columns: Callable[[int], list[int] | slice] = lambda outputs: slice(None)
    # Where that torch function runs.
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (immutable)
