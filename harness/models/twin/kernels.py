"""Layouts and kernels that make a frozen torch network faster on the CPU."""

from typing import Any

import torch
from torch import Tensor, nn

from harness.models.twin.tiled_gradient import TILE, VECTOR_WIDTH, tiled_gradient_kernel


def stored_by_column(weight: Tensor) -> Tensor:
    """A dense layer's weight. Stored by row, MKL's AVX-512 kernels round a batch of eight unlike a larger one."""
    # Stored by column, other widths make MKL's kernels for AMD round a sample by its place in the batch.
    return weight.T.contiguous().T if len(weight) % 4 == 0 else weight


def channels_last(inputs: Tensor) -> Tensor:
    # With one channel both layouts are the same memory, and only these strides make torch choose this one.
    batch, channels, height, width = inputs.shape
    return inputs.permute(0, 2, 3, 1).reshape(-1).view(batch, height, width, channels).permute(0, 3, 1, 2)


def tile_for(weight: Tensor, stride: int) -> int | None:
    """Return the tile with which a square kernel's gradient is fastest, or None where the usual way is as fast."""
    _, channels, _, size = weight.shape
    if stride > 1:
        return stride if size >= stride and (channels < VECTOR_WIDTH or size % stride == 0) else None
    return TILE if channels == 1 else 2 if 2 * channels <= VECTOR_WIDTH else None


class TiledConvolution(nn.Module):
    """A convolution with the gradient of `tiled_gradient`."""

    def __init__(self, weight: Tensor, bias: Tensor | None, stride: int, padding: int, tile: int) -> None:
        super().__init__()
        self.stride, self.padding, self.tile = stride, padding, tile
        kernel = torch.from_numpy(tiled_gradient_kernel(weight.detach().numpy(), stride, tile))
        self.weight, self.bias = weight.detach(), bias if bias is None else bias.detach()
        self.gradient_kernel = kernel.contiguous(memory_format=torch.channels_last)

    def forward(self, inputs: Tensor) -> Tensor:
        return _TiledBackward.apply(inputs, self) if inputs.requires_grad else self.convolved(inputs)

    def convolved(self, inputs: Tensor) -> Tensor:
        return nn.functional.conv2d(inputs, self.weight, self.bias, self.stride, self.padding)

    def input_gradient(self, gradient: Tensor, height: int, width: int) -> Tensor:
        stride, tile, kernel = self.stride, self.tile, self.gradient_kernel
        reach = (self.weight.shape[2] - 1) // stride
        margin = max(0, reach - self.padding // stride)
        while True:
            start = self.padding - stride * (reach - margin)
            counts = [(side + 2 * margin - kernel.shape[2]) // (tile // stride) + 1 for side in gradient.shape[2:]]
            if tile * counts[0] >= start + height and tile * counts[1] >= start + width:
                break
            # The tiles do not yet cover the input.
            margin += 1
        tiles = nn.functional.conv2d(gradient, kernel, None, tile // stride, margin)
        rows = tiles.permute(0, 2, 3, 1).unflatten(3, (tile, -1)).transpose(2, 3)
        whole = rows.reshape(len(gradient), tile * counts[0], tile * counts[1], -1)
        return whole[:, start : start + height, start : start + width].permute(0, 3, 1, 2)


class _TiledBackward(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, module: TiledConvolution) -> Tensor:
        context.module, context.sides = module, inputs.shape[2:]
        return module.convolved(inputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.module.input_gradient(gradient, *context.sides), None
