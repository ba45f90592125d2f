"""The columns that a model gets. In a batch a category is its position in `categories`, and a gap is NaN."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from harness.domains.table.rows.forms import Form
from harness.domains.table.rows.times import Times

Kind = Literal["integer", "real", "category"]
Direction = Literal["up", "down"]


@dataclass(frozen=True)
class Feature:
    name: str
    kind: Kind
    low: float
    high: float
    mutable: bool = True
    direction: Direction | None = None
    # Those after the position `high` are in the data, but not in the schema.
    categories: tuple[Any, ...] = ()
    # The schema's price of another category, of a day, or of one unit of a number.
    cost: float | None = None
    # These say how models get the column.
    is_listed: bool = field(default=False, compare=False)
    has_gaps: bool = field(default=False, compare=False)
    form: Form = field(default_factory=Form, compare=False)

    @property
    def is_category(self) -> bool:
        return self.kind == "category"

    @property
    def is_whole(self) -> bool:
        return self.kind != "real"

    @property
    def can_change(self) -> bool:
        return self.mutable and self.low < self.high

    @property
    def price(self) -> float:
        """The cost of a change of 1 in a batch, which may count seconds. Without a cost, no change can be bought."""
        if self.cost is None:
            return math.inf
        return self.cost / self.form.per_day if isinstance(self.form, Times) else self.cost

    @property
    def identity(self) -> list[Any]:
        rules = [self.kind, self.low, self.high, self.mutable, self.direction]
        cost = [] if self.cost is None else [{"cost": self.cost}]
        return [self.name, *rules, list(self.categories), *self.form.identity, *cost]

    def value(self, number: float) -> Any:
        """Return what a number in a batch stands for. A gap is None."""
        if math.isnan(number):
            return None
        if self.is_category:
            return self.categories[int(number)]
        return self.form.value(number, is_whole=self.is_whole)

    def number(self, value: Any) -> float:
        if value is None:
            return math.nan
        return self.categories.index(value) if self.is_category else self.form.number(value)
