"""Weights as NumPy arrays, in one layout for every framework.

Keys are `LAYER.PART`. Kernels are (outputs, inputs, ...), as in torch.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from harness.core.hashing import digest
from harness.models.twin.tiled_gradient import VECTOR_WIDTH
from harness.training.architectures import Architecture
from harness.training.layers import (
    BatchNorm,
    Conv,
    Dense,
    Flatten,
    Layer,
    Layers,
    MaxPool,
    Relu,
    Residual,
    weighted_layers,
)

Weights = dict[str, NDArray[np.float32]]


def weight_shapes(layer: Conv | Dense | BatchNorm) -> dict[str, tuple[int, ...]]:
    if isinstance(layer, BatchNorm):
        return dict.fromkeys(("weight", "bias", "running_mean", "running_var"), (layer.channels,))
    if isinstance(layer, Dense):
        return {"weight": (layer.outputs, layer.inputs), "bias": (layer.outputs,)}
    kernel = {"weight": (layer.outputs, layer.inputs, layer.kernel, layer.kernel)}
    return {**kernel, "bias": (layer.outputs,)} if layer.bias else {**kernel}


def initial_weights(architecture: Architecture, seed: int) -> Weights:
    """Glorot-uniform kernels and zero biases. One seed starts every framework from the same point."""
    generator = np.random.default_rng([seed, 0])
    weights = {}
    for layer in weighted_layers(architecture.layers):
        for part, shape in weight_shapes(layer).items():
            if len(shape) > 1:
                limit = np.sqrt(6 / ((shape[0] + shape[1]) * np.prod(shape[2:])))
                values = generator.uniform(-limit, limit, shape)
            else:
                values = np.ones(shape) if part in ("weight", "running_var") else np.zeros(shape)
            weights[f"{layer.name}.{part}"] = values.astype(np.float32)
    return weights


def with_kernels(architecture: Architecture, draw: Callable[[int, tuple[int, ...]], object]) -> Weights:
    """Zero biases, and kernels from `draw`, which takes a kernel's number and shape."""
    plain = initial_weights(architecture, 0).items()
    return {
        name: np.asarray(draw(number, values.shape), np.float32) if values.ndim > 1 else values
        for number, (name, values) in enumerate(plain)
    }


def is_statistic(name: str) -> bool:
    """Batch norm's running values, which no optimiser touches."""
    return ".running_" in name


def weights_hash(weights: Weights) -> str:
    names = sorted(weights)
    return digest(names, *(weights[name] for name in names))


def for_inference(architecture: Architecture, weights: Weights) -> tuple[Architecture, Weights]:
    """The same function, rewritten to run faster on oneDNN, which torch and TensorFlow use."""
    return _pad_channels(*fold_batch_norm(architecture, weights))


def fold_batch_norm(architecture: Architecture, weights: Weights) -> tuple[Architecture, Weights]:
    """The same function at inference, with each batch norm merged into the convolution before it."""
    folded = dict(weights)

    def fold(layers: Layers) -> Layers:
        kept: list[Layer] = []
        for layer in layers:
            conv = kept[-1] if kept else None
            if isinstance(layer, Residual):
                kept.append(Residual(fold(layer.body), fold(layer.shortcut)))
            elif isinstance(layer, BatchNorm) and isinstance(conv, Conv):
                scale, shift, mean, variance = (
                    folded.pop(f"{layer.name}.{part}").astype(np.float64) for part in weight_shapes(layer)
                )
                scale /= np.sqrt(variance + architecture.numerics.batch_norm_epsilon)
                kernel = folded[f"{conv.name}.weight"] * scale[:, None, None, None]
                bias = (folded.get(f"{conv.name}.bias", 0) - mean) * scale + shift
                folded[f"{conv.name}.weight"] = kernel.astype(np.float32)
                folded[f"{conv.name}.bias"] = bias.astype(np.float32)
                kept[-1] = replace(conv, bias=True)
            else:
                kept.append(layer)
        return tuple(kept)

    return replace(architecture, layers=fold(architecture.layers)), folded


def _pad_channels(architecture: Architecture, weights: Weights) -> tuple[Architecture, Weights]:
    """The same function with zero filters added, so that each convolution fills whole SIMD vectors."""
    layers = list(architecture.layers)
    padded = dict(weights)
    positions = [index for index, layer in enumerate(layers) if not isinstance(layer, MaxPool | Relu | Flatten)]
    for here, there in pairwise(positions):
        conv = layers[here]
        reader = layers[there]
        if not (isinstance(conv, Conv) and isinstance(reader, Conv | Dense)):
            continue
        extra = -conv.outputs % VECTOR_WIDTH
        if extra:
            extra_inputs = extra * reader.inputs // conv.outputs
            layers[here] = replace(conv, outputs=conv.outputs + extra)
            layers[there] = replace(reader, inputs=reader.inputs + extra_inputs)
            grown = [(f"{conv.name}.{part}", 0, extra) for part in weight_shapes(conv)]
            for key, axis, count in (*grown, (f"{reader.name}.weight", 1, extra_inputs)):
                margins = [(0, 0)] * padded[key].ndim
                margins[axis] = (0, count)
                padded[key] = np.pad(padded[key], margins)
    return replace(architecture, layers=tuple(layers)), padded
