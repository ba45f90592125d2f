"""From a constraint's text to its formula. Python's parser reads it, and nothing runs it. Problems raise ValueError."""

import ast
import math
import re
import warnings
from collections.abc import Sequence
from itertools import pairwise

from harness.core.errors import suggest
from harness.domains.table.rows.features import Feature
from harness.domains.table.rows.formulas import (
    AllOf,
    AnyOf,
    Arithmetic,
    AtMost,
    Column,
    Constraint,
    Expression,
    Formula,
    IsCategory,
    Number,
    columns_in,
    negation,
)
from harness.domains.table.rows.times import Times

MAX_CHARACTERS = 2000
MAX_DEPTH = 100
# Files round their real numbers, so an equation of those can hold only to some digits.
EQUATION_TOLERANCE = 1e-6
SYMBOLS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`([^`]*)`""")
GRAMMAR = (
    "Use features, numbers, + - * /, comparisons such as <= and ==, and, or, not; put `backticks` around odd names."
)


def parse_constraint(text: str, features: Sequence[Feature]) -> Constraint:
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"it is longer than {MAX_CHARACTERS:,} characters. Split it.")
    parser = _Parser(features)
    tree = parser.tree(text)
    formula = parser.formula(tree, 0)
    if not columns_in(formula):
        raise ValueError("it names no feature. Remove it.")
    return Constraint(text, formula, _definition(tree, formula))


class _Parser:
    def __init__(self, features: Sequence[Feature]) -> None:
        self._features = features
        self._indices = {feature.name: index for index, feature in enumerate(features)}
        # By the identifier that stands for it: each name in backticks.
        self._odd_names: dict[str, str] = {}

    def tree(self, text: str) -> ast.expr:
        source = QUOTED.sub(self._without_backticks, text.replace("\n", " ").strip())
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(source.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise ValueError(f"it cannot be parsed. {GRAMMAR}") from error

    def formula(self, node: ast.expr, depth: int) -> Formula:
        _require_shallow(depth)
        match node:
            case ast.BoolOp():
                parts = tuple(self.formula(value, depth + 1) for value in node.values)
                return AllOf(parts) if isinstance(node.op, ast.And) else AnyOf(parts)
            case ast.UnaryOp(op=ast.Not()):
                return negation(self.formula(node.operand, depth + 1))
            case ast.Compare():
                sides = zip(pairwise([node.left, *node.comparators]), node.ops, strict=True)
                parts = tuple(self._comparison(left, sign, right, depth + 1) for (left, right), sign in sides)
                return parts[0] if len(parts) == 1 else AllOf(parts)
        raise ValueError(f"a part of it is no comparison. {GRAMMAR}")

    def _comparison(self, first: ast.expr, sign: ast.cmpop, second: ast.expr, depth: int) -> Formula:
        if isinstance(sign, ast.NotEq):
            return negation(self._comparison(first, ast.Eq(), second, depth))
        if isinstance(sign, ast.Eq) and (
            test := self._category_test(first, second) or self._category_test(second, first)
        ):
            return test
        left, right = self._expression(first, depth), self._expression(second, depth)
        match sign:
            case ast.LtE() | ast.Lt():
                return AtMost(left, right, strict=isinstance(sign, ast.Lt))
            case ast.GtE() | ast.Gt():
                return AtMost(right, left, strict=isinstance(sign, ast.Gt))
            case ast.Eq():
                tolerance = 0 if self._is_whole(left) and self._is_whole(right) else EQUATION_TOLERANCE
                return AllOf((AtMost(left, right, tolerance=tolerance), AtMost(right, left, tolerance=tolerance)))
        raise ValueError(f"`in` and `is` are not allowed. {GRAMMAR}")

    def _category_test(self, name: ast.expr, value: ast.expr) -> Formula | None:
        if not (isinstance(name, ast.Name) and isinstance(value, ast.Constant)):
            return None
        index = self._index(name)
        feature = self._features[index]
        if not feature.is_category:
            return None
        if value.value not in feature.categories:
            choices = suggest(str(value.value), map(str, feature.categories))
            raise ValueError(f"{feature.name} has no category {value.value!r}. {choices}")
        return IsCategory(index, feature.categories.index(value.value))

    def _expression(self, node: ast.expr, depth: int) -> Expression:
        _require_shallow(depth)
        match node:
            case ast.Constant(value=int() | float() as value) if abs(value) < 1e300 and math.isfinite(value):
                return Number(float(value))
            case ast.Name():
                index = self._index(node)
                feature = self._features[index]
                if feature.is_category:
                    example = f"{feature.name} == {feature.categories[0]!r}" if feature.categories else "=="
                    raise ValueError(f"{feature.name} is a category. Compare it only with == or !=, as in {example}.")
                return _in_its_own_units(index, feature)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
                symbol = "-" if isinstance(node.op, ast.USub) else "+"
                return Arithmetic(symbol, Number(0), self._expression(node.operand, depth + 1))
            case ast.BinOp() if type(node.op) in SYMBOLS:
                left, right = self._expression(node.left, depth + 1), self._expression(node.right, depth + 1)
                return Arithmetic(SYMBOLS[type(node.op)], left, right)
        raise ValueError(f"a part of it is not arithmetic on features and numbers. {GRAMMAR}")

    def _index(self, node: ast.Name) -> int:
        name = self._odd_names.get(node.id, node.id)
        if name not in self._indices:
            raise ValueError(f"there is no feature {name}. {suggest(name, self._indices)}")
        return self._indices[name]

    def _is_whole(self, expression: Expression) -> bool:
        match expression:
            case Number():
                return float(expression.value).is_integer()
            case Column():
                return self._features[expression.index].is_whole
            case Arithmetic():
                return expression.symbol != "/" and self._is_whole(expression.left) and self._is_whole(expression.right)

    def _without_backticks(self, match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        identifier = f"_in_backticks_{len(self._odd_names)}"
        self._odd_names[identifier] = match[1]
        return f" {identifier} "


def _in_its_own_units(index: int, feature: Feature) -> Expression:
    """A batch may count from an origin. Times are in days, so that those of different units can meet."""
    expression: Expression = Column(index)
    if feature.form.origin:
        expression = Arithmetic("+", expression, Number(float(feature.form.origin)))
    if isinstance(feature.form, Times) and feature.form.per_day > 1:
        expression = Arithmetic("/", expression, Number(float(feature.form.per_day)))
    return expression


def _definition(tree: ast.expr, formula: Formula) -> tuple[int, Expression] | None:
    is_equation = isinstance(tree, ast.Compare) and [type(sign) for sign in tree.ops] == [ast.Eq]
    for half in formula.parts if is_equation and isinstance(formula, AllOf) else ():
        if isinstance(half, AtMost) and isinstance(half.left, Column) and half.left.index not in columns_in(half.right):
            return half.left.index, half.right
    return None


def _require_shallow(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"it has over {MAX_DEPTH} operations within one another. Split it, or add brackets.")
