"""One feature of one row, as variables of the program."""

import math
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.domains.table.exact.program import ONE, Linear, Program, total
from harness.domains.table.features import Feature


class Unknown:
    """It has a binary variable for each cut that matters, and one for its value only where that matters."""

    def __init__(self, program: Program, feature: Feature, clean: float, low: float, high: float) -> None:
        self._program = program
        self._feature = feature
        self.clean = clean
        self._low = low
        self._high = high
        # Whole numbers stay whole. Real ones are scaled to their range, for the solver's tolerances to mean the same.
        self._unit = 1 if feature.is_whole else feature.high - feature.low
        self._cuts: dict[float, Linear] = {}
        self._offset: Linear | None = None
        self._is_counted = False

    def at_least(self, cut: float) -> Linear:
        """1 if the value is at least this, and else 0."""
        if not self._low < cut <= self._high:
            return Linear(float(cut <= self._low))
        if cut not in self._cuts:
            self._cuts[cut] = self._program.variable()
        return self._cuts[cut]

    def step_function(self, starts: NDArray[Any], values: NDArray[Any]) -> Linear:
        """It has `values[n]` from `starts[n]` on."""
        rises = np.diff(values.astype(float))
        steps = [self.at_least(float(starts[at + 1])) * float(rises[at]) for at in np.flatnonzero(rises)]
        return total([Linear(float(values[0])), *steps])

    def reachable(self, starts: NDArray[Any]) -> slice:
        """The cells that its box touches."""
        first, last = np.searchsorted(starts, [self._low, self._high], side="right")
        return slice(first - 1, last)

    def value(self) -> Linear:
        if self._offset is None:
            ends = ((end - self.clean) / self._unit for end in (self._low, self._high))
            self._offset = self._program.variable(*ends, whole=self._feature.is_whole and self.clean % 1 == 0)
        return self._offset * self._unit + self.clean

    @cached_property
    def is_changed(self) -> Linear:
        """For L0. It may be 1 without a change, but never 0 with one."""
        self._is_counted = True
        return self._program.variable(float(not self._low <= self.clean <= self._high or self._is_fractional), 1)

    def finish(self) -> None:
        """Tie its variables together, once all have been asked for."""
        program = self._program
        cuts = sorted(self._cuts)
        for lower, higher in pairwise(cuts):
            program.at_most(self._cuts[higher], self._cuts[lower])
        if self._is_counted:
            above = next((self._cuts[cut] for cut in cuts if cut > self.clean), Linear())
            below = next((self._cuts[cut] for cut in reversed(cuts) if cut <= self.clean), ONE)
            program.at_most(above + ONE - below, self.is_changed)
        if self._offset is None:
            return
        floors = (np.array([self._low, *cuts]) - self.clean) / self._unit
        ceilings = (np.array([*map(self._just_below, cuts), self._high]) - self.clean) / self._unit
        starts = np.array([self._low, *cuts])
        program.at_most(self.step_function(starts, floors), self._offset)
        program.at_most(self._offset, self.step_function(starts, ceilings))
        if self._is_counted:
            program.at_most(self._offset, self.is_changed * ceilings[-1])
            program.at_most(self.is_changed * floors[0], self._offset)

    def read(self, solution: NDArray[Any]) -> tuple[float, float]:
        """In the solution's cell: the value nearest to the clean one, and the solver's own."""
        low = max([self._low, *(cut for cut, side in self._cuts.items() if side.at(solution) > 0.5)])
        high = min(
            [self._high, *(self._just_below(cut) for cut, side in self._cuts.items() if side.at(solution) < 0.5)]
        )
        chosen = self.clean
        if self._offset is not None and not (self._is_counted and self.is_changed.at(solution) < 0.5):
            chosen += self._offset.at(solution) * self._unit
        nearest, chosen = (min(max(value, low), high) for value in (self.clean, chosen))
        return (round(nearest), round(chosen)) if self._feature.is_whole else (nearest, chosen)

    @property
    def _is_fractional(self) -> bool:
        return self._feature.is_whole and self.clean % 1 != 0

    def _just_below(self, cut: float) -> float:
        return cut - 1 if self._feature.is_whole else math.nextafter(cut, -math.inf)
