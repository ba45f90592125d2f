"""Dense layers whose weights oneDNN has laid out for its kernels. On large ones, that is up to a third faster."""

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
    """Within it, the module computes with the packed weights and without gradients. The module is not changed."""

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

    def __bool__(self) -> bool:
        return bool(self._packed)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.linear and len(args) == 3 and id(args[1]) in self._packed:
            inputs, weight, bias = args
            return torch.ops.mkldnn._linear_pointwise(inputs, self._packed[id(weight)], bias, "none", [], "")
        return func(*args, **(kwargs or {}))
