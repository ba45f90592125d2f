"""The layers that architectures are written in. Every framework builds each of them natively."""

from collections.abc import Iterator
from dataclasses import dataclass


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
