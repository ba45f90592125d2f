"""A mixed-integer program, built a term at a time and solved by HiGHS."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array

# A status of `milp`.
INFEASIBLE = 2


class TimeLimit(Exception):
    """The solver gave no answer in time."""


@dataclass(frozen=True)
class Linear:
    """A constant, plus a weight for each of some variables."""

    constant: float = 0
    weights: Mapping[int, float] = field(default_factory=dict)

    def __add__(self, other: "Linear | float") -> "Linear":
        return total([self, other if isinstance(other, Linear) else Linear(other)])

    def __sub__(self, other: "Linear | float") -> "Linear":
        return self + other * -1

    def __mul__(self, factor: float) -> "Linear":
        return Linear(self.constant * factor, {index: weight * factor for index, weight in self.weights.items()})

    def at(self, values: NDArray[Any]) -> float:
        return float(self.constant + sum(weight * values[index] for index, weight in self.weights.items()))


ONE = Linear(1)


def total(terms: Iterable[Linear]) -> Linear:
    constant = 0.0
    weights: dict[int, float] = {}
    for term in terms:
        constant += term.constant
        for index, weight in term.weights.items():
            weights[index] = weights.get(index, 0) + weight
    return Linear(constant, {index: weight for index, weight in weights.items() if weight})


@dataclass(frozen=True)
class Requirement:
    """`expression <= 0`. To be sure of it despite rounding, the expression must lie `clearance` below that."""

    expression: Linear
    clearance: float = 0


class Program:
    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._bounds: list[tuple[float, float]] = []
        self._whole: list[bool] = []
        self._requirements: list[Requirement] = []
        # A program needs a variable, even for a row in which nothing can change.
        self.variable(0, 0)

    def variable(self, low: float = 0, high: float = 1, *, whole: bool = True) -> Linear:
        self._bounds.append((low, high))
        self._whole.append(whole)
        return Linear(0, {len(self._bounds) - 1: 1})

    def at_most(self, left: Linear, right: Linear, clearance: float = 0) -> None:
        self._requirements.append(Requirement(left - right, clearance))

    def range_of(self, expression: Linear) -> tuple[float, float]:
        ends = [sorted(weight * end for end in self._bounds[index]) for index, weight in expression.weights.items()]
        return expression.constant + sum(low for low, _ in ends), expression.constant + sum(high for _, high in ends)

    def is_whole(self, expression: Linear) -> bool:
        """Whether it takes only whole values."""
        numbers = (expression.constant, *expression.weights.values())
        return all(self._whole[index] for index in expression.weights) and all(number % 1 == 0 for number in numbers)

    def require_time(self) -> float:
        """The seconds that are left."""
        seconds = self._deadline - time.monotonic()
        if seconds <= 0:
            raise TimeLimit
        return seconds

    def solve(self, more: Sequence[Requirement], maximised: Linear, *, clearly: bool) -> NDArray[Any] | None:
        """Any values that meet the requirements, or None if there are none. `maximised` only guides the solver."""
        requirements = [*self._requirements, *more, Requirement(Linear())]
        entries = [
            (row, index, weight)
            for row, requirement in enumerate(requirements)
            for index, weight in requirement.expression.weights.items()
        ]
        rows, columns, weights = zip(*entries or [(0, 0, 0.0)], strict=True)
        matrix = coo_array((weights, (rows, columns)), shape=(len(requirements), len(self._bounds)), dtype=float)
        limits = [-rule.expression.constant - (rule.clearance if clearly else 0) for rule in requirements]
        costs = np.zeros(len(self._bounds))
        costs[list(maximised.weights)] = [-weight for weight in maximised.weights.values()]
        low, high = np.array(self._bounds).T
        result = milp(
            costs,
            integrality=self._whole,
            bounds=Bounds(low, high),
            constraints=LinearConstraint(matrix, -np.inf, limits),
            options={"time_limit": self.require_time(), "mip_rel_gap": 1e9},
        )
        if result.status == INFEASIBLE:
            return None
        if result.x is None:
            raise TimeLimit
        return result.x
