"""The exact answer for trees and linear models."""

import time
from collections.abc import Hashable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit, logit
from torch import Tensor

from harness.core.budgets import COST
from harness.core.fields import Positive
from harness.core.outcomes import Cause
from harness.domains.table.attacks.base import Found, RowAttack
from harness.domains.table.attacks.undoing import CELLS_PER_CALL
from harness.domains.table.exact.cells import ends_of
from harness.domains.table.exact.encoding import Encoding
from harness.domains.table.exact.one_label import classifier_of_label
from harness.domains.table.exact.program import Unsettled
from harness.domains.table.exact.refusal import cannot_encode
from harness.domains.table.exact.row_problem import RowProblem
from harness.domains.table.models.reader import TableReader
from harness.domains.table.rows.region import Region
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch
from harness.protocol.goal import Goal, Misclassify
from harness.protocol.traits import Method, Traits

_ENCODINGS: WeakKeyDictionary[TableReader, dict[Hashable, Encoding]] = WeakKeyDictionary()
# A success is the cheapest once it is proved that none costs this share less. The program is looser than 1e-5.
CHEAPER = 1e-3


class Exact(RowAttack):
    """Breaks each row or proves it safe, by a mixed-integer program that SciPy's HiGHS solves.

    Kantchelian, Tygar and Joseph 2016, "Evasion and Hardening of Tree Ensemble Classifiers",
    https://arxiv.org/abs/1509.07892

    Args:
        norm: `linf`, over the changes as shares of each feature's range; `l0`, the features changed; or `cost`, the
            sum of the schema's prices, in which it finds the cheapest success.
        seconds: The time limit per row, at which its outcome is unknown.
    """

    kind = "exact"
    revision = 2
    norms = ("linf", "l0", COST)
    seconds: Positive = 10

    @property
    def traits(self) -> Traits:
        method = Method(proves=True, counts_queries=False)
        return Traits(norm=self.norm, access="structure", deterministic=True, method=method)

    def find(self, model: Classifier, batch: AttackBatch, region: Region, known: Tensor | None = None) -> Found:
        """`known` has a row for each, which may be a success."""
        if not isinstance(model.reader, TableReader):
            raise cannot_encode("a network, a function or a model behind a defence")
        if not model.reader.has_own_classes:
            raise cannot_encode("model.classes")
        encoded = classifier_of_label(model.reader.model, model.hidden) if model.multi_label else model.reader.model
        if batch.split and batch.split.evasion and len(batch.split.evasion.classes) > 1:
            raise cannot_encode("a list of classes in evade", "It takes one class.")
        if type(batch.goal) is not Misclassify:
            raise cannot_encode("another goal than any mistake")
        encoding = _encoding_of(encoded, model.reader, model)
        positions = encoding.positions(lambda rows: model.logits(torch.from_numpy(rows).to(model.device)).argmax(1))
        clean = region.clean[:, 0]
        if not len(clean):
            return Found(
                clean, torch.zeros(0, dtype=torch.long), torch.zeros(0, dtype=torch.bool), np.zeros(0, np.int8)
            )
        inputs, scores = encoding.inputs(clean.numpy()), encoding.scores(clean.numpy())
        rows = clean.clone()
        broken = torch.zeros(len(batch), dtype=torch.bool)
        settled = torch.zeros_like(broken)
        causes = np.zeros(len(batch), np.int8)
        for row in range(len(batch)):
            solver = _Solver(model, batch.goal[row : row + 1], region[row : row + 1], time.monotonic() + self.seconds)
            if known is not None and self.norm == COST:
                solver.try_rows(known[row : row + 1])
            try:
                own = _own_score(scores[row], encoding.tolerance(inputs[row]), positions.get(int(batch.labels[row])))
                if not solver.broken:
                    causes[row] = solver.settle(encoding, inputs[row], scores[row], own)
                if self.norm == COST and causes[row] == Cause.NONE:
                    settled[row] = not solver.broken or solver.cheapen(encoding, inputs[row], scores[row], own)
            except Unsettled as unsettled:
                causes[row] = Cause.NONE if solver.broken else unsettled.cause
            rows[row], broken[row] = solver.row, solver.broken
            batch.report((row + 1) / len(batch))
        return Found(rows, torch.zeros(len(batch), dtype=torch.long), broken, causes, settled=settled)


def _encoding_of(encoded: Any, reader: TableReader, model: Classifier) -> Encoding:
    """Encode the reader's model, or its part for one label, once for all the calls that attack it."""
    known, point = _ENCODINGS.setdefault(reader, {}), model.operating_point
    key = point, model.hidden
    if key not in known:
        known[key] = Encoding(encoded, reader.feed, reader.rows, point, partial(_compared_scores, model))
    return known[key]


