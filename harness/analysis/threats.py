"""What the verdict tests: within each threat and budget, the common samples that any try broke."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.analysis.evidence import Evidence
from harness.analysis.pools import Pool, Pools
from harness.analysis.ranking import Rates
from harness.stats.intervals import Scores
from harness.stats.ordering import EqualAccess
from harness.stats.untested import left_out, unbroken


@dataclass(frozen=True)
class Threats:
    """The rates of each threat, with the pools behind them. Without pools, each attack is a threat of its own."""

    rates: Sequence[Rates]
    pools: Sequence[Pool] = ()
    # The labels of the attacks that count here, and that R leaves out.
    outside_r: Sequence[str] = ()

    @property
    def scores(self) -> list[Scores]:
        return [rates.scores for rates in self.rates if rates.scores]

    @property
    def has_pooled_tries(self) -> bool:
        return any(pool.status.shape[1] > 1 for pool in self.pools)

    @property
    def is_weak(self) -> bool:
        """Whether a stronger attack might break more."""
        return not all(pool.is_worst_case_for_all for pool in self.pools)

    def equal_access(self, units: Sequence[Sequence[int]]) -> list[EqualAccess]:
        """For the pairs of units in which the first showed the attacks less. A unit lists the indices of its models."""
        if not any(pool.showed_less.any() for pool in self.pools):
            return []
        members = np.array([np.isin(np.arange(len(self.rates[0].success)), unit) for unit in units])
        # Shaped (unit, unit, threat).
        showed_less = np.stack([members @ pool.showed_less @ members.T for pool in self.pools], axis=2)
        showed_less[np.diag_indices(len(units))] = False
        views = []
        for threats in np.unique(showed_less[showed_less.any(2)], axis=0):
            parts = zip(self.pools, self.scores, threats, strict=True)
            scores = [_at_equal_access(pool, whole) if is_unequal else whole for pool, whole, is_unequal in parts]
            views.append(EqualAccess((showed_less == threats).all(2), scores))
        return views

    @property
    def lacking_equal_access(self) -> list[Pool]:
        return [pool for pool in self.pools if pool.showed_less.any() and not pool.at_equal_access]


def threats_of(evidence: Evidence) -> Threats:
    """Those of the attacks that count in the verdict. Any other attack only adds its successes to them."""
    pools = Pools(evidence, evidence.reach).of(evidence.verdict_columns)
    labels = [pool.name if len(pool.attacks) > 1 else pool.attacks[0] for pool in pools]
    outside_r = [column.choice.label for column in evidence.verdict_columns if column not in evidence.r_columns]
    return Threats(
        [rates_of(label, _broken(pool)) for label, pool in zip(labels, pools, strict=True)], pools, outside_r
    )


def rates_of(label: str, scores: Scores) -> Rates:
    return Rates(label, scores.low.mean(1), (scores.high - scores.low).mean(1), None, scores=scores)


def _broken(pool: Pool) -> Scores:
    tries = pool.status[:, :, pool.evidence.common]
    tested = ~left_out(tries)
    held = unbroken(tries[:, :, tested])
    return Scores(1 - held.high, 1 - held.low, tested)


def _at_equal_access(pool: Pool, whole: Scores) -> Scores:
    """Without such tries, all the successes on the model that showed more might be owed to that."""
    equal = pool.at_equal_access
    return _broken(equal) if equal else Scores(np.zeros_like(whole.low), whole.high, whole.among)
