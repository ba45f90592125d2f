"""The union of threats: the share of the samples that survives all the chosen ones at once."""

from dataclasses import dataclass
from functools import reduce
from operator import mul

import numpy as np

from harness.analysis.rank.pools import Accuracy
from harness.core.outcomes import Status
from harness.stats.estimates import Estimate, mean_estimate
from harness.stats.intervals import Scores
from harness.stats.untested import UNCHANGED, counted_samples, left_out, unbroken


@dataclass(frozen=True)
class UnionRow:
    model: str
    threats: list[str]
    # The samples that the attacks of every threat tried.
    samples: int
    robust_accuracy: Estimate
    # Whether the figure of every threat is a worst case.
    is_worst_case: bool


def union_rows(accuracy: Accuracy) -> list[UnionRow]:
    """Return each model's union. There is none of one threat, at however many budgets."""
    survived = survived_all(accuracy)
    if survived is None:
        return []
    return [
        UnionRow(
            model=model.name,
            threats=[pool.name for pool in accuracy.pools],
            samples=survived.low.shape[1],
            robust_accuracy=mean_estimate(survived[index]),
            is_worst_case=all(pool.is_worst_case(model) for pool in accuracy.pools),
        )
        for index, model in enumerate(accuracy.evidence.models)
    ]


def survived_all(accuracy: Accuracy) -> Scores | None:
    """Score the samples that are right and held in every threat, shaped (model, sample that every threat tried).

    A sample that one threat broke is broken. Otherwise it is unknown if it is unknown in any.
    """
    pools = accuracy.pools
    if len({pool.threat for pool in pools}) < 2:
        return None
    tries = np.concatenate([pool.status for pool in pools], axis=1)
    is_untried = np.any([left_out(pool.status) for pool in pools], axis=0)
    counted = counted_samples(np.where(is_untried & (tries > Status.CLEAN_ERROR), UNCHANGED, tries), accuracy.labels)
    return reduce(mul, (unbroken(pool.status) for pool in pools), accuracy.clean)[:, counted]
