"""Settling one row of trees or of a linear model."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from harness.core.outcomes import Cause
from harness.domains.table.exact.cells import ends_of
from harness.domains.table.exact.encoding import Encoding
from harness.domains.table.exact.program import Unsettled
from harness.domains.table.exact.row_solver import RowSolver
from harness.domains.table.exact.score_program import ScoreProgram
from harness.domains.table.rows.region import Region
from harness.models.classifier import Classifier
from harness.protocol.goal import Goal

CELLS_PER_CALL = 1_000_000


@dataclass(frozen=True)
class ScoredRow:
    encoding: Encoding
    # What the classifier gets and gives for the clean row.
    inputs: NDArray[Any]
    scores: NDArray[Any]
    # Which score is that of its label, if the model gave that label clearly on some row.
    position: int | None

    @property
    def own(self) -> int:
        """Return which score is that of the row's label. At a tie only `position` can say."""
        if self.position is not None:
            return self.position
        if (self.scores >= self.scores.max() - self.encoding.tolerance(self.inputs)).sum() > 1:
            raise Unsettled(Cause.TOO_CLOSE)
        return int(self.scores.argmax())


class ScoreSolver(RowSolver):
    def __init__(self, model: Classifier, goal: Goal, region: Region, seconds: float, scored: ScoredRow) -> None:
        super().__init__(model, goal, region, seconds)
        self._scored = scored

    def _break_or_prove(self) -> bool:
        scored, own = self._scored, self._scored.own
        if scored.encoding.forest and self._settles_by_cells():
            return True
        problem = ScoreProgram(scored.encoding, self._region, scored.inputs, self._deadline)
        is_settled = True
        for other in np.argsort(-scored.scores, kind="stable").tolist():
            if other != own:
                is_settled &= self._settle_class(problem, own, other)
            if self.broken:
                return True
        if not self._has_valid_row:
            self.try_rows(problem.any_rows())
        return is_settled

    def _settles_by_cells(self) -> bool:
        """Where one feature may change, trees are asked about a row in each cell, which is far quicker than a program.

        That settles nothing if only rows that break a constraint fool them, since their cells may hold valid ones.
        """
        region, encoding = self._region, self._scored.encoding
        if (region.norm, region.budget) != ("l0", 1) or not region.contains(region.clean):
            return False
        clean, low, high = (ends[0, 0].numpy() for ends in (region.clean, region.low, region.high))
        changes = [np.empty((0, 2))]
        for index, cells in encoding.cells.items():
            nearest = clean[index].clip(cells.starts, ends_of(encoding.schema.features[index], cells.starts))
            nearest = nearest[(nearest >= low[index]) & (nearest <= high[index]) & (nearest != clean[index])]
            changes.append(np.column_stack([np.full(len(nearest), index), nearest]))
        is_safe = True
        for part in torch.from_numpy(np.concatenate(changes)).split(max(1, CELLS_PER_CALL // len(clean))):
            if time.monotonic() > self._deadline:
                raise Unsettled(Cause.TIME_LIMIT)
            candidates = region.clean[0].repeat(len(part), 1)
            candidates[torch.arange(len(part)), part[:, 0].long()] = part[:, 1]
            fooling = candidates[self._fooled(candidates)] if len(part) else candidates
            self.try_rows(fooling)
            if self.broken:
                return True
            is_safe &= not len(fooling)
        return is_safe

    def _settle_class(self, problem: ScoreProgram, own: int, other: int) -> bool:
        """Return whether the solver found a success, or proved that `other` can never beat `own`."""
        contest = problem.contest(own, other)
        is_first = True
        while solution := contest.solve(clearly=False):
            self._try_solution(contest, solution, also_clearly=is_first)
            is_first = False
            if self.broken:
                return True
            # The model's answer on one row that ends in these leaves, valid or not, holds for all that do.
            if not self._scored.encoding.forest or self._fooled(solution.rows[:1]):
                return False
            contest.exclude(solution, problem.leaves)
        return True
