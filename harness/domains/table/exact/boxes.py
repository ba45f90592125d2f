"""Many boxes of a program's variables at once, and how the program's requirements narrow them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from harness.attacks.proofs.network.stacks import Stacked
from harness.domains.table.exact.program import Matrices

Array = NDArray[Any]
# Each new end of a box allows this much for our own rounding.
ROUNDING = 1e-8
# A chain of categories is narrowed by one link a round.
MOST_ROUNDS = 100


@dataclass(frozen=True)
class Boxes(Stacked):
    """Each array has a row for each box. Only the part of a box counts where `normals @ variables <= limits`."""

    axis = 0
    low: Array
    high: Array
    normals: Array
    limits: Array

    @classmethod
    def between(cls, low: Array, high: Array) -> Self:
        return cls(low, high, np.zeros_like(low), np.zeros(len(low)))

    @property
    def centres(self) -> Array:
        return (self.low + self.high) / 2

    @property
    def radii(self) -> Array:
        return (self.high - self.low) / 2

    @property
    def room(self) -> Array:
        """Return how far each box's lowest corner lies within its limit. A box without room is empty."""
        return self.limits - np.minimum(self.normals * self.low, self.normals * self.high).sum(1)

    def within_limits(self, whole: Array) -> Self:
        """Return the smallest boxes around the parts that count."""
        with np.errstate(all="ignore"):
            reach = self.room[:, None] / np.abs(self.normals)
        return self.cut(np.where(self.normals > 0, reach, np.inf), np.where(self.normals < 0, reach, np.inf), whole)

    def cut(self, up: Array, down: Array, whole: Array) -> Self:
        """Keep what lies at most `up` above the low ends and `down` below the high ones, and round whole variables."""
        low, high = np.fmax(self.low, self.high - down - ROUNDING), np.fmin(self.high, self.low + up + ROUNDING)
        return replace(self, low=np.where(whole, np.ceil(low), low), high=np.where(whole, np.floor(high), high))

    def halves(self, variables: Array, whole: Array) -> Self:
        """Cut each box in two along one variable."""
        chosen = variables[:, None] == np.arange(len(whole))
        ends = np.where(whole, np.floor(self.centres), self.centres)
        first = replace(self, high=np.where(chosen, ends, self.high))
        return self.joined(first, replace(self, low=np.where(chosen, ends + whole, self.low)))


class Requirements:
    def __init__(self, program: Matrices) -> None:
        self._whole = program.whole
        # Most rows hold throughout.
        rows = program.rows.tocsr()
        may_fail = rows.maximum(0) @ program.high + rows.minimum(0) @ program.low > program.limits
        rows, self._limits = rows[may_fail], program.limits[may_fail]
        self._rising, self._falling = rows.maximum(0), rows.minimum(0)
        self._sides = [_ByVariable(side) for side in (self._rising, -self._falling)]

    def narrowed(self, boxes: Boxes) -> Boxes:
        """Return the parts of the boxes in which the program may have solutions."""
        done = []
        for _ in range(MOST_ROUNDS if len(self._limits) else 0):
            room = self._limits[:, None] - self._rising @ boxes.low.T - self._falling @ boxes.high.T + ROUNDING
            before = boxes.radii
            up, down = (side.reach(room) for side in self._sides)
            boxes = boxes.cut(up, down, self._whole)
            is_possible = (room >= 0).all(0) & (boxes.low <= boxes.high).all(1)
            goes_on = (boxes.radii < before / 2).any(1) & is_possible
            done.append(boxes[is_possible & ~goes_on])
            if not len(boxes := boxes[goes_on]):
                break
        return Boxes.joined(*done, boxes)


class _ByVariable:
    """The positive entries of a sparse matrix, column by column."""

    def __init__(self, matrix: Any) -> None:
        entries = matrix.tocsc()
        entries.eliminate_zeros()
        self._rows, self._weights, self._count = entries.indices, entries.data[:, None], matrix.shape[1]
        self._named = np.flatnonzero(np.diff(entries.indptr))
        self._firsts = entries.indptr[self._named]

    def reach(self, room: Array) -> Array:
        """Return how far each variable can move before it has used up some row's room, shaped (row, box)."""
        reach = np.full((room.shape[1], self._count), np.inf)
        reach[:, self._named] = np.minimum.reduceat(room[self._rows] / self._weights, self._firsts).T
        return reach
