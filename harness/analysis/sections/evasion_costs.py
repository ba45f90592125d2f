"""What it costs to change a model's answer, at the prices of a table's schema, and which features are the way in."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from harness.analysis.rank.pools import Accuracy, Pool
from harness.analysis.sections.changes import successes
from harness.core.budgets import COST
from harness.core.outcomes import Status
from harness.stats.intervals import ALPHA, Floats

# An end is None where it is infinite.
CostBounds = tuple[float | None, float | None]


@dataclass(frozen=True)
class EvasionCostRow:
    model: str
    threat: str
    budget: float
    # The samples that the model gets right, and those of them that were broken within the budget.
    samples: int
    broken: int
    # The cost at which half of the samples were broken. None if fewer were.
    median_cost: float | None
    # The true median lies between these. The low one rests on proofs alone, and is 0 without any.
    median_cost_bounds: CostBounds
    median_cost_interval: CostBounds
    # The least at which any sample was broken.
    least_cost: float | None
    # The share of the samples' cheapest successes that change each feature, the most used first.
    features: dict[str, float]


def evasion_cost_rows(accuracy: Accuracy) -> list[EvasionCostRow]:
    pools = [pool for pool in accuracy.pools if pool.threat.norm == COST and pool.budget]
    rows = (_row(accuracy, pool, index) for pool in pools for index in range(len(accuracy.evidence.models)))
    return [row for row in rows if row]


def _row(accuracy: Accuracy, pool: Pool, index: int) -> EvasionCostRow | None:
    is_attacked = pool.counted & (accuracy.clean[index].low > 0)
    least, most = (np.sort(costs[is_attacked]) for costs in _cost_bounds(accuracy, pool, index))
    count = len(most)
    if not count:
        return None
    middle = (count - 1) // 2
    # So many samples lie beyond each end of the interval for a median, whatever the distribution is.
    beyond = int((bdtr(np.arange(count), count, 0.5) <= ALPHA / 2).sum()) - 1
    return EvasionCostRow(
        model=accuracy.evidence.names[index],
        threat=pool.name,
        budget=pool.budget,
        samples=count,
        broken=int(np.isfinite(most).sum()),
        median_cost=_finite(most[middle]),
        median_cost_bounds=(_finite(least[middle]), _finite(most[middle])),
        median_cost_interval=(_finite(least[beyond]), _finite(most[-1 - beyond])) if beyond >= 0 else (0, None),
        least_cost=_finite(most[0]),
        features=_features(accuracy, pool, index),
    )


def _cost_bounds(accuracy: Accuracy, pool: Pool, index: int) -> tuple[Floats, Floats]:
    """Return the least and the most that each sample's cheapest success can cost.

    A sample that was not broken is censored: its cost has no upper bound, and only a proof gives it a lower one.
    """
    evidence = accuracy.evidence
    least, most = np.zeros(evidence.prefix), np.full(evidence.prefix, np.inf)
    for column in pool.tries:
        for budget in (budget for budget in accuracy.budgets(column) if 0 < budget <= pool.budget):
            trials = column.outcomes[index].stored(budget, evidence.repeats[column])[:, : evidence.prefix]
            is_broken = trials["status"] == Status.BROKEN
            most = np.minimum(most, np.where(is_broken, trials["distance"], np.inf).min(0))
            proved = np.where(is_broken, trials["distance"].astype(float), budget)
            least = np.maximum(least, np.where(trials["settled"], proved, 0).max(0))
    return np.minimum(least, most), most


def _features(accuracy: Accuracy, pool: Pool, index: int) -> dict[str, float]:
    evidence = accuracy.evidence
    columns = (column for column in pool.tries if column.choice.budget <= pool.budget)
    examples = [example for column in columns for example in successes(evidence, column, index)]
    # The attacks run further, until they have enough samples that the models get right.
    counted = set(evidence.samples["id"][: evidence.prefix].tolist())
    examples = [example for example in examples if example.sample_id in counted]
    cheapest = {example.sample_id: example for example in sorted(examples, key=lambda example: -example.distance)}
    uses = Counter(name for example in cheapest.values() for name in evidence.domain.display.changed_features(example))
    return {name: uses[name] / len(cheapest) for name in sorted(uses, key=lambda name: (-uses[name], name))}


def _finite(cost: float) -> float | None:
    # Outcomes hold float32, whose last digits mean nothing.
    return float(f"{cost:.7g}") if math.isfinite(cost) else None
