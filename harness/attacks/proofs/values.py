"""Arithmetic on the values of a network. Each operation adds its layers."""

from dataclasses import dataclass

import torch
from torch import Tensor

from harness.attacks.proofs.network.graph import Network


@dataclass(frozen=True)
class Value:
    """A flat vector in a network. A tensor beside it is a constant, with one entry or one for each of its own."""

    network: Network
    number: int

    def __len__(self) -> int:
        return self.network.sizes[self.number]

    def __add__(self, other: "Value | Tensor | float") -> "Value":
        if isinstance(other, Value):
            return self._new(self.network.sum(self.number, other.number))
        return self if _all(other == 0) else self._new(self.network.scale(self.number, 1, other))

    def __mul__(self, factors: Tensor | float) -> "Value":
        return self if _all(factors == 1) else self._new(self.network.scale(self.number, factors))

    def __neg__(self) -> "Value":
        return self * -1

    def __sub__(self, other: "Value | Tensor | float") -> "Value":
        return self + -other

    def __getitem__(self, positions: Tensor | list[int]) -> "Value":
        """The position -1 takes 0."""
        positions = torch.as_tensor(positions).flatten()
        is_whole = torch.equal(positions, torch.arange(len(self)))
        return self if is_whole else self._new(self.network.pick(self.number, positions))

    def scaled(self, factors: Tensor, shift: Tensor) -> "Value":
        return self._new(self.network.scale(self.number, factors, shift))

    def dense(self, weight: Tensor, bias: Tensor | float = 0) -> "Value":
        return self._new(self.network.dense(self.number, weight, bias))

    def dense_by_row(self, weight: Tensor, bias: Tensor | float = 0) -> "Value":
        """Apply a dense layer to each row of a matrix."""
        outputs, inputs = weight.shape
        rows = len(self) // inputs
        if rows == 1:
            return self.dense(weight, bias)
        number, _ = self.network.convolution(self.number, (1, rows, inputs), weight[:, None, None], bias)
        return self._new(number)[torch.arange(outputs * rows).view(outputs, rows).T]

    def relu(self) -> "Value":
        return self._new(self.network.relu(self.number))

    def abs(self) -> "Value":
        return self.relu() * 2 - self

    def maximum(self, other: "Value | Tensor") -> "Value":
        if isinstance(other, Value):
            return self._new(self.network.maximum(self.number, other.number))
        return self.relu() if _all(other == 0) else self + (-self + other).relu()

    def minimum(self, other: "Value | Tensor") -> "Value":
        return self - (self - other).relu()

    def followed_by(self, other: "Value") -> "Value":
        first, second = len(self), len(other)
        positions = torch.arange(first + second)
        return self[positions.where(positions < first, -1)] + other[(positions - first).clamp_min(-1)]

    def as_output(self) -> Network:
        """Return the network, with this value as its result."""
        if self.number != self.network.output or not self.network.layers:
            self.network.pick(self.number, torch.arange(len(self)))
        return self.network

    def _new(self, number: int) -> "Value":
        return Value(self.network, number)


def _all(flags: Tensor | bool) -> bool:
    return flags if isinstance(flags, bool) else bool(flags.all())
