"""A frozen torch network as a fast classifier.

There is one path, with or without gradients: an attack that ends a hair beyond the decision boundary
must get the same logits from verification.
"""

from typing import Any, cast

import torch
from torch import Tensor, nn

from harness.models.classifier import DEFAULT_BATCH_SIZE, Classifier
from harness.training.tiled_gradient import TILE, tiled_gradient_kernel

# Wider networks leave the processor's cache at the default batch size.
WIDE_PARAMETERS = 100_000
WIDE_BATCH_SIZE = 64


def tuned_classifier(network: nn.Sequential, device: str) -> Classifier:
    """Changes `network`. Channels-last runs the kernels that TensorFlow does, so deep networks also round alike."""
    network.eval().requires_grad_(False).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    for module in network.modules():
        if isinstance(module, nn.ReLU):
            module.inplace = True
        elif isinstance(module, nn.Linear):
            _store_by_column(module)
    first = network[0]
    rest = network[1:]
    if device == "cpu" and isinstance(first, nn.Conv2d) and first.in_channels == 1 and first.stride == (1, 1):
        first = _GreyConvolution(first)
    wide = sum(parameter.numel() for parameter in network.parameters()) > WIDE_PARAMETERS
    return Classifier(
        lambda inputs: rest(first(_channels_last(inputs))),
        torch.device(device),
        WIDE_BATCH_SIZE if wide and device == "cpu" else DEFAULT_BATCH_SIZE,
    )


def _store_by_column(layer: nn.Linear) -> None:
    """With weights stored by row, MKL's AVX-512 kernels round a batch of eight unlike a larger one."""
    # Stored by column, other widths make MKL's kernels for AMD round a sample by its place in the batch.
    if layer.out_features % 4 == 0:
        layer.weight.data = layer.weight.T.contiguous().T


def _channels_last(inputs: Tensor) -> Tensor:
    # With one channel both layouts are the same memory, and only these strides make torch choose this one.
    batch, channels, height, width = inputs.shape
    return inputs.permute(0, 2, 3, 1).reshape(-1).view(batch, height, width, channels).permute(0, 3, 1, 2)


class _GreyConvolution(nn.Module):
    """See `training.tiled_gradient`."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.layer = layer
        self.padding = layer.kernel_size[0] - 1 - cast(int, layer.padding[0])
        kernel = torch.from_numpy(tiled_gradient_kernel(layer.weight.numpy()))
        self.kernel = kernel.contiguous(memory_format=torch.channels_last)

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.requires_grad and not any(side % TILE for side in inputs.shape[2:]):
            return _TiledBackward.apply(inputs, self)
        return self.layer(inputs)


class _TiledBackward(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, module: _GreyConvolution) -> Tensor:
        context.module = module
        return module.layer(inputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        tiles = nn.functional.conv2d(gradient, context.module.kernel, stride=TILE, padding=context.module.padding)
        return nn.functional.pixel_shuffle(tiles, TILE), None
