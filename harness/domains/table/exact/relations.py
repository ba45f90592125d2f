"""A schema's constraints on one row, as requirements of the program."""

import math
import sys
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass

from torch import Tensor

from harness.domains.table.exact.program import ONE, Linear, Program, total
from harness.domains.table.exact.refusal import cannot_encode
from harness.domains.table.exact.unknowns import Unknown
from harness.domains.table.rows.formulas import (
    OPERATORS,
    AllOf,
    AnyOf,
    Arithmetic,
    AtMost,
    Column,
    Constraint,
    Expression,
    Formula,
    IsCategory,
    columns_in,
)

# By this share of its range a comparison must hold, for the solver's rounding not to break it.
CLEARANCE = 1e-4
# What one step of arithmetic can lose, here and in the schema's check together, as a share of its numbers' size.
ROUNDING = 4 * sys.float_info.epsilon
# Sums of two whole floats below this are exact.
EXACT_BELOW = 2.0**52


class NotLinear(Exception):
    pass


class Relations:
    """What they require holds for every valid row, so that a program without a solution is a proof."""

    def __init__(
        self, program: Program, clean: Tensor, unknowns: Mapping[int, Unknown], *, counts_changes: bool, relaxes: bool
    ) -> None:
        """With `relaxes`, a comparison that is not linear is taken to hold. Without, it is refused."""
        self._program = program
        self._clean = clean
        self._unknowns = unknowns
        self._counts_changes = counts_changes
        self._relaxes = relaxes

    def require(self, constraint: Constraint) -> None:
        if self._clean[constraint.columns].isnan().any():
            return
        try:
            self._require(constraint.formula, ONE)
        except NotLinear as error:
            raise cannot_encode(
                f"the constraint '{constraint.text[:80]}', which multiplies or divides by a feature that may change",
                "Write it so that it is linear, or make that feature immutable.",
            ) from error

    def _require(self, formula: Formula, active: Linear) -> None:
        """It must hold where `active` is 1."""
        program = self._program
        unknowns = [self._unknowns[index] for index in sorted(columns_in(formula)) if index in self._unknowns]
        holds_now = bool(formula.holds(self._clean))
        if not unknowns:
            program.at_most(active, Linear(float(holds_now)))
            return
        if self._counts_changes and not holds_now:
            # Without this, a strict comparison whose sides are equal now could seem to be met at no cost.
            program.at_most(active, total(unknown.is_changed for unknown in unknowns))
        match formula:
            case AllOf():
                for part in formula.parts:
                    self._require(part, active)
            case AnyOf():
                choices = [program.variable() for _ in formula.parts]
                program.at_most(active, total(choices))
                for part, choice in zip(formula.parts, choices, strict=True):
                    self._require(part, choice)
            case IsCategory():
                has_it = unknowns[0].at_least(formula.code) - unknowns[0].at_least(formula.code + 1)
                program.at_most(active, ONE - has_it if formula.negated else has_it)
            case AtMost():
                with suppress(NotLinear) if self._relaxes else nullcontext():
                    self._require_at_most(formula, active)

    def _require_at_most(self, comparison: AtMost, active: Linear) -> None:
        program = self._program
        left, right = self._side(comparison.left), self._side(comparison.right)
        if comparison.strict and left.low >= right.high:
            program.at_most(active, Linear())
            return
        excess = left.linear - right.linear
        least, most = program.range_of(excess)
        # The schema's check computes in floats, and so accepts rows that miss the comparison by their rounding.
        slack = left.error + right.error + ROUNDING * (left.size + right.size)
        if not math.isfinite(most - least + slack):
            raise NotLinear
        if left.is_whole and right.is_whole and left.size + right.size < EXACT_BELOW and program.is_whole(excess):
            excess, clearance = excess + float(comparison.strict), 0.0
        elif comparison.tolerance:
            allowed = comparison.tolerance * max(left.size, right.size)
            # An equation is clearly met where its sides are equal, and clearly broken well beyond the tolerance.
            slack, clearance = (slack, slack + 2 * allowed) if comparison.strict else (slack + allowed,) * 2
            excess -= slack
        else:
            excess, clearance = excess - slack, 2 * slack + CLEARANCE * (most - least)
        most = program.range_of(excess)[1] + clearance
        if most > 0:
            program.at_most(excess, (ONE - active) * most, clearance)

    def _side(self, expression: Expression) -> "Side":
        if not columns_in(expression) & self._unknowns.keys():
            value = float(expression.of(self._clean))
            return Side(Linear(value), value, value, abs(value), 0, value % 1 == 0)
        if isinstance(expression, Column):
            unknown = self._unknowns[expression.index]
            size = max(map(abs, (unknown.low, unknown.high, unknown.clean)))
            is_whole = unknown.is_whole and size < EXACT_BELOW
            error = 0 if is_whole else ROUNDING * size
            return Side(unknown.change() + unknown.clean, unknown.low, unknown.high, size, error, is_whole)
        assert isinstance(expression, Arithmetic)
        symbol, left, right = expression.symbol, self._side(expression.left), self._side(expression.right)
        if symbol in "+-":
            linear = left.linear + right.linear if symbol == "+" else left.linear - right.linear
            size, error = left.size + right.size, left.error + right.error
        else:
            if symbol == "*" and left.is_constant:
                left, right = right, left
            if not right.is_constant or (symbol == "/" and not right.low):
                raise NotLinear
            factor = right.low if symbol == "*" else 1 / right.low
            linear, size, error = left.linear * factor, left.size * abs(factor), left.error * abs(factor)
        # Rounding keeps the order of numbers, so the ends are those that the schema's check would compute.
        ends = [OPERATORS[symbol](one, other) for one in (left.low, left.high) for other in (right.low, right.high)]
        is_whole = left.is_whole and right.is_whole and symbol != "/" and size < EXACT_BELOW
        return Side(linear, min(ends), max(ends), size, 0 if is_whole else error + ROUNDING * size, is_whole)


@dataclass(frozen=True)
class Side:
    """An expression within a row's box."""

    linear: Linear
    low: float
    high: float
    # The largest number that computing it can meet.
    size: float
    # How far `linear` and the schema's check may disagree.
    error: float
    is_whole: bool

    @property
    def is_constant(self) -> bool:
        return self.low == self.high
