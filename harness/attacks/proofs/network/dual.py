"""Lower bounds on linear functions of a network's variables, by β-CROWN with `cuts`.

Wang et al. 2021, "Beta-CROWN: Efficient Bound Propagation with Per-neuron Split Constraints",
https://arxiv.org/abs/2103.06624

Tensors have a row for each variable or unstable ReLU, and a column for each problem.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from harness.attacks.proofs.network.cuts import Cuts, Planes
from harness.attacks.proofs.network.forms import Forms, Neurons
from harness.attacks.proofs.network.stacks import Stacked


@dataclass(frozen=True)
class Problems(Stacked):
    """Functions to bound from below, each where its splits hold."""

    weights: Tensor
    bias: Tensor
    # Positive where a ReLU is taken to be on, negative where off, and 0 where it is free. The size is the unit of β.
    splits: Tensor
    # See `Relaxation.parts`. Any within their ranges give a sound bound.
    multipliers: Tensor


class Relaxation:
    """The lines and planes around these layers' ReLUs, in one type of float."""

    def __init__(self, layers: Sequence[Neurons], inputs: int, dtype: torch.dtype) -> None:
        def column(parts: list[Tensor]) -> Tensor:
            return torch.cat([torch.zeros(0), *parts]).to(dtype)[:, None]

        self.layers, self.inputs, self.dtype = layers, inputs, dtype
        self.rows = [slice(layer.start - inputs, layer.stop - inputs) for layer in layers]
        lower, upper = column([layer.lower for layer in layers]), column([layer.upper for layer in layers])
        self.width = upper - lower
        # Of each ReLU's upper line.
        self.slope = upper / self.width
        self.intercept = -lower * self.slope
        self.bias = column([layer.forms.bias for layer in layers])
        self.error = column([layer.forms.error for layer in layers])
        self.centre = torch.cat([upper.new_zeros(inputs, 1), upper / 2])
        self.radius = torch.cat([upper.new_ones(inputs, 1), upper / 2])
        self.cuts = [Cuts(layer, self.centre, self.radius) for layer in layers]

    def parts(self, multipliers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the three kinds of multiplier.

        The first is a free ReLU's lower slope in [0, 1], or a split one's β ≥ 0. The second is the share in [0, 1] of
        its cut in its upper bound. The third is the corner of the cuts, in [-1, 1] for each variable.
        """
        relus = len(self.slope)
        return multipliers[:relus], multipliers[relus : 2 * relus], multipliers[2 * relus :]

    def problems(self, forms: Forms) -> Problems:
        """Return the problems of bounding these values as CROWN does."""
        multipliers = self.slope.new_zeros(2 * len(self.slope) + len(self.centre), len(forms))
        self.parts(multipliers)[0].copy_(self.slope.round())
        weights, bias = forms.weights.T.to(self.dtype).contiguous(), (forms.bias - forms.error).to(self.dtype)
        return Problems(weights, bias, self.slope.new_zeros(len(self.slope), len(forms)), multipliers)

    def bounds(self, problems: Problems) -> Tensor:
        """Return the bounds that the problems' own multipliers give."""
        return Dual(self, problems).backward(problems.multipliers.to(self.dtype).contiguous())


class Dual:
    """The bounds of a batch of problems as a function of the multipliers. Its gradient is written out, for speed."""

    def __init__(self, relaxation: Relaxation, problems: Problems) -> None:
        self._relaxation, self._problems = relaxation, problems
        self._splits = problems.splits.to(relaxation.dtype).contiguous()
        signs = self._splits.sign()
        self.free = 1 - signs.abs()
        self._slope = signs.relu_().addcmul_(relaxation.slope, self.free)
        self._intercept = relaxation.intercept * self.free
        # Each variable's coefficient, and its value where the bound is reached.
        self.coefficients, self.variables = (signs.new_empty(problems.weights.shape) for _ in range(2))
        # The coefficients on the ReLUs' outputs that take the lower line, and the upper one; and those on their inputs.
        self._below, self._above, self._inner = (torch.empty_like(signs) for _ in range(3))
        # By layer: the planes, the coefficients on their tilted sums, and those times the absolute weights.
        self._planes: dict[int, tuple[Planes, Tensor, Tensor]] = {}

    def backward(self, multipliers: Tensor) -> Tensor:
        """Return the bounds."""
        relaxation = self._relaxation
        slopes, shares, corners = relaxation.parts(multipliers)
        coefficients, bounds = self.coefficients.copy_(self._problems.weights), self._problems.bias.clone()
        self._planes.clear()
        has_cuts = bool(shares.any())
        for index, layer in reversed(list(enumerate(relaxation.layers))):
            rows, outer = relaxation.rows[index], coefficients[layer.start : layer.stop]
            below = torch.clamp(outer, min=0, out=self._below[rows]).mul_(self.free[rows])
            above = torch.sub(outer, below, out=self._above[rows])
            inner = torch.sub(below, self._splits[rows], out=self._inner[rows]).mul_(slopes[rows])
            if has_cuts:
                cuts = relaxation.cuts[index]
                planes = cuts.at(corners)
                on_cut = (above * self.free[rows]).mul_(shares[rows])
                on_slope, on_tilt = on_cut * planes.slope, on_cut * planes.tilt
                above -= on_cut
                inner += on_slope
                spread = layer.backward.times(on_tilt, absolute=True)
                pull = spread * corners[: layer.start]
                coefficients[: layer.start] -= pull
                hidden = slice(relaxation.inputs, layer.start)
                bounds += cuts.height[:, 0] @ on_cut - cuts.middle[:, 0] @ on_slope
                bounds += relaxation.centre[hidden, 0] @ pull[hidden]
                self._planes[index] = planes, on_tilt, spread
            coefficients[: layer.start] += layer.backward.times(inner.addcmul_(above, self._slope[rows]))
        constants = self._above.mul_(self._intercept).addcmul_(self._inner, relaxation.bias)
        constants.addcmul_(self._inner.abs_(), relaxation.error, value=-1)
        return bounds + constants.sum(0) - coefficients[: relaxation.inputs].abs().sum(0)

    def forward(self, multipliers: Tensor, gradient: Tensor) -> None:
        """Find the variables at which the last bounds are reached, and fill in the gradient of those bounds."""
        relaxation, variables = self._relaxation, self.variables
        slopes, shares, corners = relaxation.parts(multipliers)
        by_slopes, by_shares, by_corners = relaxation.parts(gradient.zero_())
        torch.sign(self.coefficients[: relaxation.inputs], out=variables[: relaxation.inputs]).neg_()
        offsets, aligned, known = torch.empty_like(variables), torch.empty_like(variables), 0
        for index, layer in enumerate(relaxation.layers):
            rows, own, earlier = relaxation.rows[index], slice(layer.start, layer.stop), slice(layer.start)
            values = layer.forward.times(variables[earlier]).add_(relaxation.bias[rows])
            torch.sub(self._below[rows], self._splits[rows], out=by_slopes[rows]).mul_(values)
            outputs = torch.addcmul(self._intercept[rows], self._slope[rows], values, out=variables[own])
            if self._planes:
                cuts, (planes, on_tilt, spread) = relaxation.cuts[index], self._planes[index]
                new, known = slice(known, layer.start), layer.start
                torch.sub(variables[new], relaxation.centre[new], out=offsets[new])
                torch.mul(offsets[new], corners[new], out=aligned[new])
                tilted, centred = layer.forward.times(aligned[earlier], absolute=True), values - cuts.middle
                change = torch.addcmul(cuts.height, planes.slope, centred).addcmul_(planes.tilt, tilted, value=-1)
                change.sub_(outputs).mul_(self.free[rows])
                outputs.addcmul_(change, shares[rows])
                torch.clamp(self.coefficients[own], max=0, out=by_shares[rows]).mul_(change)
                by_offsets = layer.backward.times(centred.addcmul_(planes.side, tilted).mul_(on_tilt).div_(planes.span))
                by_corners[earlier].addcmul_(by_offsets, relaxation.radius[earlier])
                by_corners[earlier].addcmul_(offsets[earlier], spread, value=-1)
            outputs.lerp_(values.mul_(slopes[rows]), self._below[rows].sign())
