"""The scores of trees or of a linear model, in the program of one row."""

from typing import Any

from numpy.typing import NDArray

from harness.domains.table.exact.encoding import Encoding
from harness.domains.table.exact.program import LOOSENING, ONE, Linear, total
from harness.domains.table.exact.row_program import Contest, RowProgram
from harness.domains.table.exact.trees import Leaf, Node
from harness.domains.table.rows.region import Region


class ScoreProgram(RowProgram):
    def __init__(self, encoding: Encoding, region: Region, inputs: NDArray[Any], deadline: float) -> None:
        """`inputs` are what the classifier gets for the row."""
        super().__init__(region, deadline)
        self.tolerance = encoding.tolerance(inputs)
        self._encoding = encoding
        self._inputs = inputs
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
        self.finish()

    def contest(self, own: int, other: int) -> Contest:
        """Return whether one other class can reach the score of the row's own, as a program."""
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
        weights = self._encoding.weights
        assert weights is not None
        self._terms.append((ONE, self._inputs @ weights))
        for column, moved in self.moved_inputs(self._encoding.cells).items():
            self._terms.append((moved - self._inputs[column], weights[column]))
