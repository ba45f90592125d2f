"""The layers that architectures are written in. Every framework builds each of them natively."""

from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from typing import Any


@dataclass(frozen=True)
class Numerics:
    """The constants on which frameworks' defaults differ. These values are the shared ones."""

    batch_norm_epsilon: float = 1e-5
    batch_norm_decay: float = 0.9
    adam_epsilon: float = 1e-8


@dataclass(frozen=True)
class Conv:
    name: str
    inputs: int
    outputs: int
    kernel: int
    stride: int = 1
    padding: int = 0
    bias: bool = True


class PooledConv(Conv):
    """A convolution and the max pooling after it, as one convolution with stride 2.

    Its kernel is one pixel larger and holds four copies of each filter, one per corner of a pooling window.
    Pooling is then a maximum over those copies. XLA and NumPy are several times as fast on so few, wide products.
    """


@dataclass(frozen=True)
class Dense:
    name: str
    inputs: int
    outputs: int


@dataclass(frozen=True)
class BatchNorm:
    name: str
    channels: int


@dataclass(frozen=True)
class Relu:
    pass


@dataclass(frozen=True)
class MaxPool:
    """2 × 2 windows with stride 2."""


@dataclass(frozen=True)
class GlobalAveragePool:
    pass


@dataclass(frozen=True)
class Flatten:
    """Flattens in channel, row, column order, whatever layout the framework computes in."""


@dataclass(frozen=True)
class Residual:
    """The sum of two branches. An empty shortcut is the identity."""

    body: "Layers"
    shortcut: "Layers" = ()


Step = Conv | Dense | BatchNorm | Relu | MaxPool | GlobalAveragePool | Flatten
Layer = Step | Residual
Layers = tuple[Layer, ...]
# For each corner of a pooling window, row by row: the zeros around a `PooledConv`'s copy of the filter.
CORNER_MARGINS = tuple(((top, 1 - top), (left, 1 - left)) for top in (0, 1) for left in (0, 1))


def applied(layers: Layers, features: Any, apply: Callable[[Step, Any], Any]) -> Any:
    """Run `features` through the layers, in any framework whose tensors can be added."""
    for layer in layers:
        if isinstance(layer, Residual):
            features = applied(layer.body, features, apply) + applied(layer.shortcut, features, apply)
        else:
            features = apply(layer, features)
    return features


def with_pooled_convs(layers: Layers, most_inputs: int) -> Layers:
    """The same function. Only convolutions of few input channels gain from being merged."""
    merged: list[Layer] = []
    for before, layer in zip((None, *layers), layers, strict=False):
        if isinstance(layer, MaxPool) and type(before) is Conv and before.stride == 1 and before.inputs <= most_inputs:
            merged[-1] = PooledConv(*astuple(before))
        else:
            merged.append(layer)
    return tuple(merged)


def weighted_layers(layers: Layers) -> Iterator[Conv | Dense | BatchNorm]:
    for layer in layers:
        if isinstance(layer, Residual):
            yield from weighted_layers(layer.body + layer.shortcut)
        elif isinstance(layer, Conv | Dense | BatchNorm):
            yield layer
