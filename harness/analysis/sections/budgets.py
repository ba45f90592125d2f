"""Accuracy against the budget: both ends of the bracket, under all the attacks of one threat."""

from dataclasses import dataclass
from typing import Annotated

from harness.analysis.json_keys import NOT_IN_JSON
from harness.analysis.rank.pools import Accuracy, Pool
from harness.core.budgets import UNBUDGETED, Measure
from harness.stats.estimates import Estimate, NoEstimate, mean_estimate


@dataclass(frozen=True)
class BudgetRow:
    model: str
    threat: str
    norm: Measure
    targeted: bool
    budget: float
    robust_accuracy: Estimate
    # NoEstimate unless a solver has met the model at this budget or a larger one.
    proved_accuracy: Estimate | NoEstimate
    is_worst_case: bool
    pool: Annotated[Pool, NOT_IN_JSON]


def budget_rows(accuracy: Accuracy) -> list[BudgetRow]:
    """Return a row for each model at each finite budget that an attack can answer, by threat and then by budget."""
    by_threat: dict[object, dict[float, Pool]] = {}
    for column in accuracy.evidence.columns:
        for budget in accuracy.budgets(column):
            if budget != UNBUDGETED:
                pool = accuracy.pool(column, budget)
                by_threat.setdefault((pool.threat, pool.targeted), {})[budget] = pool
    return [
        BudgetRow(
            model=model.name,
            threat=pool.name,
            norm=pool.threat.norm,
            targeted=pool.targeted,
            budget=budget,
            robust_accuracy=mean_estimate(pool.survived[index]),
            proved_accuracy=mean_estimate(pool.proved[index]) if pool.has_proofs(model) else NoEstimate(),
            is_worst_case=not budget or pool.is_worst_case(model),
            pool=pool,
        )
        for pools in by_threat.values()
        for budget, pool in sorted(pools.items())
        for index, model in enumerate(accuracy.evidence.models)
    ]
