"""A ReLU network in the program of one row."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from harness.attacks.proofs.network.forms import Forms
from harness.attacks.proofs.network.reduction import Reduced
from harness.core.outcomes import Cause
from harness.domains.table.exact.boxes import Array, Boxes
from harness.domains.table.exact.cells import Cells
from harness.domains.table.exact.planes import ROUNDING, Values
from harness.domains.table.exact.program import LOOSENING, ONE, Linear, Unsettled, total
from harness.domains.table.exact.row_program import Contest, RowProgram
from harness.domains.table.exact.splitting import Splitting
from harness.domains.table.rows.region import Region


class NetworkProgram(RowProgram):
    def __init__(
        self, network: Reduced, cells: Mapping[int, Cells], errors: Array, region: Region, deadline: float
    ) -> None:
        """`network` is reduced over a box that holds the region. Each input lies within `errors` of its cells' line."""
        super().__init__(region, deadline)
        moved = self.moved_inputs(cells)
        self.finish(relaxes=True)
        self._schema_only = self.program.matrices([], clearly=False)
        centre, radius = self._centre, self._radius = network.centre.numpy(), network.radius.numpy()
        # The inputs of the forms, in the program's variables. One that nothing moves may be anywhere in its tiny box.
        self._weights = np.zeros((len(self._schema_only.low), len(centre)))
        self._constants, self._errors = np.zeros(len(centre)), np.ones(len(centre))
        for column, expression in moved.items():
            if radius[column] > errors[column]:
                scaled = (expression - centre[column]) * (1 / radius[column])
                self._weights[list(scaled.weights), column] = list(scaled.weights.values())
                self._constants[column], self._errors[column] = scaled.constant, errors[column] / radius[column]
        self._layers: list[Values] = []
        for layer in network.layers:
            self._layers.append(self._values(layer.forms, layer.lower.numpy(), layer.upper.numpy()))
        anything = np.array([-np.inf]), np.array([np.inf])
        self._outputs = [self._values(network.outputs[at : at + 1], *anything) for at in range(len(network.outputs))]

    @property
    def relus(self) -> int:
        """Return how many ReLUs can change their sign."""
        return sum(len(layer.bias) for layer in self._layers)

    @property
    def dimension(self) -> float:
        """Return how many variables move the first layer, where one that moves it little counts for little."""
        direct, program = (self._layers or self._outputs)[0].direct, self._schema_only
        effects = np.abs(direct).sum(1) * (program.high - program.low)
        return float(effects.sum() ** 2 / (effects @ effects or 1))

    def proves_by_splitting(self, deadline: float, breaks: Callable[[Tensor], bool]) -> bool:
        """Return whether all outputs are positive. `breaks` gets rows at which one is not, and may end the search."""

        def breaks_at(points: Array) -> bool:
            return breaks(torch.cat([self.solution(point).rows for point in points]))

        splitting = Splitting(self._schema_only, self.switches(), self._layers, deadline)
        parts = Boxes.between(*np.moveaxis(self.parts(self._schema_only), 2, 0))
        return all(splitting.proves(output, parts, breaks_at) for output in self._outputs)

    def rows_near(self, inputs: Tensor) -> Tensor:
        """Return rows that give the network about these inputs. They need not be valid."""
        scaled = (inputs.numpy() - self._centre) / np.where(self._radius > 0, self._radius, 1) - self._constants
        points = np.linalg.lstsq(self._weights.T, scaled.T, rcond=None)[0].T
        # A variable that moves no input may be the one that lets a feature change in L0.
        points = np.where(self._weights.any(1), points, self._schema_only.high)
        return torch.cat([self.solution(point).rows for point in points])

    def contests(self) -> Iterator[Contest]:
        """Yield for each output whether it can be 0 or less, as a program with a binary variable for each ReLU.

        Tjeng, Xiao and Tedrake 2019, "Evaluating Robustness of Neural Networks with Mixed Integer Programming",
        https://arxiv.org/abs/1711.07356
        """
        program = self.program
        relus: list[Linear] = []
        # How far a solution's ReLUs may be from the model's, by the errors and the solver's tolerance.
        slack = np.zeros(0)
        for layer in self._layers:
            bounds = zip(layer.error.tolist(), layer.lower.tolist(), layer.upper.tolist(), strict=True)
            for inner, (error, lower, upper) in zip(_expressions(layer, relus), bounds, strict=True):
                share, is_on = program.variable(whole=False), program.variable()
                program.at_most(inner - error, share * upper)
                program.at_most(share * upper, inner + error - (ONE - is_on) * lower)
                program.at_most(share, is_on)
                relus.append(share * upper)
            own = 2 * layer.error + LOOSENING * (layer.upper - layer.lower) / 2
            slack = np.append(slack, own + slack @ np.abs(layer.hidden))
            program.require_time()
        for output in self._outputs:
            (margin,) = _expressions(output, relus)
            low, high = program.range_of(margin)
            clearance = (2 * output.error + slack @ np.abs(output.hidden)).item() + LOOSENING * (high - low) / 2
            yield Contest(self, margin * -1, least=-output.error.item(), clearance=clearance)

    def _values(self, forms: Forms, lower: Array, upper: Array) -> Values:
        """Write the forms in the program's variables."""
        on_inputs, hidden = np.split(forms.weights.numpy().T, [len(self._constants)])
        reach = np.maximum(-self._schema_only.low, self._schema_only.high) @ np.abs(self._weights)
        largest = np.concatenate([reach + np.abs(self._constants), *(layer.upper for layer in self._layers)])
        size = largest @ np.abs(forms.weights.numpy().T) + np.abs(forms.bias.numpy())
        error = forms.error.numpy() + self._errors @ np.abs(on_inputs) + ROUNDING * size
        if not np.isfinite(error).all():
            raise Unsettled(Cause.TOO_CLOSE)
        bias = forms.bias.numpy() + self._constants @ on_inputs
        return Values(self._weights @ on_inputs, np.ascontiguousarray(hidden), bias, error, lower, upper)


def _expressions(values: Values, relus: list[Linear]) -> list[Linear]:
    columns = zip(values.bias.tolist(), values.direct.T.tolist(), values.hidden.T.tolist(), strict=True)
    return [
        total([Linear(bias, dict(enumerate(direct))), *map(Linear.__mul__, relus, hidden)])
        for bias, direct, hidden in columns
    ]
