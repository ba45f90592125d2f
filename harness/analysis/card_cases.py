"""What each threat leaves of one model's accuracy, where the attacks ran on unlike numbers of samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum, auto

import numpy as np

from harness.analysis.comparison import Query, StoredRanking
from harness.analysis.rank.pools import Pool
from harness.analysis.select.evidence import Column, Evidence
from harness.core.budgets import UNBUDGETED
from harness.core.outcomes import Status
from harness.protocol.threat import Severity
from harness.stats.estimates import Estimate, mean_estimate
from harness.stats.intervals import rate_interval
from harness.store.records.models import StoredModel

# The loss of accuracy beyond which a model is called vulnerable.
ACCURACY_LOST_LIMIT = 0.1


class Loss(IntEnum):
    """How much of the clean accuracy a threat takes, wherever in its interval the loss lies."""

    LITTLE = auto()
    # Too few samples, or unknown outcomes, leave it open.
    UNCLEAR = auto()
    # More than `ACCURACY_LOST_LIMIT`.
    MUCH = auto()
    MOST = auto()


def lost_share(clean: Estimate, robust: Estimate, samples: int) -> Estimate:
    """Estimate the share of the samples that are right, and then broken."""
    least, most = (max(clean.bounds[1] - end, 0) for end in reversed(robust.bounds))
    low, high = rate_interval(least * samples, most * samples, samples)
    return Estimate(most, (least, most), (float(low), float(high)))


def loss_of(lost: Estimate, clean: Estimate) -> Loss:
    least, most = lost.interval
    if least > clean.bounds[1] / 2:
        return Loss.MOST
    if least > ACCURACY_LOST_LIMIT:
        return Loss.MUCH
    # A recall may be so low that a few points are all of it.
    return Loss.LITTLE if most <= min(ACCURACY_LOST_LIMIT, clean.bounds[0] / 2) else Loss.UNCLEAR


@dataclass(frozen=True, eq=False)
class Case:
    """What one threat, or the union of several, leaves of the first samples of the order."""

    pools: Sequence[Pool]
    # Without those that no attack could change.
    samples: int
    clean: Estimate
    robust: Estimate
    # None unless a solver has met the model.
    proved: Estimate | None = None
    # The attacks that ran on no more than these samples, and how many of the samples only they broke.
    own_attacks: Sequence[Column] = ()
    more_broken: int = 0

    @property
    def pool(self) -> Pool:
        return self.pools[0]

    @property
    def _model(self) -> StoredModel:
        return self.pool.evidence.models[0]

    @property
    def is_union(self) -> bool:
        return len(self.pools) > 1

    @property
    def is_attack(self) -> bool:
        """Any model falls to a change of any size, and a corruption is no attack."""
        return all(0 < pool.budget < UNBUDGETED and not isinstance(pool.threat, Severity) for pool in self.pools)

    @property
    def is_proved(self) -> bool:
        """Whether no attack can leave less than the figure."""
        return self.proved is not None and self.proved.value >= self.robust.bounds[1]

    @property
    def is_worst_case(self) -> bool:
        return self.is_proved or all(pool.is_worst_case(self._model) for pool in self.pools)

    @property
    def has_met_best_attack(self) -> bool:
        return self.is_proved or all(pool.has_met_best_attack(self._model) for pool in self.pools)

    @property
    def is_in_doubt(self) -> bool:
        return not self.is_proved and any(pool.is_in_doubt(self._model) for pool in self.pools)

    @property
    def lost(self) -> Estimate:
        return lost_share(self.clean, self.robust, self.samples)

    @property
    def loss(self) -> Loss:
        return loss_of(self.lost, self.clean)

    def adds_to(self, larger: Sequence["Case"]) -> bool:
        """Whether it tells something that the same threat's cases on more samples do not."""
        return (
            self.more_broken > 0
            or (self.has_met_best_attack and not any(case.has_met_best_attack for case in larger))
            or (self.proved is not None and all(case.proved is None for case in larger))
        )


