"""Constraints as trees, evaluated on many rows at once. The last axis of `rows` holds the features."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}


@dataclass(frozen=True)
class Number:
    value: float

    def of(self, rows: Tensor) -> Tensor:
        return rows.new_full(rows.shape[:-1], self.value)


@dataclass(frozen=True)
class Column:
    index: int

    def of(self, rows: Tensor) -> Tensor:
        return rows[..., self.index]


@dataclass(frozen=True)
class Arithmetic:
    symbol: str
    left: "Expression"
    right: "Expression"

    def of(self, rows: Tensor) -> Tensor:
        return OPERATORS[self.symbol](self.left.of(rows), self.right.of(rows))


Expression = Number | Column | Arithmetic


@dataclass(frozen=True)
class AtMost:
    """`left <= right`, or `left < right` if it is strict."""

    left: Expression
    right: Expression
    strict: bool = False
    # For the two halves of an equation of real numbers: by what share of their size the sides may differ.
    tolerance: float = 0

    def holds(self, rows: Tensor) -> Tensor:
        left, right = self.left.of(rows), self.right.of(rows)
        slack = (self.tolerance * torch.maximum(left.abs(), right.abs())).nan_to_num(0, 0, 0) if self.tolerance else 0
        return left < right - slack if self.strict else left <= right + slack

    def violation(self, rows: Tensor) -> Tensor:
        return (self.left.of(rows) - self.right.of(rows)).clamp_min(0)


@dataclass(frozen=True)
class IsCategory:
    index: int
    code: int
    negated: bool = False

    def holds(self, rows: Tensor) -> Tensor:
        return (rows[..., self.index] == self.code) != self.negated

    def violation(self, rows: Tensor) -> Tensor:
        # No gradient can change a category, so a broken one must not be the easier side of an `or`.
        return torch.where(self.holds(rows), 0, torch.inf).to(rows)


@dataclass(frozen=True)
class AllOf:
    parts: tuple["Formula", ...]

    def holds(self, rows: Tensor) -> Tensor:
        return torch.stack([part.holds(rows) for part in self.parts]).all(0)

    def violation(self, rows: Tensor) -> Tensor:
        return torch.stack([part.violation(rows) for part in self.parts]).sum(0)


@dataclass(frozen=True)
class AnyOf:
    parts: tuple["Formula", ...]

    def holds(self, rows: Tensor) -> Tensor:
        return torch.stack([part.holds(rows) for part in self.parts]).any(0)

    def violation(self, rows: Tensor) -> Tensor:
        return torch.stack([part.violation(rows) for part in self.parts]).amin(0)


Formula = AtMost | IsCategory | AllOf | AnyOf


@dataclass(frozen=True)
class Constraint:
    text: str
    formula: Formula
    # Where it reads `feature == expression`, an attack can keep it by computing that feature.
    defines: tuple[int, Expression] | None = None

    @cached_property
    def columns(self) -> list[int]:
        return sorted(columns_in(self.formula))

    def holds(self, rows: Tensor) -> Tensor:
        """Whether each row meets the constraint, which says nothing of a row that has a gap in one of its features."""
        holds = self.formula.holds(rows)
        return holds if holds.all() else holds | rows[..., self.columns].isnan().any(-1)


def columns_in(node: Formula | Expression) -> set[int]:
    match node:
        case Column() | IsCategory():
            return {node.index}
        case Arithmetic() | AtMost():
            return columns_in(node.left) | columns_in(node.right)
        case AllOf() | AnyOf():
            return set().union(*map(columns_in, node.parts))
    return set()


def negation(formula: Formula) -> Formula:
    match formula:
        case AtMost():
            return AtMost(formula.right, formula.left, not formula.strict, formula.tolerance)
        case IsCategory():
            return IsCategory(formula.index, formula.code, not formula.negated)
        case AllOf():
            return AnyOf(tuple(map(negation, formula.parts)))
        case AnyOf():
            return AllOf(tuple(map(negation, formula.parts)))
