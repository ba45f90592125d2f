"""Layouts and kernels that make a frozen torch network faster on the CPU."""

from typing import Any

import torch
from torch import Tensor, nn

from harness.models.twin.tiled_gradient import TILE, tiled_gradient_kernel


def stored_by_column(weight: Tensor) -> Tensor:
    """A dense layer's weight. Stored by row, MKL's AVX-512 kernels round a batch of eight unlike a larger one."""
    # Stored by column, other widths make MKL's kernels for AMD round a sample by its place in the batch.
    return weight.T.contiguous().T if len(weight) % 4 == 0 else weight


def channels_last(inputs: Tensor) -> Tensor:
    # With one channel both layouts are the same memory, and only these strides make torch choose this one.
    batch, channels, height, width = inputs.shape
    return inputs.permute(0, 2, 3, 1).reshape(-1).view(batch, height, width, channels).permute(0, 3, 1, 2)


class GreyConvolution(nn.Module):
    """A convolution of one channel at stride 1, with the gradient of `tiled_gradient`."""

    def __init__(self, weight: Tensor, bias: Tensor | None, padding: int) -> None:
        super().__init__()
        self._weight = weight
        self._bias = bias
        self._padding = padding
        self.gradient_padding = weight.shape[2] - 1 - padding
        kernel = torch.from_numpy(tiled_gradient_kernel(weight.numpy()))
        self.gradient_kernel = kernel.contiguous(memory_format=torch.channels_last)

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.requires_grad and not any(side % TILE for side in inputs.shape[2:]):
            return _TiledBackward.apply(inputs, self)
        return self.convolved(inputs)

    def convolved(self, inputs: Tensor) -> Tensor:
        return nn.functional.conv2d(inputs, self._weight, self._bias, padding=self._padding)


class _TiledBackward(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, module: GreyConvolution) -> Tensor:
        context.module = module
        return module.convolved(inputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        module = context.module
        tiles = nn.functional.conv2d(gradient, module.gradient_kernel, stride=TILE, padding=module.gradient_padding)
        return nn.functional.pixel_shuffle(tiles, TILE), None
