"""What settling one row takes, whatever the model."""

import copy
import time
from abc import ABC, abstractmethod

from torch import Tensor

from harness.core.budgets import COST
from harness.core.deadline import require_time, seconds_left
from harness.core.outcomes import Cause
from harness.domains.table.exact.program import Unsettled
from harness.domains.table.exact.row_program import Contest, Solution
from harness.domains.table.rows.region import Region
from harness.models.classifier import Classifier
from harness.protocol.goal import Goal

# A success is the cheapest once it is proved that none costs this share less. The program is looser than 1e-5.
CHEAPER = 1e-3


class RowSolver(ABC):
    """Only the model itself can say that a solution fools it, and only the schema that it is valid."""

    def __init__(self, model: Classifier, goal: Goal, region: Region, seconds: float) -> None:
        """`goal` and `region` are of this row alone."""
        self._model = model
        self._goal = goal
        self._region = region
        self._deadline = time.monotonic() + min(seconds, seconds_left())
        # A success, or else any valid row.
        self.row = region.clean[0, 0]
        self.broken = False
        # Whether the region ends just short of a known success.
        self._cheapens = False

    def solve(self, known: Tensor | None) -> tuple[Cause, bool]:
        """Return why the row is neither broken nor proved, and whether it is settled. `known` may be a success.

        In `cost`, a success is settled only if it is the cheapest.
        """
        self.try_rows(known)
        try:
            cause = Cause.NONE if self.broken else self._settle()
            return cause, self._cheapen() if self.broken and self._region.norm == COST else cause == Cause.NONE
        except Unsettled as unsettled:
            # A row that a command's time limit has cut short must not be stored as one that had all its seconds.
            require_time()
            return Cause.NONE if self.broken else unsettled.cause, False

    def try_rows(self, candidates: Tensor | None) -> None:
        """Keep the first valid row that fools the model, or else any valid one."""
        if candidates is None or self.broken:
            return
        valid = candidates[self._region.contains(candidates[None])[0]]
        if len(valid):
            fooled = self._fooled(valid)
            self.row, self.broken = valid[fooled.long().argmax()], bool(fooled.any())

    @abstractmethod
    def _break_or_prove(self) -> bool:
        """Return False if the row lies too near the boundary for either. It raises `Unsettled`."""

    def _settle(self) -> Cause:
        if (self._region.low > self._region.high).any():
            return Cause.BREAKS_SCHEMA
        return Cause.NONE if self._break_or_prove() or self.broken else Cause.TOO_CLOSE

    def _cheapen(self) -> bool:
        """Replace the success by ever cheaper ones. Return whether the last is proved to be the cheapest."""
        schema, clean = self._region.schema, self._region.clean[:, 0]
        while cost := float(schema.lengths(self.row, clean[0], COST)):
            cheaper = copy.copy(self)
            cheaper._region = Region.around(clean, schema, COST, cost * (1 - CHEAPER))
            cheaper.row, cheaper.broken, cheaper._cheapens = clean[0], False, True
            try:
                cause = cheaper._settle()
            finally:
                self.row = cheaper.row if cheaper.broken else self.row
            if not cheaper.broken:
                return cause in (Cause.NONE, Cause.BREAKS_SCHEMA)
        return True

    @property
    def _has_valid_row(self) -> bool:
        return bool(self._region.contains(self.row[None, None]))

    def _try_solution(self, contest: Contest, solution: Solution, *, also_clearly: bool = True) -> None:
        """A solution may lie just short of the boundary, so one that lies clearly beyond it is tried next."""
        self.try_rows(solution.rows)
        if also_clearly and not self.broken and (clear := contest.solve(clearly=True)):
            self.try_rows(clear.rows)

    def _fooled(self, rows: Tensor) -> Tensor:
        return self._goal.reached(self._model.logits(rows.to(self._model.device))).cpu()
