"""Success rates on the common samples: of each attack for R, and of each threat's pooled tries for the verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness.analysis.checks.masking import Masking
from harness.analysis.rank.pools import Pool, Pools
from harness.analysis.rank.ranking import Rates
from harness.analysis.select.evidence import Column, Evidence
from harness.core.outcomes import Status
from harness.stats.intervals import Floats, Scores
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
        """Second scores for the pairs in which the first unit showed less. A unit lists its models' indices."""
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


def attack_rates(evidence: Evidence, column: Column) -> Rates:
    """Each model's rate and scores under one attack, on the common samples that the attack tested."""
    tested = evidence.tested[column]
    status = column.status(column.choice.budget, evidence.repeats[column], evidence.reach)[:, :, tested]
    broken = (status == Status.BROKEN) | (status == Status.CLEAN_ERROR)
    failed = status == Status.FAILED
    scores = Scores(broken.mean(1), (broken | failed).mean(1), np.isin(evidence.common, tested))
    # Whole counts over one denominator, so that equal rates tie exactly.
    tries = status[0].size
    success_rate = broken.sum((1, 2)) / tries
    failed_rate = failed.sum((1, 2)) / tries
    rates = Rates.measured(column.choice.label, success_rate, failed_rate, scores, len(evidence.columns))
    enters_r = column in evidence.r_columns
    return replace(rates, enters_r=enters_r, verdict_only=not enters_r and column in evidence.verdict_columns)


def threats_of(evidence: Evidence, masking: Masking) -> Threats:
    """Pool the attacks that count in the verdict. Any other attack only adds its successes to their threats."""
    pools = Pools(evidence, masking, evidence.prefix if evidence.evaded else evidence.reach).of(
        evidence.verdict_columns
    )
    outside_r = [column.choice.label for column in evidence.verdict_columns if column not in evidence.r_columns]
    return Threats([Rates.of_scores(pool.title, _broken(pool)) for pool in pools], pools, outside_r)


def brackets(pool: Pool) -> tuple[Floats, Floats]:
    """Return each model's shares of the verdict's samples that are proved safe, and that nothing broke."""
    broken = _broken(pool)
    proved = pool.proved.low if pool.evidence.evaded else pool.is_proved[:, pool.evidence.common][:, broken.among]
    return proved.mean(1), 1 - broken.low.mean(1)


def _broken(pool: Pool) -> Scores:
    """Under `evade`, a sample that the model misses without an attack has got through too."""
    if pool.evidence.evaded:
        return Scores(1 - pool.survived.high, 1 - pool.survived.low, pool.counted)
    tries = pool.status[:, :, pool.evidence.common]
    tested = ~left_out(tries)
    held = unbroken(tries[:, :, tested])
    return Scores(1 - held.high, 1 - held.low, tested)


def _at_equal_access(pool: Pool, whole: Scores) -> Scores:
    """Without such tries, all the successes on the model that showed more might be owed to that."""
    equal = pool.at_equal_access
    return _broken(equal) if equal else Scores(np.zeros_like(whole.low), whole.high, whole.among)
