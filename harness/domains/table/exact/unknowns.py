"""One feature of one row, as variables of the program."""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.domains.table.exact.cells import just_below
from harness.domains.table.exact.program import LARGEST_WHOLE, ONE, Linear, Program, total
from harness.domains.table.rows.features import Feature


class Unknown:
    """It has a binary variable for each cut that matters, and one for its value only where that matters."""

    def __init__(self, program: Program, feature: Feature, clean: float, low: float, high: float) -> None:
        self._program = program
        self._feature = feature
        self.clean = clean
        self.low = low
        self.high = high
        reach = max(abs(low - clean), abs(high - clean))
        self.is_whole = feature.is_whole and clean % 1 == 0 and reach <= LARGEST_WHOLE
        # Any other change is a real share of its reach, which allows more, and is rounded when it is read.
        self._unit = 1 if self.is_whole else reach
        self._cuts: dict[float, Linear] = {}
        self._offset: Linear | None = None
        self._is_counted = False

    def at_least(self, cut: float) -> Linear:
        """1 if the value is at least this, and else 0."""
        if not self.low < cut <= self.high:
            return Linear(float(cut <= self.low))
        if cut not in self._cuts:
            self._cuts[cut] = self._program.variable()
        return self._cuts[cut]

    def step_function(self, starts: NDArray[Any], values: NDArray[Any]) -> Linear:
        """It has `values[n]` from `starts[n]` on."""
        rises = np.diff(values.astype(float))
        steps = [self.at_least(float(starts[at + 1])) * float(rises[at]) for at in np.flatnonzero(rises)]
        return total([Linear(float(values[0])), *steps])

    def reachable(self, starts: NDArray[Any]) -> slice:
        """Return the cells that the feature's box touches."""
        first, last = np.searchsorted(starts, [self.low, self.high], side="right")
        return slice(first - 1, last)

    def change(self) -> Linear:
        """Return the feature's value less the clean one."""
        if self._offset is None:
            ends = ((end - self.clean) / self._unit for end in (self.low, self.high))
            self._offset = self._program.variable(*ends, whole=self.is_whole)
        return self._offset * self._unit

    @cached_property
    def is_changed(self) -> Linear:
        """Return the feature's count in L0. It may be 1 without a change, but never 0 with one."""
        self._is_counted = True
        return self._program.variable(float(not self.low <= self.clean <= self.high or self._is_fractional), 1)

    @property
    def variables(self) -> list[int]:
        """Return the positions of the variables that give its value."""
        return [index for variable in (*self._cuts.values(), self._offset or Linear()) for index in variable.weights]

    def ends_for(self, low: float, high: float) -> list[tuple[float, float]]:
        """Return the least and the most of each of its `variables` while its value lies between these."""
        cuts = [(float(cut <= low), float(cut <= high)) for cut in self._cuts]
        offset = (low - self.clean) / self._unit, (high - self.clean) / self._unit
        return cuts if self._offset is None else [*cuts, offset]

    def cost(self) -> Linear:
        """Return what the feature's change costs. Only a dearer solution may overstate it.

        Ask for it after all the cuts and the change.
        """
        program, price = self._program, self._feature.price
        if not price:
            return Linear()
        if self._feature.is_category:
            return (ONE - self.at_least(self.clean) + self.at_least(self.clean + 1)) * price
        if self._offset is not None:
            size = program.variable(0, max(map(abs, program.range_of(self._offset))), whole=self.is_whole)
            program.at_most(self._offset, size)
            program.at_most(self._offset * -1, size)
            return size * (self._unit * price)
        # Only the cell matters, so its nearest value is paid for.
        cuts = sorted(self._cuts)
        starts, ends = np.array([self.low, *cuts]), np.array([*map(self._just_below, cuts), self.high])
        return self.step_function(starts, np.abs(np.clip(self.clean, starts, ends) - self.clean) * price)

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
        floors = (np.array([self.low, *cuts]) - self.clean) / self._unit
        ceilings = (np.array([*map(self._just_below, cuts), self.high]) - self.clean) / self._unit
        starts = np.array([self.low, *cuts])
        program.at_most(self.step_function(starts, floors), self._offset)
        program.at_most(self._offset, self.step_function(starts, ceilings))
        if self._is_counted:
            program.at_most(self._offset, self.is_changed * ceilings[-1])
            program.at_most(self.is_changed * floors[0], self._offset)

    def read(self, solution: NDArray[Any]) -> tuple[float, float, float]:
        """Return values in the solver's cell: the nearest to the clean one, and the solver's, rounded in two ways."""
        low = max([self.low, *(cut for cut, side in self._cuts.items() if side.at(solution) > 0.5)])
        high = min([self.high, *(self._just_below(cut) for cut, side in self._cuts.items() if side.at(solution) < 0.5)])
        chosen = self.clean
        if self._offset is not None and not (self._is_counted and self.is_changed.at(solution) < 0.5):
            chosen += self._offset.at(solution) * self._unit
        nearest, chosen = (min(max(value, low), high) for value in (self.clean, chosen))
        if not self._feature.is_whole:
            return nearest, chosen, chosen
        further = chosen if self.is_whole else np.ceil(chosen) if chosen > self.clean else np.floor(chosen)
        return round(nearest, 0), round(chosen, 0), round(further, 0)

    @property
    def _is_fractional(self) -> bool:
        return self._feature.is_whole and self.clean % 1 != 0

    def _just_below(self, cut: float) -> float:
        return float(just_below(self._feature, cut))
