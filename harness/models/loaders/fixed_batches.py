"""Running a program that was exported for one batch size on batches of any size."""

import warnings

import torch
from torch import Tensor, fx, nn

from harness.models.loaders.inference_mode import copy_exported
from harness.models.network import chosen_output

RESHAPING = (torch.ops.aten.view.default, torch.ops.aten.reshape.default)
# Of the outputs' spread.
ROUNDING = 1e-4


def for_any_batch_size(
    module: fx.GraphModule, shape: tuple[int | None, ...], dtype: torch.dtype, device: str, output: int | str | None
) -> nn.Module | None:
    """Free the program's batch size. None if it is random, or fixes more in a way that cannot be undone."""
    size, *sides = (side for side in shape if side)
    noise = torch.rand(3 * size, *sides, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    stacked = _Stacked(module, size, output)
    try:
        with torch.no_grad(), warnings.catch_warnings(action="error"):
            expected = stacked(noise.clone())
    except (RuntimeError, ValueError, Warning):
        return None
    freed = _Freed(module, size, output)
    try:
        with torch.no_grad():
            found = freed(noise)
            agrees = found.shape == expected.shape and (found - expected).abs().max() <= ROUNDING * expected.std()
    except (RuntimeError, ValueError, IndexError):
        return stacked
    return freed if agrees else stacked


class _Stacked(nn.Module):
    """A module that runs the program on many of its batches at once."""

    def __init__(self, module: nn.Module, size: int, output: int | str | None) -> None:
        super().__init__()
        self.module = module
        self._size = size
        self._output = output

    def forward(self, inputs: Tensor) -> Tensor:
        padded = torch.cat([inputs, inputs.new_zeros(-len(inputs) % self._size, *inputs.shape[1:])])
        run = torch.vmap(lambda batch: chosen_output(self.module(batch), self._output))
        return run(padded.unflatten(0, (-1, self._size))).flatten(0, 1)[: len(inputs)]


class _Freed(nn.Module):
    """The same operators with the batch size left open in each reshaping, which runs faster than stacking."""

    def __init__(self, module: fx.GraphModule, size: int, output: int | str | None) -> None:
        super().__init__()
        graph = copy_exported(module.graph)
        for node in graph.nodes:
            if node.target in RESHAPING and node.meta["val"].shape[:1] == (size,):
                node.update_arg(1, [-1, *node.meta["val"].shape[1:]])
        self.module = fx.GraphModule(module, graph)
        self._output = output

    def forward(self, inputs: Tensor) -> Tensor:
        return chosen_output(self.module(inputs), self._output)
