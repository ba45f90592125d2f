"""Differences between groups of models, judged against the spread of their training seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, permutations

import numpy as np

from harness.analysis.rank.pairwise import ByAttack, PairwiseTests, leads_and_unequal
from harness.analysis.rank.ranking import Rates, excludes_zero
from harness.analysis.rank.success import Threats
from harness.stats.effects import effect_interval, seed_margin
from harness.stats.estimates import Bounded, Interval, bounds_of_difference, mean_bounds
from harness.stats.intervals import Floats, Scores, shared_alpha
from harness.stats.ordering import Mask, bounds_of_each, effective_attacks, holm_order, mean_over_attacks, strictest
from harness.stats.sequential import FIXED_SIZE, SequentialTest

# The indices of each group's models.
Groups = dict[str, list[int]]


@dataclass(frozen=True)
class EffectRow:
    """The first group's success rate minus the second one's."""

    attack: str
    first: str
    second: str
    effect: Bounded
    # None where a group has one seed only.
    interval: Interval | None
    paired: bool
    seeds: tuple[int, int]
    differs: bool

    @property
    def better_and_worse(self) -> tuple[str, str]:
        return (self.first, self.second) if self.effect.value < 0 else (self.second, self.first)


class Seeds:
    """The seeds of each group. The models of one training are near twins, and count as one."""

    def __init__(self, groups: Groups, starts: Sequence[str]) -> None:
        """`starts` names each model's training."""
        self.members = groups
        self._twins = {name: indices_by_value(starts, indices) for name, indices in groups.items()}

    def count(self, group: str) -> int:
        return len(self._twins[group])

    def paired(self, first: str, second: str) -> bool:
        return self._twins[first].keys() == self._twins[second].keys()

    def averaged(self, scores: Scores) -> dict[str, Scores]:
        """Turn scores shaped (model, sample) into each group's, shaped (seed, sample)."""
        return {
            name: Scores(
                np.stack([scores.low[indices].mean(0) for indices in twins.values()]),
                np.stack([scores.high[indices].mean(0) for indices in twins.values()]),
            )
            for name, twins in self._twins.items()
        }


def indices_by_value(values: Sequence[str], indices: Sequence[int]) -> Groups:
    groups: Groups = {}
    for index in indices:
        groups.setdefault(values[index], []).append(index)
    return dict(sorted(groups.items()))


def effect_rows(
    groups: Groups, starts: Sequence[str], scores: Mapping[str, Scores], sequential: SequentialTest = FIXED_SIZE
) -> list[EffectRow]:
    """Compare every pair of groups under every attack."""
    alpha = sequential.alpha_per_look(shared_alpha(len(groups), len(scores)))
    seeds = Seeds(groups, starts)
    rows = []
    for label, attack_scores in scores.items():
        by_seed = seeds.averaged(attack_scores)
        for first, second in combinations(groups, 2):
            paired = seeds.paired(first, second)
            sizes = (seeds.count(first), seeds.count(second))
            interval = None
            if min(sizes) > 1:
                interval = effect_interval(by_seed[first], by_seed[second], paired=paired, alpha=alpha)
            first_rate = mean_bounds(by_seed[first])
            second_rate = mean_bounds(by_seed[second])
            effect = Bounded(first_rate[0] - second_rate[0], bounds_of_difference(first_rate, second_rate))
            differs = interval is not None and excludes_zero(interval)
            rows.append(EffectRow(label, first, second, effect, interval, paired, sizes, differs))
    return rows


def pairwise_of_groups(
    seeds: Seeds,
    scores: Mapping[str, Scores],
    shares: Mapping[str, Floats],
    effects: Sequence[EffectRow],
    sequential: SequentialTest = FIXED_SIZE,
    threats: Threats | None = None,
) -> PairwiseTests | None:
    """Test each pair of the groups that have several seeds. None unless there are two.

    Args:
        seeds: The seeds of all groups.
        scores: The scores of each attack that enters R, by its label.
        shares: Each group's P under each of those attacks.
        effects: The differences under each attack alone.
        sequential: The sample sizes at which the test may be made.
        threats: What the verdict tests. By default, each attack is a threat of its own.
    """
    names = [name for name in shares if seeds.count(name) > 1]
    if len(names) < 2:
        return None
    threats = threats or Threats([Rates.of_scores(label, attack) for label, attack in scores.items()])
    equal = threats.equal_access([seeds.members[name] for name in names])

    def upper_ends(alpha: float, attacks: Sequence[Scores]) -> Floats:
        mean, count = seeds.averaged(mean_over_attacks(attacks)), effective_attacks(attacks)
        bounds = np.zeros((len(names), len(names)))
        for (row, first), (column, second) in combinations(enumerate(names), 2):
            paired = seeds.paired(first, second)
            low, high = effect_interval(mean[first], mean[second], paired=paired, alpha=alpha, attacks=count)
            bounds[row, column] = high
            bounds[column, row] = -low
        return bounds

    def means(of_models: Scores) -> Scores:
        by_group = seeds.averaged(of_models)
        return Scores(*np.transpose([mean_bounds(by_group[name]) for name in names]))

    order = holm_order(
        lambda alpha: strictest(partial(upper_ends, alpha), threats.scores, equal), len(names), sequential
    )
    mean = seeds.averaged(mean_over_attacks(threats.scores))
    seed_margins = np.zeros_like(order.bounds)
    for (row, first), (column, second) in permutations(enumerate(names), 2):
        paired = seeds.paired(first, second)
        seed_margins[row, column] = seed_margin(mean[first], mean[second], paired=paired, alpha=order.alpha)
    rates = list(map(means, threats.scores))
    alpha = sequential.alpha_per_look(shared_alpha(len(names), len(rates)))
    leads, unequal = leads_and_unequal(means, partial(upper_ends, order.alpha), threats.scores, equal)
    by_attack = ByAttack(
        labels=list(scores),
        shares=[np.column_stack([shares[name] for name in names])],
        wins=_wins(names, list(scores), effects),
        has_failed_tries=np.array([(attack.low != attack.high).any() for attack in scores.values()]),
    )
    return PairwiseTests(
        names=names,
        threats=threats,
        low=np.array([threat.low for threat in rates]),
        high=np.array([threat.high for threat in rates]),
        order=order,
        wins=bounds_of_each(partial(upper_ends, alpha), threats.scores, equal) < 0,
        leads=leads,
        unequal=unequal,
        by_attack=by_attack,
        seed_margins=seed_margins,
    )


def _wins(names: list[str], labels: list[str], effects: Sequence[EffectRow]) -> Mask:
    wins = np.zeros((len(labels), len(names), len(names)), bool)
    for row in effects:
        if row.differs and row.attack in labels:
            better, worse = row.better_and_worse
            wins[labels.index(row.attack), names.index(better), names.index(worse)] = True
    return wins
