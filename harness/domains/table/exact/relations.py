"""A schema's constraints on one row, as requirements of the program."""

import math
from collections.abc import Mapping

from torch import Tensor

from harness.domains.table.exact.program import ONE, Linear, Program, total
from harness.domains.table.exact.refusal import cannot_encode
from harness.domains.table.exact.unknowns import Unknown
from harness.domains.table.formulas import (
    AllOf,
    AnyOf,
    AtMost,
    Column,
    Constraint,
    Expression,
    Formula,
    IsCategory,
    Number,
    columns_in,
)

# By this share of its range a comparison must hold, for the solver's rounding not to break it.
CLEARANCE = 1e-4


class NotLinear(Exception):
    pass


class Relations:
    """What they require holds for every valid row, so that a program without a solution is a proof."""

    def __init__(
        self, program: Program, clean: Tensor, unknowns: Mapping[int, Unknown], *, counts_changes: bool
    ) -> None:
        self._program = program
        self._clean = clean
        self._unknowns = unknowns
        self._counts_changes = counts_changes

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
                self._require_at_most(formula, active)

    def _require_at_most(self, comparison: AtMost, active: Linear) -> None:
        program = self._program
        left, right = self._linear(comparison.left), self._linear(comparison.right)
        excess = left - right
        least, most = program.range_of(excess)
        if not math.isfinite(most - least):
            raise NotLinear
        if comparison.strict and least >= 0:
            program.at_most(active, Linear())
            return
        clearance = 0.0
        unit = 1.0
        if program.is_whole(excess):
            excess += float(comparison.strict)
        elif comparison.tolerance:
            slack = comparison.tolerance * max(map(abs, (*program.range_of(left), *program.range_of(right))))
            # An equation is clearly met where its sides are equal, and clearly broken well beyond the tolerance.
            excess, clearance = (excess, 2 * slack) if comparison.strict else (excess - slack, slack)
        else:
            # The solver's tolerance is absolute, so a small range is scaled up.
            unit = min(1, most - least) or 1
            clearance = CLEARANCE * (most - least)
        most = program.range_of(excess)[1] + clearance
        if most > 0:
            program.at_most(excess * (1 / unit), (ONE - active) * (most / unit), clearance / unit)

    def _linear(self, expression: Expression) -> Linear:
        if isinstance(expression, Number):
            return Linear(expression.value)
        if isinstance(expression, Column):
            unknown = self._unknowns.get(expression.index)
            return unknown.value() if unknown else Linear(float(self._clean[expression.index]))
        left, right = self._linear(expression.left), self._linear(expression.right)
        if expression.symbol in "+-":
            return left + right if expression.symbol == "+" else left - right
        if expression.symbol == "*" and not left.weights:
            return right * left.constant
        if right.weights or (expression.symbol == "/" and not right.constant):
            raise NotLinear
        return left * (right.constant if expression.symbol == "*" else 1 / right.constant)
