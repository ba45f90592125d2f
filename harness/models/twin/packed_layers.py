"""Dense layers whose weights oneDNN has laid out for its kernels, which gains the most on small batches."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

# A smaller layer gains less than the call costs.
FEWEST_WEIGHTS = 2**16
# The packed weights are a copy.
MOST_BYTES = 2 * 10**9
USUAL_ROWS = 512


class PackedLayers(TorchFunctionMode):
    """A context in which the module computes with packed weights and without gradients. The module is not changed."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        weights = [
            layer.weight
            for layer in module.modules()
            if type(layer) is nn.Linear and layer.weight.is_cpu and layer.weight.dtype == torch.float32
            if layer.weight.numel() >= FEWEST_WEIGHTS
        ]
        if sum(weight.nbytes for weight in weights) > MOST_BYTES:
            weights = []
        pack = torch.ops.mkldnn._reorder_linear_weight
        self._packed: dict[int, Tensor] = {id(weight): pack(weight.detach(), USUAL_ROWS) for weight in weights}
        # The layers that have run on sequences, in the order of their first use.
        self.on_sequences: dict[int, None] = {}
        # Those that compute the first position alone, and give its result for all.
        self.first_position_only: Sequence[int] = ()

    def __bool__(self) -> bool:
        return bool(self._packed)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not nn.functional.linear or len(args) != 3 or id(args[1]) not in self._packed:
            return func(*args, **(kwargs or {}))
        inputs, weight, bias = args
        if inputs.ndim == 3:
            self.on_sequences[id(weight)] = None
        is_shortened = id(weight) in self.first_position_only
        used = inputs[:, :1].contiguous() if is_shortened else inputs
        outputs = torch.ops.mkldnn._linear_pointwise(used, self._packed[id(weight)], bias, "none", [], "")
        return outputs.repeat(1, inputs.shape[1], 1) if is_shortened else outputs
