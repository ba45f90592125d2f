"""A mixed-integer program, built a term at a time and solved by HiGHS."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array

from harness.core.outcomes import Cause

# SciPy gives a program that HiGHS rejects the status of an infeasible one. Only the message tells them apart.
INFEASIBLE = "The problem is infeasible."
# Whole numbers up to this size stay exact under HiGHS's tolerance of 1e-6. No variable has a wider range.
LARGEST_WHOLE = 10_000
# HiGHS takes entries of 1e-9 for zero. In a scaled row, we leave out those below this and allow for their worst.
SMALLEST_ENTRY = 1e-7
# A scaled row is loosened by more than HiGHS's tolerance, so that no true solution lies at its edge.
LOOSENING = 4e-6
# With this gap the solver stops at its first solution, and the objective only guides it.
ANY_GAP = 1e9


class Unsettled(Exception):
    """The solver gave neither a solution nor a proof."""

    def __init__(self, cause: Cause) -> None:
        self.cause = cause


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


@dataclass(frozen=True)
class Matrices:
    """A program in which `rows @ variables <= limits`."""

    low: NDArray[Any]
    high: NDArray[Any]
    whole: NDArray[Any]
    rows: coo_array
    limits: NDArray[Any]


class Program:
    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._bounds: list[tuple[float, float]] = []
        self._whole: list[bool] = []
        self._requirements: list[Requirement] = []
        # A program needs a variable and a row, even where nothing can change.
        self.at_most(self.variable(1, 1), ONE)

    def variable(self, low: float = 0, high: float = 1, *, whole: bool = True) -> Linear:
        """Add a variable. A real one must lie within ±1, and a whole one within ±LARGEST_WHOLE."""
        self._bounds.append((low, high))
        self._whole.append(whole)
        return Linear(0, {len(self._bounds) - 1: 1})

    def at_most(self, left: Linear, right: Linear, clearance: float = 0) -> None:
        self._requirements.append(Requirement(left - right, clearance))

    def __len__(self) -> int:
        """Return the number of variables."""
        return len(self._bounds)

    def range_of(self, expression: Linear) -> tuple[float, float]:
        ends = [sorted(weight * end for end in self._bounds[index]) for index, weight in expression.weights.items()]
        return expression.constant + sum(low for low, _ in ends), expression.constant + sum(high for _, high in ends)

    def is_whole(self, expression: Linear) -> bool:
        """Return whether this takes only whole values."""
        numbers = (expression.constant, *expression.weights.values())
        return all(self._whole[index] for index in expression.weights) and all(number % 1 == 0 for number in numbers)

    def require_time(self) -> float:
        """Return the seconds that are left."""
        seconds = self._deadline - time.monotonic()
        if seconds <= 0:
            raise Unsettled(Cause.TIME_LIMIT)
        return seconds

    def matrices(self, more: Sequence[Requirement], *, clearly: bool) -> Matrices:
        """Unless its requirements must hold clearly, it keeps every true solution."""
        low, high = np.array(self._bounds, float).T
        rows, limits = _scaled([*self._requirements, *more], np.maximum(-low, high), clearly=clearly)
        return Matrices(low, high, np.array(self._whole), rows, limits)

    def solve(
        self, more: Sequence[Requirement], maximised: Linear, *, clearly: bool, gap: float = ANY_GAP
    ) -> NDArray[Any] | None:
        """Values that meet the requirements, or nearly so. The solver stops once `maximised` is within a share `gap`.

        Unless they must hold clearly, None is a proof that there are none.
        """
        costs = np.zeros(len(self._bounds))
        costs[list(maximised.weights)] = [-weight for weight in maximised.weights.values()]
        if gap < ANY_GAP:
            # The gap is a share of the whole, so the constant counts.
            costs[0] = -maximised.constant
        matrices = self.matrices(more, clearly=clearly)
        result = milp(
            costs / (np.abs(costs).max() or 1),
            integrality=matrices.whole,
            bounds=Bounds(matrices.low, matrices.high),
            constraints=LinearConstraint(matrices.rows, -np.inf, matrices.limits),
            options={"time_limit": self.require_time(), "mip_rel_gap": gap},
        )
        if result.message.startswith(INFEASIBLE):
            return None
        if result.x is None:
            self.require_time()
            raise Unsettled(Cause.TIME_LIMIT if result.status == 1 else Cause.TOO_CLOSE)
        return result.x


def _scaled(
    requirements: Sequence[Requirement], sizes: NDArray[Any], *, clearly: bool
) -> tuple[coo_array, NDArray[Any]]:
    """Return rows of the size that HiGHS's absolute tolerances assume, and their limits.

    `sizes` are the variables' largest magnitudes.
    """
    expressions = [requirement.expression for requirement in requirements]
    count = len(expressions)
    rows = np.repeat(np.arange(count), [len(expression.weights) for expression in expressions])
    columns = np.array([index for expression in expressions for index in expression.weights], int)
    weights = np.array([weight for expression in expressions for weight in expression.weights.values()], float)
    limits = -np.array([rule.expression.constant + clearly * rule.clearance for rule in requirements], float)
    if not (np.isfinite(weights).all() and np.isfinite(limits).all()):
        raise Unsettled(Cause.TOO_CLOSE)

    terms = np.abs(weights) * sizes[columns]
    largest = np.zeros(count)
    np.maximum.at(largest, rows, terms)
    is_exact = (largest <= LARGEST_WHOLE) & (limits % 1 == 0) & (np.bincount(rows, weights % 1, count) == 0)
    units = np.where(is_exact, 1, np.where(largest > 0, largest, np.abs(limits)))
    weights, terms, limits = weights / units[rows], terms / units[rows], limits / units

    is_kept = (np.abs(weights) >= SMALLEST_ENTRY) & (terms > 0)
    if not clearly:
        limits += np.bincount(rows, terms * ~is_kept, count) + LOOSENING * ~is_exact
    # Beyond what its terms can add up to, a limit's size says nothing more.
    reach = np.bincount(rows, terms, count) + 1
    matrix = coo_array((weights[is_kept], (rows[is_kept], columns[is_kept])), shape=(count, len(sizes)))
    return matrix, limits.clip(-reach, reach)
