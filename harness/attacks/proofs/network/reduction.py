"""Bounds each ReLU over a box of inputs, and writes the network in terms of those that are unstable."""

import time
from dataclasses import dataclass

import torch
from torch import Tensor

from harness.attacks.proofs.network.dual import Relaxation
from harness.attacks.proofs.network.forms import Forms, Neurons
from harness.attacks.proofs.network.graph import Affine, Network, Relu, Sum
from harness.attacks.proofs.network.tightening import tighter_bounds

# For the forms of one sample. A network that needs more is too large for a proof at this budget.
MOST_BYTES = 700_000_000
# A weight is copied once, one that is not 0 also stands in `SparseMatrix`, and each variable in a batch of problems.
WEIGHT_BYTES, ENTRY_BYTES, VARIABLE_BYTES = 16, 72, 2500
# So many coefficients in one backward pass stay in the cache.
PASS_SIZE = 250_000
# The least relative rounding allowed for, which also covers that of the prover's own float64.
LEAST_ROUNDING = 2.0**-40


class OutOfTime(Exception):
    pass


class TooLarge(Exception):
    pass


@dataclass(frozen=True)
class Reduced:
    """See `forms`. An input is `centre + radius * variable`."""

    centre: Tensor
    radius: Tensor
    layers: list[Neurons]
    outputs: Forms


def reduced(network: Network, lower: Tensor, upper: Tensor, deadline: float) -> Reduced:
    return Reduction(network, lower, upper, deadline).result(tighten=False)


