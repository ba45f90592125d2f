"""The program for one row: its box, its budget, its constraints, and the model's scores within them."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.core.budgets import COST
from harness.domains.table.exact.encoding import Encoding
from harness.domains.table.exact.program import ANY_GAP, LOOSENING, ONE, Linear, Program, Requirement, total
from harness.domains.table.exact.relations import Relations
from harness.domains.table.exact.trees import Leaf, Node
from harness.domains.table.exact.unknowns import Unknown
from harness.domains.table.rows.region import Region

# The solver looks for the cheapest solution until it is within this share of it.
COST_GAP = 1e-4


@dataclass(frozen=True)
class Solution:
    values: NDArray[Any]
    # The rows that it may stand for. The first has the smallest changes that reach its leaves.
    rows: Tensor


class RowProblem:
    def __init__(self, encoding: Encoding, region: Region, inputs: NDArray[Any], deadline: float) -> None:
        """`region` is of this row alone, and `inputs` are what the classifier gets for it."""
        self.program = Program(deadline)
        self.tolerance = encoding.tolerance(inputs)
        self.has_trees = encoding.forest is not None
        self._encoding = encoding
        self._region = region
        self._inputs = inputs
        clean = region.clean[0, 0]
        boxes = zip(clean.tolist(), region.low[0, 0].tolist(), region.high[0, 0].tolist(), strict=True)
        is_movable = region.movable[0, 0].tolist()
        self._unknowns = {
            index: Unknown(self.program, feature, *box)
            for index, (feature, box) in enumerate(zip(encoding.schema.features, boxes, strict=True))
            if is_movable[index]
        }
        # The scores are the sum of these, each a variable with what it adds to every class.
        self._terms: list[tuple[Linear, NDArray[Any]]] = [(ONE, encoding.offsets)]
        # The variables of the leaves, in the trees that can end in more than one.
        self.leaves: list[Linear] = []
        if encoding.forest:
            for tree in encoding.forest.trees:
                self._add_tree(tree)
                self.program.require_time()
        else:
            self._add_linear_model()
        relations = Relations(self.program, clean, self._unknowns, counts_changes=region.norm == "l0")
        for constraint in encoding.schema.constraints:
            relations.require(constraint)
        if region.norm == "l0":
            self.program.at_most(
                total(unknown.is_changed for unknown in self._unknowns.values()), Linear(region.budget)
            )
        # None in the other norms.
        self.cost = total(unknown.cost() for unknown in self._unknowns.values()) if region.norm == COST else None
        if self.cost is not None and math.isfinite(region.budget):
            self.program.at_most(self.cost, Linear(region.budget))
        for unknown in self._unknowns.values():
            unknown.finish()

    def contest(self, own: int, other: int) -> "Contest":
        margin = total(term * float(scores[other] - scores[own]) for term, scores in self._terms)
        forest = self._encoding.forest
        if forest and forest.votes and not any((scores % 1).any() for _, scores in self._terms):
            # Whole votes have no near ties, which spares asking the model about each true one.
            return Contest(self, margin, least=0 if other < own else 1, clearance=0)
        clearance = 2 * self.tolerance
        if self.cost is not None:
            # The cheapest solution lies on the boundary, so it must clear the solver's own tolerance too.
            low, high = self.program.range_of(margin)
            clearance += LOOSENING * (high - low) / 2
        return Contest(self, margin, least=-self.tolerance, clearance=clearance)

    def any_rows(self) -> Tensor | None:
        values = self.program.solve([], Linear(), clearly=False)
        return None if values is None else self.solution(values).rows

    def solution(self, values: NDArray[Any]) -> Solution:
        rows = self._region.clean[0].repeat(3, 1)
        for index, unknown in self._unknowns.items():
            rows[:, index] = torch.tensor(unknown.read(values), dtype=rows.dtype)
        return Solution(values, torch.cat([rows, self._region.with_equations_kept(rows)]))

    def _add_tree(self, root: Node) -> None:
        """A unit of flow enters at the root. Each split lets it into only the side that the features choose."""
        waiting = [(root, ONE)]
        while waiting:
            node, flow = waiting.pop()
            if isinstance(node, Leaf):
                self._terms.append((flow, node.scores))
                if flow is not ONE:
                    self.leaves.append(flow)
                continue
            index = self._encoding.owners.get(node.column)
            if index not in self._unknowns:
                waiting.append((node.left if node.goes_left(self._inputs[node.column]) else node.right, flow))
                continue
            unknown, cells = self._unknowns[index], self._encoding.cells[index]
            reachable = unknown.reachable(cells.starts)
            sides = node.goes_left(cells.levels[node.column][reachable])
            if sides.all() or not sides.any():
                waiting.append((node.left if sides[0] else node.right, flow))
                continue
            goes_left = unknown.step_function(cells.starts[reachable], sides)
            left = self.program.variable(whole=False)
            right = flow - left
            self.program.at_most(left, goes_left)
            self.program.at_most(right, ONE - goes_left)
            self.program.at_most(Linear(), right)
            waiting += [(node.left, left), (node.right, right)]

    def _add_linear_model(self) -> None:
        encoding = self._encoding
        assert encoding.weights is not None
        self._terms.append((ONE, self._inputs @ encoding.weights))
        for index, unknown in self._unknowns.items():
            cells = encoding.cells[index]
            for column, levels in cells.levels.items():
                slope = cells.slopes[column]
                moved = unknown.step_function(cells.starts, levels) + (unknown.clean - cells.starts[0]) * slope
                if slope:
                    moved += unknown.change() * slope
                self._terms.append((moved - self._inputs[column], encoding.weights[column]))


class Contest:
    """Whether one other class can reach the score of the row's own."""

    def __init__(self, problem: RowProblem, margin: Linear, least: float, clearance: float) -> None:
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

    def exclude(self, solution: Solution) -> None:
        """Rule out the rows that end in this solution's leaves."""
        reached = [leaf for leaf in self._problem.leaves if leaf.at(solution.values) > 0.5]
        self._requirements.append(Requirement(total(reached) - (len(reached) - 1)))