def _compared_scores(model: Classifier, rows: NDArray[Any]) -> NDArray[Any]:
    """Return the score of each row that the model's operating point compares with its threshold."""
    point = model.operating_point
    assert point is not None
    logits, log_odds = model.logits_and_log_odds(torch.from_numpy(rows).to(model.device))
    leads = (logits[:, 1] - logits[:, 0]).cpu().double().numpy()
    if not point.is_probability:
        return leads + point.threshold
    if model.multi_label:
        return expit(leads + logit(point.threshold))
    return log_odds[:, list(point.classes)].sigmoid().sum(1).numpy()


def _own_score(scores: NDArray[Any], tolerance: float, position: int | None) -> int:
    """Return which of a clean row's scores is that of its label. At a tie only `position` can say."""
    if position is None and (scores >= scores.max() - tolerance).sum() > 1:
        raise Unsettled(Cause.TOO_CLOSE)
    return int(scores.argmax()) if position is None else position


class _Solver:
    """Settles one row. Only the model itself can say that a solution fools it, and only the schema that it is valid."""

    def __init__(self, model: Classifier, goal: Goal, region: Region, deadline: float) -> None:
        self._model = model
        self._goal = goal
        self._region = region
        self._deadline = deadline
        # A success, or else any valid row.
        self.row = region.clean[0, 0]
        self.broken = False

    def settle(self, encoding: Encoding, inputs: NDArray[Any], scores: NDArray[Any], own: int) -> Cause:
        if (self._region.low > self._region.high).any():
            return Cause.BREAKS_SCHEMA
        if encoding.forest and self._settles_by_cells(encoding):
            return Cause.NONE
        problem = RowProblem(encoding, self._region, inputs, self._deadline)
        others = [other for other in np.argsort(-scores, kind="stable").tolist() if other != own]
        cause = Cause.NONE
        for other in others:
            is_settled = self._settle_class(problem, own, other)
            if self.broken:
                return Cause.NONE
            if not is_settled:
                cause = Cause.TOO_CLOSE
        if not self._region.contains(self.row[None, None]):
            self.try_rows(problem.any_rows())
        return Cause.NONE if self.broken else cause

    def cheapen(self, encoding: Encoding, inputs: NDArray[Any], scores: NDArray[Any], own: int) -> bool:
        """Replace the success by ever cheaper ones. Return whether the last is proved to be the cheapest."""
        schema, clean = self._region.schema, self._region.clean[:, 0]
        while cost := float(schema.lengths(self.row, clean[0], COST)):
            region = Region.around(clean, schema, COST, cost * (1 - CHEAPER))
            cheaper = _Solver(self._model, self._goal, region, self._deadline)
            try:
                cause = cheaper.settle(encoding, inputs, scores, own)
            finally:
                self.row = cheaper.row if cheaper.broken else self.row
            if not cheaper.broken:
                return cause in (Cause.NONE, Cause.BREAKS_SCHEMA)
        return True

    def _settles_by_cells(self, encoding: Encoding) -> bool:
        """Where one feature may change, trees are asked about a row in each cell, which is far quicker than a program.

        That settles nothing if only rows that break a constraint fool them, since their cells may hold valid ones.
        """
        region = self._region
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

    def _settle_class(self, problem: RowProblem, own: int, other: int) -> bool:
        """Return whether the solver found a success, or proved that `other` can never beat `own`."""
        contest = problem.contest(own, other)
        tried_clearly = False
        while solution := contest.solve(clearly=False):
            self.try_rows(solution.rows)
            if not (self.broken or tried_clearly):
                tried_clearly = True
                clear = contest.solve(clearly=True)
                self.try_rows(clear.rows if clear else None)
            if self.broken:
                return True
            # The model's answer on one row that ends in these leaves, valid or not, holds for all that do.
            if not problem.has_trees or self._fooled(solution.rows[:1]):
                return False
            contest.exclude(solution)
        return True

    def try_rows(self, candidates: Tensor | None) -> None:
        """Keep the first valid row that fools the model, or else any valid one."""
        if candidates is None:
            return
        valid = candidates[self._region.contains(candidates[None])[0]]
        if len(valid):
            fooled = self._fooled(valid)
            self.row, self.broken = valid[fooled.long().argmax()], bool(fooled.any())

    def _fooled(self, rows: Tensor) -> Tensor:
        return self._goal.reached(self._model.logits(rows.to(self._model.device))).cpu()
