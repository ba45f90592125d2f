"""The program of one row's box, budget and constraints, to which a model's scores are added."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.core.budgets import COST
from harness.domains.table.exact.cells import Cells
from harness.domains.table.exact.program import ANY_GAP, Linear, Matrices, Program, Requirement, total
from harness.domains.table.exact.relations import Relations
from harness.domains.table.exact.unknowns import Unknown
from harness.domains.table.rows.region import Region

# The solver looks for the cheapest solution until it is within this share of it.
COST_GAP = 1e-4


@dataclass(frozen=True)
class Solution:
    values: NDArray[Any]
    # The rows that it may stand for. The first has the smallest changes that reach its leaves.
    rows: Tensor


class RowProgram:
    """Every valid row of the region is a solution. A subclass adds its model's variables, and then calls `finish`."""

    def __init__(self, region: Region, deadline: float) -> None:
        """`region` is of this row alone."""
        self.program = Program(deadline)
        self._region = region
        boxes = zip(*(ends[0, 0].tolist() for ends in (region.clean, region.low, region.high)), strict=True)
        is_movable = region.movable[0, 0].tolist()
        self._unknowns = {
            index: Unknown(self.program, feature, *box)
            for index, (feature, box) in enumerate(zip(region.schema.features, boxes, strict=True))
            if is_movable[index]
        }
        # None in the other norms.
        self.cost: Linear | None = None

    def moved_inputs(self, cells_by_feature: Mapping[int, Cells]) -> dict[int, Linear]:
        """Return, by its position, each input of the classifier that a feature can move."""
        inputs = {}
        for index, unknown in self._unknowns.items():
            cells = cells_by_feature[index]
            for column, levels in cells.levels.items():
                slope = cells.slopes[column]
                inputs[column] = unknown.step_function(cells.starts, levels) + (unknown.clean - cells.starts[0]) * slope
                if slope:
                    inputs[column] += unknown.change() * slope
        return inputs

    def finish(self, *, relaxes: bool = False) -> None:
        """Require the constraints and the budget. See `Relations` for `relaxes`."""
        region, unknowns = self._region, self._unknowns.values()
        relations = Relations(
            self.program, region.clean[0, 0], self._unknowns, counts_changes=region.norm == "l0", relaxes=relaxes
        )
        for constraint in region.schema.constraints:
            relations.require(constraint)
        if region.norm == "l0":
            self.program.at_most(total(unknown.is_changed for unknown in unknowns), Linear(region.budget))
        if region.norm == COST:
            self.cost = total(unknown.cost() for unknown in unknowns)
            if math.isfinite(region.budget):
                self.program.at_most(self.cost, Linear(region.budget))
        for unknown in unknowns:
            unknown.finish()

    def switches(self) -> NDArray[Any]:
        """Return for each variable the one that counts its feature in L0, or else itself."""
        switches = np.arange(len(self.program))
        for unknown in self._unknowns.values() if self._region.norm == "l0" else ():
            (switches[unknown.variables],) = unknown.is_changed.weights
        return switches

    def parts(self, program: Matrices) -> NDArray[Any]:
        """Return the ends of boxes of the variables that together hold every solution, shaped (box, variable, 2).

        Where one feature may change, each number and each category has a box. That spares many rounds of halving.
        """
        region, whole = self._region, np.column_stack([program.low, program.high])
        if (region.norm, region.budget) != ("l0", 1) or not region.contains(region.clean):
            return whole[None]
        for unknown in self._unknowns.values():
            whole[unknown.variables] = np.reshape(unknown.ends_for(unknown.clean, unknown.clean), (-1, 2))
            whole[list(unknown.is_changed.weights)] = 0
        parts = [whole]
        for index, unknown in self._unknowns.items():
            spans = [(unknown.low, unknown.high)]
            if region.schema.features[index].is_category:
                spans = [(code, code) for code in range(int(unknown.low), int(unknown.high) + 1)]
            for span in spans:
                parts.append(part := whole.copy())
                part[unknown.variables] = np.reshape(unknown.ends_for(*span), (-1, 2))
                part[list(unknown.is_changed.weights)] = 1
        return np.array(parts)

    def any_rows(self) -> Tensor | None:
        values = self.program.solve([], Linear(), clearly=False)
        return None if values is None else self.solution(values).rows

    def solution(self, values: NDArray[Any]) -> Solution:
        rows = self._region.clean[0].repeat(3, 1)
        for index, unknown in self._unknowns.items():
            rows[:, index] = torch.tensor(unknown.read(values), dtype=rows.dtype)
        return Solution(values, torch.cat([rows, self._region.with_equations_kept(rows)]))


class Contest:
    """Whether the attacker's margin can reach `least`."""

    def __init__(self, problem: RowProgram, margin: Linear, least: float, clearance: float) -> None:
        self._problem = problem
        self._margin = margin
        self._requirements = [Requirement(Linear(least) - margin, clearance)]

    def solve(self, *, clearly: bool) -> Solution | None:
        """Unless it must hold clearly, None is a proof."""
        program = self._problem.program
        if program.range_of(self._requirements[0].expression)[0] > 0:
            return None
        cost = self._problem.cost
        maximised, gap = (self._margin, ANY_GAP) if cost is None else (cost * -1, COST_GAP)
        values = program.solve(self._requirements, maximised, clearly=clearly, gap=gap)
        return None if values is None else self._problem.solution(values)

    def highest(self) -> Solution | None:
        """Return the solution with the highest margin."""
        values = self._problem.program.solve(self._requirements, self._margin, clearly=False, gap=0)
        return None if values is None else self._problem.solution(values)

    def exclude(self, solution: Solution, leaves: Sequence[Linear]) -> None:
        """Rule out the rows that end in the same of these leaves as the solution."""
        reached = [leaf for leaf in leaves if leaf.at(solution.values) > 0.5]
        self._requirements.append(Requirement(total(reached) - (len(reached) - 1)))
