"""The layers that architectures are written in. Every framework builds each of them natively."""

from collections.abc import Iterator
from dataclasses import dataclass

BATCH_NORM_EPSILON = 1e-5
BATCH_NORM_DECAY = 0.9


@dataclass(frozen=True)
class Conv:
    name: str
    inputs: int
    outputs: int
    kernel: int
    stride: int = 1
    padding: int = 0
    bias: bool = True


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
    """In channel, row, column order, whatever layout the framework computes in."""


@dataclass(frozen=True)
class Residual:
    """The sum of two branches. An empty shortcut is the identity."""

    body: "Layers"
    shortcut: "Layers" = ()


Layer = Conv | Dense | BatchNorm | Relu | MaxPool | GlobalAveragePool | Flatten | Residual
Layers = tuple[Layer, ...]


def weighted_layers(layers: Layers) -> Iterator[Conv | Dense | BatchNorm]:
    for layer in layers:
        if isinstance(layer, Residual):
            yield from weighted_layers(layer.body + layer.shortcut)
        elif isinstance(layer, Conv | Dense | BatchNorm):
            yield layer
