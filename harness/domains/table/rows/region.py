"""The rows that an attack may reach from some clean ones."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from harness.core.budgets import COST
from harness.domains.table.rows.schema import Schema

# Without it, 0.29 × 100 would allow a change of only 28.
SLACK = 1e-9
# The same for ranges of billions, as a share.
ROUNDING = 1e-15
# Undoing the changes that break one constraint can break another.
REPAIR_ROUNDS = 2


@dataclass(frozen=True)
class Region:
    """A region's tensors are shaped (row, 1, feature), to meet candidates shaped (row, candidate, feature)."""

    schema: Schema
    norm: str
    budget: float
    clean: Tensor
    # The box that holds it. A gap has NaN at both ends.
    low: Tensor
    high: Tensor

    @classmethod
    def around(cls, rows: Tensor, schema: Schema, norm: str, budget: float) -> Self:
        clean = rows.cpu()[:, None]
        if norm == COST:
            reach = _bought(schema, budget)
        else:
            reach = schema.scale * (math.inf if norm == "l0" else budget)
            reach = reach.where(~schema.is_category, math.inf if budget >= 1 else 0)
        return cls(schema, norm, budget, clean, *_box(schema, clean, reach))

    def box_for(self, funds: Tensor) -> tuple[Tensor, Tensor]:
        """Return the ends of the box that other funds than the budget would buy. They are shaped (row, 1, 1)."""
        return _box(self.schema, self.clean, _bought(self.schema, funds))

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return replace(self, clean=self.clean[rows], low=self.low[rows], high=self.high[rows])

    @property
    def movable(self) -> Tensor:
        return (self.low < self.high) | ((self.low == self.high) & (self.low != self.clean))

    def contains(self, candidates: Tensor) -> Tensor:
        return self.affords(self.schema.distances(candidates, self.clean, self.norm))

    def affords(self, distances: Tensor) -> Tensor:
        return distances.isfinite() & (distances <= self.budget * (1 + SLACK))

    def projected(self, candidates: Tensor, priority: Tensor) -> Tensor:
        """Move the candidates into the box and the budget.

        Where only some changes can stay, those with the highest priority do.
        """
        candidates = candidates.clamp(self.low, self.high)
        if self.norm == "l0":
            return self._with_few_changes(candidates, priority, torch.tensor(True), self.budget)
        if self.norm == "linf":
            return candidates
        if self.norm == COST:
            return self.packed(candidates, priority, self.budget)
        is_category = self.schema.is_category
        candidates = self._with_few_changes(candidates, priority, is_category, math.floor(self.budget**2))
        squares = self.schema.changes(candidates, self.clean).square()
        room = (self.budget**2 - (squares * is_category).sum(-1, keepdim=True)).clamp_min(0)
        shrink = (room / (squares * ~is_category).sum(-1, keepdim=True)).sqrt().nan_to_num(1).clamp_max(1)
        return candidates.where(is_category | (shrink == 1), self.clean + shrink * (candidates - self.clean))

    def packed(self, candidates: Tensor, priority: Tensor, budgets: Tensor | float) -> Tensor:
        """Keep the changes with the highest priority, as far as the budgets last. The last one is cut short."""
        schema, power = self.schema, 2 if self.norm == "l2" else 1
        if self.norm == COST:
            costs = schema.costs(candidates, self.clean)
        else:
            changes = schema.changes(candidates, self.clean)
            costs = changes.square() if self.norm == "l2" else (changes != 0).double()
        order = priority.argsort(dim=2, descending=True, stable=True)
        spent = torch.empty_like(costs).scatter_(2, order, costs.gather(2, order).cumsum(2)) - costs
        shares = ((budgets**power - spent) / costs).where(costs > 0, 1).clamp(0, 1)
        shorter = self.clean + shares ** (1 / power) * (candidates - self.clean)
        return candidates.where(shares == 1, self.clean.where(schema.is_category, shorter))

    def rounded(self, candidates: Tensor) -> Tensor:
        """Round the candidates towards the clean row, which keeps them within the budget."""
        # Most draws are whole already, and asking takes a fraction of the time of rounding.
        if not candidates.frac().mul_(self.schema.is_whole.double()).abs_().nansum():
            return candidates
        whole = torch.where(candidates > self.clean, (candidates + SLACK).floor(), (candidates - SLACK).ceil())
        return whole.where(self.schema.is_whole, candidates)

    def repaired(self, candidates: Tensor, fallback: Tensor) -> Tensor:
        """Features that an equation defines are computed. Those of a constraint that still fails are the fallback's."""
        candidates = self.with_equations_kept(candidates)
        for _ in range(REPAIR_ROUNDS if self.schema.constraints else 0):
            fails = ~torch.stack([constraint.holds(candidates) for constraint in self.schema.constraints], -1)
            if not fails.any():
                break
            is_blamed = fails.float() @ self.schema.mentions > 0
            candidates = self.with_equations_kept(fallback.where(is_blamed, candidates))
        return candidates

    def with_equations_kept(self, candidates: Tensor) -> Tensor:
        for constraint in self.schema.constraints:
            if constraint.defines:
                index, expression = constraint.defines
                candidates = candidates.clone()
                candidates[..., index] = candidates[..., index].where(
                    constraint.holds(candidates), expression.of(candidates)
                )
        return candidates

    def _with_few_changes(self, candidates: Tensor, priority: Tensor, counted: Tensor, most: float) -> Tensor:
        changed = ((candidates - self.clean).abs() > 0) & counted
        ranks = priority.masked_fill(~changed, -math.inf).argsort(dim=-1, descending=True, stable=True).argsort(-1)
        return self.clean.where(changed & (ranks >= most), candidates)


def _bought(schema: Schema, funds: Tensor | float) -> Tensor:
    """Return how far each feature moves if all the funds go to it."""
    reach = (funds / schema.prices).where(schema.prices > 0, math.inf).where(schema.prices.isfinite(), 0)
    return torch.where(reach * (1 + SLACK) >= 1, math.inf, 0).where(schema.is_category, reach)


def _box(schema: Schema, clean: Tensor, reach: Tensor) -> tuple[Tensor, Tensor]:
    whole_reach = reach * (1 + ROUNDING) + SLACK
    low = torch.where(schema.is_whole, (clean - whole_reach).ceil(), clean - reach).maximum(schema.low)
    high = torch.where(schema.is_whole, (clean + whole_reach).floor(), clean + reach).minimum(schema.high)
    return low.where(schema.may_fall, low.maximum(clean)), high.where(schema.may_rise, high.minimum(clean))