@dataclass(frozen=True)
class Finding:
    """The cases of one threat, from the most samples to the fewest."""

    cases: list[Case]

    @property
    def _rivals(self) -> list[Case]:
        """On fewer samples a figure may be lower by chance, so it counts only if its attacks broke more."""
        return [self.cases[0], *(case for case in self.cases[1:] if case.more_broken)]

    @property
    def lowest(self) -> Case:
        return min(self._rivals, key=lambda case: case.robust.bounds[1])

    @property
    def deciding(self) -> Case:
        """The case that shows the gravest loss, or else the strongest that shows a small one."""
        grave = [case for case in self._rivals if case.lost.value > ACCURACY_LOST_LIMIT or case.loss > Loss.UNCLEAR]
        if grave:
            return max(grave, key=lambda case: (case.loss, case.lost.value))
        small = [case for case in self.cases if case.loss is Loss.LITTLE]
        return max(small, key=lambda case: (case.has_met_best_attack, case.is_proved), default=self.lowest)


@dataclass(frozen=True)
class Findings:
    threats: list[Finding]
    # One for each set of threats that share some samples, from the most samples to the fewest.
    unions: list[Finding]
    # A ranking for each number of samples, from the most. Each but the first holds only what it adds to those before.
    rankings: list[StoredRanking]
    # The ranking on the samples that all the attacks share.
    shared: StoredRanking


def findings_of(evidence: Evidence, query: Query, clean_samples: int) -> Findings:
    """Give each attack the samples that it ran on. What it broke counts in the figures on more samples too."""
    sizes = {column: evidence.samples_of(column) for column in evidence.columns}
    threats: dict[frozenset[str], list[Case]] = {}
    unions: dict[frozenset[str], list[Case]] = {}
    rankings: list[StoredRanking] = []
    for size in sorted({max([clean_samples, *sizes.values()]), *sizes.values()}, reverse=True):
        columns = [column for column in sizes if sizes[column] >= size]
        shorter = [column for column in sizes if sizes[column] < size]
        own = [column for column in columns if sizes[column] == size]
        ranking = query.ranking(replace(evidence, columns=columns, shorter=shorter, samples_wanted=size))
        new = [case for case in _cases(ranking, own) if _record(threats, case)]
        for row in ranking.sections.union:
            more_broken = sum(case.more_broken for case in new)
            union = Case(ranking.pools, row.samples, ranking.models[0].clean_accuracy, row.robust_accuracy)
            _record(unions, replace(union, more_broken=more_broken))
        rankings.append(_only(ranking, own, [case.pool for case in new]) if rankings else ranking)
    return Findings(list(map(Finding, threats.values())), list(map(Finding, unions.values())), rankings, ranking)


def _record(known: dict[frozenset[str], list[Case]], case: Case) -> bool:
    """Add the case to those of its threats if it tells something new, and return whether it did."""
    key = frozenset(pool.name for pool in case.pools)
    if key in known and not case.adds_to(known[key]):
        return False
    known.setdefault(key, []).append(case)
    return True


def _cases(ranking: StoredRanking, own: Sequence[Column]) -> Iterator[Case]:
    for pool in ranking.pools:
        broken = {column: (tries[0] == Status.BROKEN).any(0) for column, tries in pool.tries.items()}
        by_others = np.any([broken[column] for column in broken if column not in own], axis=0)
        yield Case(
            pools=[pool],
            samples=int(pool.counted.sum()),
            clean=mean_estimate(pool.source.clean[0, pool.counted]),
            robust=mean_estimate(pool.survived[0]),
            proved=mean_estimate(pool.proved[0]) if pool.has_proofs(ranking.evidence.models[0]) else None,
            own_attacks=[column for column in broken if column in own],
            more_broken=int((np.any(list(broken.values()), axis=0) & ~by_others).sum()),
        )


def _only(ranking: StoredRanking, columns: Sequence[Column], pools: Sequence[Pool]) -> StoredRanking:
    """Keep what the ranking says of these attacks and threats."""
    labels, names = [column.choice.label for column in columns], [pool.name for pool in pools]
    selectors, threats = [column.choice.selector for column in columns], [pool.threat for pool in pools]
    sections = ranking.sections
    rows = {
        section.name: [
            row
            for row in getattr(sections, section.name)
            if getattr(row, "attack", None) in labels or getattr(row, "threat", None) in names
        ]
        for section in fields(sections)
    }
    rows["accuracy_by_budget"] = [row for row in sections.accuracy_by_budget if row.pool.threat in threats]
    rows["calibration"] = [row for row in sections.calibration if row.condition in selectors]
    rows["slices"] = [row for row in sections.slices if row.metric.endswith(tuple(names))]
    return replace(
        ranking,
        attacks=[attack for attack in ranking.attacks if attack.label in labels],
        evidence=replace(ranking.evidence, columns=list(columns)),
        sections=replace(sections, **rows),
    )
