"""A network over one box of inputs, in terms of the ReLUs whose sign can change there.

Every other ReLU is linear in the box, and is folded into the weights. The variables are the inputs, scaled to [-1, 1],
and then the outputs of the unstable ReLUs, layer by layer.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


@dataclass(frozen=True, eq=False)
class Forms:
    """Values that are `weights @ variables + bias`, give or take the `error` of the model's rounding. All is float64.

    The weights have a column for each variable that comes before these values.
    """

    weights: Tensor
    bias: Tensor
    error: Tensor

    def __len__(self) -> int:
        return len(self.bias)

    def __getitem__(self, rows: Any) -> "Forms":
        return Forms(self.weights[rows], self.bias[rows], self.error[rows])

    def __neg__(self) -> "Forms":
        return Forms(-self.weights, -self.bias, self.error)

    @staticmethod
    def joined(parts: list["Forms"]) -> "Forms":
        return Forms(*map(torch.cat, zip(*[(part.weights, part.bias, part.error) for part in parts], strict=True)))


@dataclass(frozen=True, eq=False)
class Neurons:
    """The unstable ReLUs of one layer: their inputs, with bounds for which `lower < 0 < upper`."""

    forms: Forms
    lower: Tensor
    upper: Tensor

    @property
    def start(self) -> int:
        """Return the position of the first one's output among the variables."""
        return self.forms.weights.shape[1]

    @property
    def stop(self) -> int:
        return self.start + len(self.forms)

    @cached_property
    def forward(self) -> "SparseMatrix":
        return SparseMatrix(self.forms.weights)

    @cached_property
    def backward(self) -> "SparseMatrix":
        return SparseMatrix(self.forms.weights.T)


class SparseMatrix:
    """A matrix whose product with dense columns takes time only for the entries that are not 0."""

    def __init__(self, matrix: Tensor) -> None:
        rows, columns = matrix.nonzero(as_tuple=True)
        self._columns = columns.int()
        self._starts = torch.searchsorted(rows, torch.arange(len(matrix))).int()
        values = matrix[rows, columns]
        self._values = {
            (dtype, absolute): (values.abs() if absolute else values).to(dtype)
            for dtype in (torch.float32, torch.float64)
            for absolute in (False, True)
        }

    def times(self, dense: Tensor, absolute: bool = False) -> Tensor:
        # In float32 this kernel is three times as fast as that of torch's sparse tensors.
        weights = self._values[dense.dtype, absolute]
        return embedding_bag(self._columns, dense, self._starts, mode="sum", per_sample_weights=weights)
