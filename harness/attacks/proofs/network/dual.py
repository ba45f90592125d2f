"""Lower bounds on linear functions of a network's variables, by β-CROWN.

Wang et al. 2021, "Beta-CROWN: Efficient Bound Propagation with Per-neuron Split Constraints",
https://arxiv.org/abs/2103.06624

Tensors have a row for each variable or unstable ReLU, and a column for each problem.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from harness.attacks.proofs.network.forms import Forms, Neurons


@dataclass(frozen=True)
class Problems:
    """A batch of functions to bound from below, each where its splits hold."""

    weights: Tensor
    bias: Tensor
    # Positive where a ReLU is taken to be on, negative where off, and 0 where it is free. The size is the unit of β.
    splits: Tensor
    # For a free ReLU its lower line's slope in [0, 1], and for a split one β ≥ 0. Any such values give a sound bound.
    multipliers: Tensor

    def __len__(self) -> int:
        return len(self.bias)

    def __getitem__(self, columns: Any) -> "Problems":
        return Problems(*(values[..., columns] for values in vars(self).values()))


@dataclass(frozen=True)
class Solution:
    bounds: Tensor
    multipliers: Tensor
    # The rest are means over the steps. Each step ends at a corner, and their mean nears the relaxation's optimum.
    # The coefficient on each ReLU's output.
    coefficients: Tensor
    # The inputs and the ReLUs' outputs.
    variables: Tensor
    # The ReLUs' inputs.
    inner: Tensor


class Dual:
    """The relaxation of these layers, in one type of float."""

    def __init__(self, layers: Sequence[Neurons], inputs: int, dtype: torch.dtype) -> None:
        self.layers, self.inputs, self.dtype = layers, inputs, dtype
        self._rows = [slice(layer.start - inputs, layer.stop - inputs) for layer in layers]
        lower, upper = self._column([layer.lower for layer in layers]), self._column([layer.upper for layer in layers])
        # The upper line of each ReLU.
        self.slope = upper / (upper - lower)
        self.intercept = -lower * self.slope
        self._bias = self._column([layer.forms.bias for layer in layers])
        self._error = self._column([layer.forms.error for layer in layers])

    def _column(self, parts: list[Tensor]) -> Tensor:
        return torch.cat([torch.zeros(0), *parts]).to(self.dtype)[:, None]

    def problems(self, forms: Forms) -> Problems:
        """Return the problems of bounding these values, with no splits and CROWN's lower lines."""
        multipliers = self.slope.round().expand(-1, len(forms)).contiguous()
        weights = forms.weights.T.to(self.dtype).contiguous()
        return Problems(weights, (forms.bias - forms.error).to(self.dtype), torch.zeros_like(multipliers), multipliers)

    def bounds(self, problems: Problems) -> Tensor:
        """Return the bounds that the problems' own multipliers give."""
        return self._backward(problems, self._lines(problems.splits), problems.multipliers.to(self.dtype))[0]

    def solve(self, problems: Problems, steps: int, rate: float, decay: float = 0.9) -> Solution:
        """Raise the bounds by Adam, and return the best."""
        lines = self._lines(problems.splits)
        splits, _, _, free = lines
        ceiling = 1 / free
        floor = torch.zeros(())
        multipliers = problems.multipliers.clone()
        best, best_multipliers = torch.full_like(problems.bias, -torch.inf), multipliers.clone()
        first, second = torch.zeros_like(multipliers), torch.full_like(multipliers, 1e-24)
        variables, inner = torch.empty_like(problems.weights), torch.empty_like(multipliers)
        mean_variables, mean_inner = torch.zeros_like(variables), torch.zeros_like(inner)
        mean_coefficients = torch.zeros_like(inner)
        for step in range(1, steps + 1):
            bounds, coefficients, below = self._backward(problems, lines, multipliers)
            is_better = bounds > best
            best = torch.where(is_better, bounds, best)
            best_multipliers.lerp_(multipliers, is_better.to(self.dtype))
            self._forward(coefficients, below, lines, multipliers, variables, inner)
            share = 2 / (step + 1)
            mean_variables.lerp_(variables, share)
            mean_inner.lerp_(inner, share)
            mean_coefficients.lerp_(coefficients[self.inputs :], share)
            if step == steps:
                break
            gradient = below.sub_(splits).mul_(inner)
            first.lerp_(gradient, 1 - B1)
            second.mul_(B2).addcmul_(gradient, gradient, value=1 - B2)
            size = rate * decay ** (step - 1) * (1 - B2**step) ** 0.5 / (1 - B1**step)
            multipliers.addcdiv_(first, second.sqrt(), value=size).clamp_(floor, ceiling)
        return Solution(best, best_multipliers, mean_coefficients, mean_variables, mean_inner)

    def _lines(self, splits: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the splits, the upper lines' slopes and intercepts under them, and 1 for each free ReLU."""
        splits = splits.to(self.dtype)
        signs = splits.sign()
        free = 1 - signs.abs()
        return splits, signs.relu_().addcmul_(self.slope, free), self.intercept * free, free

    def _backward(
        self, problems: Problems, lines: tuple[Tensor, ...], multipliers: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the bounds, each variable's coefficient, and those coefficients that take a ReLU's lower line."""
        splits, slope, intercept, free = lines
        coefficients = problems.weights.to(self.dtype, copy=True, memory_format=torch.contiguous_format)
        below, above, inner = (torch.empty_like(multipliers, memory_format=torch.contiguous_format) for _ in range(3))
        for layer, rows in zip(reversed(self.layers), reversed(self._rows), strict=True):
            outer = coefficients[layer.start : layer.stop]
            torch.clamp(outer, min=0, out=below[rows]).mul_(free[rows])
            torch.sub(outer, below[rows], out=above[rows])
            torch.sub(below[rows], splits[rows], out=inner[rows]).mul_(multipliers[rows])
            inner[rows].addcmul_(above[rows], slope[rows])
            coefficients[: layer.start] += layer.backward @ inner[rows]
        constants = above.mul_(intercept).addcmul_(inner, self._bias).addcmul_(inner.abs_(), self._error, value=-1)
        return problems.bias + constants.sum(0) - coefficients[: self.inputs].abs().sum(0), coefficients, below

    def _forward(
        self,
        coefficients: Tensor,
        below: Tensor,
        lines: tuple[Tensor, ...],
        multipliers: Tensor,
        variables: Tensor,
        inner: Tensor,
    ) -> None:
        """Fill `variables` and `inner` with the point at which the bound is reached. It gives the gradient."""
        _, slope, intercept, _ = lines
        torch.sign(coefficients[: self.inputs], out=variables[: self.inputs]).neg_()
        for layer, rows in zip(self.layers, self._rows, strict=True):
            values = torch.add(layer.forward @ variables[: layer.start], self._bias[rows], out=inner[rows])
            outputs = torch.addcmul(intercept[rows], slope[rows], values, out=variables[layer.start : layer.stop])
            outputs.lerp_(multipliers[rows] * values, below[rows].sign())

    def variables_at(self, inputs: Tensor) -> Tensor:
        """Return all variables as the network itself gives them for these inputs."""
        variables = torch.cat([inputs, inputs.new_empty(len(self.slope), inputs.shape[1])])
        for layer, rows in zip(self.layers, self._rows, strict=True):
            variables[layer.start : layer.stop] = (layer.forward @ variables[: layer.start] + self._bias[rows]).relu_()
        return variables


B1, B2 = 0.7, 0.9
