"""A frozen torch network as a fast classifier.

There is one path, with or without gradients: an attack that ends a hair beyond the decision boundary
must get the same logits from verification.
"""

from typing import cast

import torch
from torch import nn

from harness.models.classifier import DEFAULT_BATCH_SIZE, Classifier
from harness.models.twin.kernels import TiledConvolution, channels_last, stored_by_column
from harness.models.twin.tiled_gradient import TILE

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
            module.weight.data = stored_by_column(module.weight)
    first = network[0]
    rest = network[1:]
    if device == "cpu" and isinstance(first, nn.Conv2d) and first.in_channels == 1 and first.stride == (1, 1):
        first = TiledConvolution(first.weight, first.bias, 1, cast(int, first.padding[0]), TILE)
    wide = sum(parameter.numel() for parameter in network.parameters()) > WIDE_PARAMETERS
    return Classifier(
        lambda inputs: rest(first(channels_last(inputs))),
        torch.device(device),
        WIDE_BATCH_SIZE if wide else DEFAULT_BATCH_SIZE,
    )
