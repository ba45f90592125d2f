"""While a network is fitted, several checks ask it the same. It computes each answer once."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from harness.models.network import Network


@contextmanager
def remembering(network: Network) -> Iterator[Network]:
    """Yield the network with a memory of its outputs. After the block, it computes every call again."""
    memory = _Memory()
    remembered = replace(
        network,
        function=memory.of(network.function),
        with_logits=cache(lambda: (pair := network.with_logits()) and memory.of(pair)),
    )
    try:
        # A served model has a memory of its own, which must see its queries.
        yield network if network.metered else remembered
    finally:
        memory.calls = None


@dataclass
class _Memory:
    # Each call's function, inputs and outputs.
    calls: list[tuple[object, Tensor, Any]] | None = field(default_factory=list)

    def of(self, function: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
        def remembered(inputs: Tensor) -> Any:
            if self.calls is None or torch.is_grad_enabled():
                return function(inputs)
            for called, earlier, outputs in self.calls:
                if called is function and earlier.dtype == inputs.dtype and torch.equal(earlier, inputs):
                    return outputs
            # A model may overwrite its inputs, or write its next outputs over these.
            given = inputs.clone()
            outputs = _copied(function(inputs))
            self.calls.append((function, given, outputs))
            return outputs

        return remembered


def _copied(outputs: Any) -> Any:
    """A model that turns gradients on for itself returns tensors with a graph, which `deepcopy` refuses."""
    if isinstance(outputs, tuple):
        return tuple(map(_copied, outputs))
    return outputs.detach().clone() if isinstance(outputs, Tensor) else copy.deepcopy(outputs)
