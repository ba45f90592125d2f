"""Settling one row of a ReLU network: by the prover over the row's box, and then by a program with the schema."""

import time
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from harness.attacks.proofs.network import prover
from harness.attacks.proofs.network.graph import Network
from harness.attacks.proofs.network.prover import Answer
from harness.attacks.proofs.network.reduction import OutOfTime, TooLarge, reduced
from harness.core.outcomes import Cause
from harness.domains.table.exact.network_inputs import NetworkInputs
from harness.domains.table.exact.network_program import NetworkProgram
from harness.domains.table.exact.nudging import nudged
from harness.domains.table.exact.program import Unsettled
from harness.domains.table.exact.row_program import Contest, Solution
from harness.domains.table.exact.row_solver import RowSolver
from harness.domains.table.rows.region import Region
from harness.models.classifier import Classifier
from harness.protocol.goal import Goal

# With at most so many ReLUs whose sign can change, the program has a chance, and time is kept for it.
FEW_RELUS = 50
# With more dimensions than these, branching on ReLUs is the quicker way.
FEW_DIMENSIONS = 25


@dataclass(frozen=True)
class NetworkRow:
    feeding: NetworkInputs
    # What the network gets for the clean row.
    inputs: NDArray[Any]
    # While all its outputs are positive, the attacker has not reached the row's goal.
    margins: Network


class NetworkSolver(RowSolver):
    def __init__(self, model: Classifier, goal: Goal, region: Region, seconds: float, fed: NetworkRow) -> None:
        super().__init__(model, goal, region, seconds)
        self._fed = fed

    def _break_or_prove(self) -> bool:
        fed = self._fed
        lower, upper = fed.feeding.box(self._region, fed.inputs)
        try:
            network = reduced(fed.margins, lower, upper, self._deadline)
        except (OutOfTime, TooLarge) as error:
            raise Unsettled(Cause.TIME_LIMIT) from error
        errors = fed.feeding.errors(fed.inputs)
        problem = NetworkProgram(network, fed.feeding.cells, errors, self._region, self._deadline)
        if not self._has_valid_row:
            self.try_rows(problem.any_rows())
        # Only the program can come as near to a success as the search for a cheaper one must.
        if not (self.broken or self._cheapens) and self._proves_by_branching(problem, lower, upper):
            return True
        is_proved = True
        for contest in () if self.broken else problem.contests():
            if solution := contest.solve(clearly=False):
                self._try_solution(contest, solution)
                self._try_near(contest, solution)
                is_proved = False
            if self.broken:
                break
        return is_proved

    def _try_near(self, contest: Contest, solution: Solution) -> None:
        """The first solution may be a false one, far from those with the highest margin."""
        if not self._breaks(solution.rows) and (best := contest.highest()):
            self._breaks(best.rows)

    def _proves_by_branching(self, problem: NetworkProgram, lower: Tensor, upper: Tensor) -> bool:
        """The better way comes first, and the other follows if that gives up in time."""

        def on_features(seconds: float) -> bool:
            return problem.proves_by_splitting(time.monotonic() + seconds, self._breaks)

        def ends_at(inputs: Tensor) -> bool:
            self._breaks(problem.rows_near(inputs))
            # Valid or not, an example in the box shows that the prover cannot prove the box.
            return True

        def on_relus(seconds: float) -> bool:
            return prover.settle(self._fed.margins, lower, upper, seconds, ends_at) is Answer.PROVED

        share = 0.5 if problem.relus <= FEW_RELUS else 1
        ways = [(on_features, share), (on_relus, share)]
        if self._region.norm == "linf" and problem.dimension > FEW_DIMENSIONS:
            ways = [(on_features, 0.02), *reversed(ways)]
        return any(not self.broken and way(share * problem.program.require_time()) for way, share in ways)

    def _breaks(self, rows: Tensor) -> bool:
        """Return whether one of these rows, or one near them, is a success."""

        def margins(rows: Tensor) -> Tensor:
            return self._goal.repeated(len(rows)).margin(self._model.logits(rows.to(self._model.device))).cpu()

        self.try_rows(rows)
        if not self.broken:
            self.try_rows(nudged(rows, self._region, margins, self._deadline))
        return self.broken
