"""What an attacker may change in a row."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, get_args

from harness.core.budgets import COST, UNBUDGETED, Measure, Norm, count_title, format_budget, norm_title
from harness.core.dataset import Shape
from harness.core.errors import HarnessError
from harness.core.outcomes import Cause
from harness.protocol.threat import DistanceThreat, Severity, Threat

if TYPE_CHECKING:
    from torch import Tensor

    from harness.domains.table.rows.schema import Schema

FEATURES_NAMED = 5


@dataclass(frozen=True)
class RowThreat(DistanceThreat):
    """Any change that the schema allows. A comparison has no schema at hand, and measures nothing.

    Budgets:
        l0: The number of changed features.
        linf: The largest change, as a share of its feature's range. Another category counts as 1.
        l2: The root of the sum of the squares of those shares.
    """

    forbidden_cause = Cause.BREAKS_SCHEMA
    schema: "Schema | None" = field(default=None, compare=False)

    def distances(self, candidates: "Tensor", originals: "Tensor") -> "Tensor":
        assert self.schema is not None
        return self.schema.distances(candidates.cpu(), originals.cpu(), self.norm)

    def require_budget(self, budget: float, title: str, shape: Shape | None = None) -> None:
        if self.norm == "linf" and 1 < budget < UNBUDGETED:
            raise HarnessError(
                f"The budget of {title} is a share of each feature's range, from 0 to 1, not {budget:g}. For a number "
                f"of features, {_to_set_norm('l0')}."
            )
        if self.norm == "l0" and budget < UNBUDGETED and budget % 1:
            raise HarnessError(
                f"The budget of {title} counts features. Use a whole number, not {budget:g}. For a share of each "
                f"feature's range, {_to_set_norm('linf')}."
            )

    def frozen_below(self) -> dict[str, float]:
        assert self.schema is not None
        if self.norm == "l0":
            return {}
        stepping = (feature for feature in self.schema.features if feature.can_change and feature.is_whole)
        return {feature.name: 1 if feature.is_category else 1 / (feature.high - feature.low) for feature in stepping}

    def title(self, budget: float) -> str:
        if self.norm == "l0":
            return count_title(budget, "changed field")
        if self.norm == "linf" and budget < UNBUDGETED:
            return f"up to {100 * budget:.10g}% of each field's range (Linf)"
        return norm_title(self.norm, budget)


@dataclass(frozen=True)
class CostThreat(RowThreat):
    """Any change that the schema allows, at the sum of the schema's prices.

    Budgets:
        cost: The sum of the changes' prices, which the schema gives.
    """

    units = "the sum of the schema's prices"

    @property
    def has_free_changes(self) -> bool:
        return True

    def require_budget(self, budget: float, title: str, shape: Shape | None = None) -> None:
        features = self.schema.features if self.schema else ()
        if names := [feature.name for feature in features if feature.mutable and feature.cost is None]:
            more = f" and {len(names) - FEATURES_NAMED:,} more" if len(names) > FEATURES_NAMED else ""
            raise HarnessError(
                f"attack.norm=cost needs a price for each feature that may change, and dataset.schema has none for "
                f"{', '.join(names[:FEATURES_NAMED])}{more}. Give each a `cost` or `mutable: false`. One that is free, "
                "or only follows from others, has `cost: 0`."
            )
        # A budget of zero stands for no attack.
        if budget == 0 and (free := [feature.name for feature in features if feature.cost == 0]):
            raise HarnessError(f"{free[0]} changes for free, so {title} needs a budget above 0. Give a small one.")

    def frozen_below(self) -> dict[str, float]:
        assert self.schema is not None
        stepping = (feature for feature in self.schema.features if feature.can_change and feature.is_whole)
        return {feature.name: feature.price for feature in stepping}

    def title(self, budget: float) -> str:
        return "changes at any cost" if budget == UNBUDGETED else f"changes that cost up to {format_budget(budget)}"


def _to_set_norm(norm: Norm) -> str:
    return f'add attack.norm={norm}, or in Python attack_settings={{"norm": "{norm}"}}'


# `Tables.threat` adds the schema of the data.
THREATS: dict[Measure, Callable[[Measure], Threat]] = {
    **dict.fromkeys(get_args(Norm), lambda norm: RowThreat(norm, None)),
    COST: CostThreat,
    "severity": Severity,
}
