"""A piecewise-linear network, in the few layers that the prover understands.

Each value is a flat float64 vector, and a batch of them has one a row. Value 0 is the input, and layer i makes value
i + 1.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.grad import conv2d_input


@dataclass(frozen=True, eq=False)
class Affine(ABC):
    """`linear(source) + bias`."""

    source: int
    bias: Tensor

    @abstractmethod
    def roundings(self, live: int) -> int:
        """Return how often the model may round on the way from one term to the sum.

        Only `live` entries of the source can differ from 0, and adding 0 is exact.
        """

    @abstractmethod
    def linear(self, values: Tensor, absolute: bool = False) -> Tensor:
        """Apply the weights, or their absolute values."""

    @abstractmethod
    def transposed(self, coefficients: Tensor) -> Tensor:
        """Turn coefficients on the result into those on the source."""


@dataclass(frozen=True, eq=False)
class Dense(Affine):
    weight: Tensor

    def roundings(self, live: int) -> int:
        return live + 1

    def linear(self, values: Tensor, absolute: bool = False) -> Tensor:
        return values @ (self.weight.abs() if absolute else self.weight).T

    def transposed(self, coefficients: Tensor) -> Tensor:
        return coefficients @ self.weight


@dataclass(frozen=True, eq=False)
class Convolution(Affine):
    weight: Tensor
    # Channels, height and width.
    shape_in: tuple[int, ...]
    shape_out: tuple[int, ...]
    # Of `torch.conv2d`.
    options: dict[str, Any]

    def roundings(self, live: int) -> int:
        return min(live, self.weight[0].numel()) + 1

    def linear(self, values: Tensor, absolute: bool = False) -> Tensor:
        weight = self.weight.abs() if absolute else self.weight
        return torch.conv2d(values.reshape(-1, *self.shape_in), weight, **self.options).flatten(1)

    def transposed(self, coefficients: Tensor) -> Tensor:
        images = coefficients.reshape(-1, *self.shape_out)
        return conv2d_input((len(images), *self.shape_in), self.weight, images, **self.options).flatten(1)


@dataclass(frozen=True, eq=False)
class Scale(Affine):
    factors: Tensor

    def roundings(self, live: int) -> int:
        # Batch norm rounds its variance, the root, the quotient, the product and the sum.
        return 8

    def linear(self, values: Tensor, absolute: bool = False) -> Tensor:
        return values * (self.factors.abs() if absolute else self.factors)

    def transposed(self, coefficients: Tensor) -> Tensor:
        return coefficients * self.factors


@dataclass(frozen=True, eq=False)
class Pick(Affine):
    """Takes entries by their position, where -1 takes 0. It stands for permuting, slicing, padding and repeating."""

    positions: Tensor
    size_in: int

    def roundings(self, live: int) -> int:
        return 0

    def linear(self, values: Tensor, absolute: bool = False) -> Tensor:
        return torch.nn.functional.pad(values, (1, 0))[:, self.positions + 1]

    def transposed(self, coefficients: Tensor) -> Tensor:
        totals = coefficients.new_zeros(len(coefficients), self.size_in + 1)
        return totals.index_add_(1, self.positions + 1, coefficients)[:, 1:]


@dataclass(frozen=True)
class Sum:
    source: int
    other: int


@dataclass(frozen=True)
class Relu:
    source: int


Layer = Affine | Sum | Relu


class Network:
    """Each method that adds a layer takes the numbers of values, and returns the number of the new one.

    `precision` is the coarsest type in which the model computes. A proof allows for its rounding in every layer.
    """

    def __init__(self, inputs: int, precision: torch.dtype = torch.float32) -> None:
        self.layers: list[Layer] = []
        self.sizes = [inputs]
        self.precision = precision

    @property
    def output(self) -> int:
        """Return the number of the last value, which is the network's result."""
        return len(self.layers)

    def __call__(self, inputs: Tensor) -> Tensor:
        values = [inputs.flatten(1).double()]
        for layer in self.layers:
            source = values[layer.source]
            if isinstance(layer, Affine):
                values.append(layer.linear(source) + layer.bias)
            else:
                values.append(source + values[layer.other] if isinstance(layer, Sum) else source.relu())
        return values[-1]

    def copy(self) -> "Network":
        """Return a network with the same layers, to which others can be added."""
        copied = Network(self.sizes[0], self.precision)
        copied.layers, copied.sizes = list(self.layers), list(self.sizes)
        return copied

    def dense(self, source: int, weight: Tensor, bias: Tensor | float = 0) -> int:
        """`weight` is shaped (outputs, inputs)."""
        return self._affine(Dense(source, _spread(bias, len(weight)), _own(weight)))

    def convolution(
        self, source: int, shape: tuple[int, ...], weight: Tensor, bias: Tensor | float = 0, **options: Any
    ) -> tuple[int, tuple[int, ...]]:
        """Return the new value and its shape. Shapes are channels, height and width, and `options` conv2d's."""
        weight = _own(weight)
        shape_out = tuple(torch.conv2d(weight.new_zeros(1, *shape), weight, **options).shape[1:])
        biases = _spread(bias, len(weight)).repeat_interleave(math.prod(shape_out[1:]))
        return self._affine(Convolution(source, biases, weight, shape, shape_out, options)), shape_out

    def scale(self, source: int, factors: Tensor | float = 1, shift: Tensor | float = 0) -> int:
        size = self.sizes[source]
        return self._affine(Scale(source, _spread(shift, size), _spread(factors, size)))

    def pick(self, source: int, positions: Tensor) -> int:
        positions = positions.flatten().cpu()
        return self._affine(Pick(source, _spread(0, len(positions)), positions, self.sizes[source]))

    def sum(self, source: int, other: int) -> int:
        assert self.sizes[source] == self.sizes[other]
        return self._add(Sum(source, other), self.sizes[source])

    def relu(self, source: int) -> int:
        return self._add(Relu(source), self.sizes[source])

    def maximum(self, source: int, other: int) -> int:
        return self.sum(source, self.relu(self.sum(other, self.scale(source, -1))))

    def _affine(self, layer: Affine) -> int:
        return self._add(layer, len(layer.bias))

    def _add(self, layer: Layer, size: int) -> int:
        self.layers.append(layer)
        self.sizes.append(size)
        return self.output


def _own(values: Tensor) -> Tensor:
    return values.detach().to("cpu", torch.float64, copy=True)


def _spread(values: Tensor | float, size: int) -> Tensor:
    return _own(torch.as_tensor(values, dtype=torch.float64)).flatten().expand(size)