class Reduction:
    """The deadline is one of `time.monotonic`. Reducing raises `OutOfTime` and `TooLarge`."""

    def __init__(self, network: Network, lower: Tensor, upper: Tensor, deadline: float) -> None:
        lower, upper = lower.flatten().double(), upper.flatten().double()
        self._network, self._deadline = network, deadline
        self._inputs = len(lower)
        self._unit = max(torch.finfo(network.precision).eps / 2, LEAST_ROUNDING)
        self._centre, self._radius = (upper + lower) / 2, (upper - lower) / 2
        # By value: how far the model's rounding in that one layer can move it. It may round its input too.
        self._errors = {0: self._rounding(torch.maximum(lower.abs(), upper.abs()), 1)}
        self._intervals = [(lower - self._errors[0], upper + self._errors[0])]
        # By the value of a ReLU layer: 1 where it is always on, and its unstable entries with their first variable.
        self._relus: dict[int, tuple[Tensor, Tensor, int]] = {}
        self._layers: list[Neurons] = []
        # By the same: what `_by_crown` gave before any layer that can be tightened. The next result reuses it.
        self._reusable: dict[int, tuple[Tensor, Tensor, Neurons | None]] = {}
        self._bytes = 0

    @property
    def _variables(self) -> int:
        return self._layers[-1].stop if self._layers else self._inputs

    def result(self, *, tighten: bool) -> Reduced:
        """Each ReLU's bounds are CROWN's, or with `tighten` those of optimised multipliers."""
        self._intervals, self._layers, self._bytes = self._intervals[:1], [], VARIABLE_BYTES * self._inputs
        for value, layer in enumerate(self._network.layers, 1):
            interval = self._relu(value, layer, tighten) if isinstance(layer, Relu) else self._linear(value, layer)
            # A value that may overflow has no bound on its rounding.
            if not (torch.cat(interval).abs() < torch.finfo(self._network.precision).max).all():
                raise TooLarge
            self._intervals.append(interval)
        output = self._network.output
        passes = self._passes(torch.arange(self._network.sizes[output]))
        outputs = Forms.joined([self._kept(self._forms(output, entries)) for entries in passes])
        return Reduced(self._centre, self._radius, self._layers, outputs)

    def _passes(self, entries: Tensor) -> tuple[Tensor, ...]:
        return entries.split(max(1, PASS_SIZE // max(*self._network.sizes, self._variables))) if len(entries) else ()

    def _kept(self, forms: Forms) -> Forms:
        self._bytes += WEIGHT_BYTES * forms.weights.numel() + ENTRY_BYTES * int(forms.weights.count_nonzero())
        if self._bytes > MOST_BYTES:
            raise TooLarge
        return forms

    def _rounding(self, sizes: Tensor, roundings: int) -> Tensor:
        """Return the worst error of sums whose terms' sizes add up to these, in any order (Higham 2002, section 3.1).

        Each product and each partial sum may also underflow to 0.
        """
        underflow = 2 * roundings * torch.finfo(self._network.precision).tiny
        return ((1 + self._unit) ** roundings - 1) * sizes + underflow * sizes.sign()

    def _linear(self, value: int, layer: Affine | Sum) -> tuple[Tensor, Tensor]:
        lower, upper = self._intervals[layer.source]
        size = torch.maximum(lower.abs(), upper.abs())
        if isinstance(layer, Sum):
            other_lower, other_upper = self._intervals[layer.other]
            error = self._rounding(size + torch.maximum(other_lower.abs(), other_upper.abs()), 2)
            lower, upper = lower + other_lower, upper + other_upper
        else:
            roundings = layer.roundings(int(size.count_nonzero()))
            centre = layer.linear((upper + lower)[None] / 2)[0] + layer.bias
            radius, size = layer.linear(torch.stack([(upper - lower) / 2, size]), absolute=True)
            error = self._rounding(size + layer.bias.abs(), roundings)
            lower, upper = centre - radius, centre + radius
        self._errors[value] = error
        return lower - error, upper + error

    def _relu(self, value: int, layer: Relu, tighten: bool) -> tuple[Tensor, Tensor]:
        exact = Relaxation(self._layers, self._inputs, torch.float64)
        if value in self._reusable:
            lower, upper, neurons = self._reusable.pop(value)
            if neurons:
                self._kept(neurons.forms)
        else:
            lower, upper, neurons = self._by_crown(layer, exact)
        # CROWN's bounds on the first unstable layer are exact, so tightening begins after its bounds on the second.
        if not tighten and len(self._layers) < 2:
            self._reusable[value] = lower, upper, neurons
        unstable, start = _unstable(lower, upper), self._variables
        if neurons and tighten and self._layers:
            lower[unstable], upper[unstable] = tighter_bounds(neurons, exact, self._deadline)
            forms, unstable = neurons.forms[_unstable(lower[unstable], upper[unstable])], _unstable(lower, upper)
            neurons = Neurons(forms, lower[unstable], upper[unstable])
        self._layers += [neurons] if neurons and len(unstable) else []
        self._relus[value] = (lower >= 0).double(), unstable, start
        return lower.relu(), upper.relu()

    def _by_crown(self, layer: Relu, exact: Relaxation) -> tuple[Tensor, Tensor, Neurons | None]:
        """Return the bounds on the layer's inputs, and its unstable ReLUs if it has any."""
        lower, upper = (ends.clone() for ends in self._intervals[layer.source])
        parts = []
        for entries in self._passes(_unstable(lower, upper)):
            forms = self._forms(layer.source, entries)
            low, high = exact.bounds(exact.problems(Forms.joined([forms, -forms]))).chunk(2)
            lower[entries], upper[entries] = lower[entries].fmax(low), upper[entries].fmin(-high)
            parts.append(self._kept(forms[_unstable(lower[entries], upper[entries])]))
        unstable = _unstable(lower, upper)
        return lower, upper, Neurons(Forms.joined(parts), lower[unstable], upper[unstable]) if len(unstable) else None

    def _forms(self, value: int, entries: Tensor) -> Forms:
        """Follow these entries of a value back to the inputs and the unstable ReLUs."""
        count = len(entries)
        weights = torch.zeros(count, self._variables, dtype=torch.float64)
        bias, error = weights.new_zeros(count), weights.new_zeros(count)
        pending = {value: weights.new_zeros(count, self._network.sizes[value]).scatter_(1, entries[:, None], 1)}

        def pass_on(source: int, coefficients: Tensor) -> None:
            pending[source] = pending[source] + coefficients if source in pending else coefficients

        while pending:
            if time.monotonic() > self._deadline:
                raise OutOfTime
            coefficients = pending.pop(value := max(pending))
            if value in self._errors:
                error += coefficients.abs() @ self._errors[value]
            if value == 0:
                weights[:, : self._inputs] = coefficients * self._radius
                bias += coefficients @ self._centre
                continue
            layer = self._network.layers[value - 1]
            if isinstance(layer, Relu):
                is_on, unstable, start = self._relus[value]
                weights[:, start : start + len(unstable)] = coefficients[:, unstable]
                pass_on(layer.source, coefficients * is_on)
            elif isinstance(layer, Sum):
                pass_on(layer.source, coefficients)
                pass_on(layer.other, coefficients)
            else:
                bias += coefficients @ layer.bias
                pass_on(layer.source, layer.transposed(coefficients))
        return Forms(weights, bias, error)


def _unstable(lower: Tensor, upper: Tensor) -> Tensor:
    return ((lower < 0) & (upper > 0)).nonzero()[:, 0]
