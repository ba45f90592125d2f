"""Which rows could exist, and how far one row is from another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from harness.core.budgets import COST
from harness.domains.table.rows.features import Feature
from harness.domains.table.rows.formulas import Constraint


@dataclass(frozen=True, eq=False)
class Schema:
    """Rows are float64 tensors on the CPU, whose last axis holds the features."""

    features: tuple[Feature, ...]
    constraints: tuple[Constraint, ...] = ()

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def identity(self) -> list[Any]:
        """The same however the constraints are spaced."""
        return [[feature.identity for feature in self.features], [repr(rule.formula) for rule in self.constraints]]

    @property
    def rules(self) -> list[str]:
        """Beyond types and bounds."""
        groups = {
            "These features cannot change": [feature.name for feature in self.features if not feature.mutable],
            "These can only rise": [feature.name for feature in self.features if feature.direction == "up"],
            "These can only fall": [feature.name for feature in self.features if feature.direction == "down"],
            "One unit, one day or another category costs": [
                f"{feature.name} {feature.cost:g}" for feature in self.features if feature.cost is not None
            ],
        }
        lines = [f"{title}: {', '.join(names)}." for title, names in groups.items() if names]
        if not self.constraints:
            lines.append("There are no constraints, so no relation between features was checked.")
        return lines + [f"Every attacked row meets {constraint.text}" for constraint in self.constraints]

    @cached_property
    def low(self) -> Tensor:
        return torch.tensor([feature.low for feature in self.features], dtype=torch.float64)

    @cached_property
    def high(self) -> Tensor:
        return torch.tensor([feature.high for feature in self.features], dtype=torch.float64)

    @cached_property
    def scale(self) -> Tensor:
        """What a change of 1 is measured against."""
        return (self.high - self.low).where(self.high > self.low, 1)

    @cached_property
    def prices(self) -> Tensor:
        return torch.tensor([feature.price for feature in self.features], dtype=torch.float64)

    @cached_property
    def is_category(self) -> Tensor:
        return torch.tensor([feature.is_category for feature in self.features])

    @cached_property
    def is_whole(self) -> Tensor:
        return torch.tensor([feature.is_whole for feature in self.features])

    @cached_property
    def may_rise(self) -> Tensor:
        return torch.tensor([feature.mutable and feature.direction != "down" for feature in self.features])

    @cached_property
    def may_fall(self) -> Tensor:
        return torch.tensor([feature.mutable and feature.direction != "up" for feature in self.features])

    @cached_property
    def mentions(self) -> Tensor:
        """A row for each constraint, with 1 at the features that it names."""
        indices = range(len(self.features))
        return torch.tensor([[index in rule.columns for index in indices] for rule in self.constraints]).float()

    def bad_cells(self, rows: Tensor) -> Tensor:
        """Flag the cells that are beyond their bounds, or not whole where they must be. A gap is neither."""
        return (rows < self.low) | (rows > self.high) | (self.is_whole & (rows.frac().abs_() > 0))

    def could_exist(self, rows: Tensor) -> Tensor:
        valid = ~self.bad_cells(rows).any(-1)
        for constraint in self.constraints:
            valid &= constraint.holds(rows)
        return valid

    def changes(self, rows: Tensor, originals: Tensor) -> Tensor:
        """Return each cell's change as a share of its feature's range. Another category counts as the whole range."""
        shares = (rows - originals).nan_to_num_(0).div_(self.scale)
        return shares.sign().abs_().where(self.is_category, shares) if self.is_category.any() else shares

    def costs(self, rows: Tensor, originals: Tensor) -> Tensor:
        """Return what each cell's change costs."""
        steps = (rows - originals).nan_to_num(0).abs()
        return (steps.sign().where(self.is_category, steps) * self.prices).where(steps > 0, 0)

    def lengths(self, rows: Tensor, originals: Tensor, norm: str) -> Tensor:
        """Return the size of each row's change, whether or not the schema allows it."""
        if norm == COST:
            return self.costs(rows, originals).sum(-1)
        changes = self.changes(rows, originals)
        if norm == "linf":
            # `vector_norm` takes several times as long.
            return changes.abs_().amax(-1)
        return torch.linalg.vector_norm(changes, {"l2": 2, "l0": 0}[norm], -1)

    def distances(self, rows: Tensor, originals: Tensor, norm: str) -> Tensor:
        """Infinite unless the row could exist and is reached by allowed changes. A gap is neither made nor filled."""
        forbidden = ((rows > originals) & ~self.may_rise) | ((rows < originals) & ~self.may_fall)
        forbidden |= rows.isnan() != originals.isnan()
        return self.lengths(rows, originals, norm).where(~forbidden.any(-1) & self.could_exist(rows), torch.inf)

    def as_row(self, numbers: Sequence[float]) -> dict[str, Any]:
        return {feature.name: feature.value(number) for feature, number in zip(self.features, numbers, strict=True)}

    def as_numbers(self, row: Mapping[str, Any]) -> list[float]:
        return [feature.number(row[feature.name]) for feature in self.features]
