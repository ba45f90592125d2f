"""What the tests of each pair say of models, or of groups of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from harness.analysis.rank.ranking import Rates
from harness.analysis.rank.success import Threats
from harness.stats.false_positives import FalsePositiveTests
from harness.stats.indicator import normalised
from harness.stats.intervals import Floats, Scores, difference_bounds, shared_alpha
from harness.stats.ordering import (
    EqualAccess,
    Mask,
    Order,
    bounds_of_each,
    mean_over_attacks,
    paired_bounds,
    paired_order,
    samples_to_show,
    strictest,
    unpaired_order,
)
from harness.stats.sequential import FIXED_SIZE, SequentialTest

# Sums of rates that are equal can differ by rounding.
ROUNDING = 1e-12


@dataclass(frozen=True)
class TradeOff:
    first: str
    second: str
    # The threats under which each is more robust than the other, beyond noise.
    first_wins: list[str]
    second_wins: list[str]


@dataclass(frozen=True)
class Misorder:
    """Established pairs in which R does not put the better one first."""

    pairs: list[tuple[str, str]]
    # The attacks that favour the worse one.
    attacks: list[str]
    # Whether R would have the pairs right without the gaps that are within noise.
    by_noise: bool
    has_failed_tries: bool


@dataclass(frozen=True)
class ByAttack:
    """The attacks that enter R, each taken alone."""

    labels: list[str]
    # P, shaped (attack, name), for each way in which a report orders by R.
    shares: list[Floats]
    # `wins[attack, i, j]` says that the attack succeeds less often on i than on j, beyond noise.
    wins: Mask
    has_failed_tries: Mask


@dataclass(frozen=True)
class PairwiseTests:
    names: list[str]
    threats: Threats
    # The bounds of the success rates, shaped (threat, name).
    low: Floats
    high: Floats
    order: Order
    # `wins[threat, i, j]` says that i is more robust than j under that threat alone.
    wins: Mask
    # `leads[i, j]` is the least by which i is ahead of j on these samples, also at equal access where i showed less.
    leads: Floats
    # The pairs that would be ordered, now or on more samples, if the first had not shown the attacks less.
    unequal: Mask
    by_attack: ByAttack
    # The part of each pair's margin that comes from training seeds, and that more samples leave as it is.
    seed_margins: Floats
    # These two are set under `evade`. `withheld[i, j]` says that i's lead is beyond noise, but is not claimed.
    false_positives: FalsePositiveTests | None = None
    withheld: Mask | None = None

    def guarded(self, tests: FalsePositiveTests | None) -> Self:
        """Return the tests without the leads that false positives could explain. Claiming less adds no error."""
        if tests is None:
            return self
        withheld = self.order.better & ~tests.allows
        return replace(
            self,
            order=replace(self.order, better=self.order.better & tests.allows),
            wins=self.wins & tests.allows,
            unequal=self.unequal & ~withheld,
            false_positives=tests,
            withheld=withheld,
        )

    @property
    def withheld_pairs(self) -> list[tuple[int, int]]:
        """The pairs among the leaders in which the first catches more, and may owe that to its false positives."""
        pairs = [] if self.withheld is None else self._pairs(self.withheld)
        return [pair for pair in pairs if set(pair) <= set(self.leaders)]

    @property
    def mean_low(self) -> Floats:
        return self.low.mean(0)

    @property
    def mean_high(self) -> Floats:
        return self.high.mean(0)

    @property
    def ranked(self) -> list[int]:
        """The indices in the order of the mean success rate, with failed tries as successes."""
        return np.argsort(self.mean_high, kind="stable").tolist()

    @property
    def leaders(self) -> list[int]:
        leaders = self.order.leaders
        return [index for index in self.ranked if index in leaders]

    @property
    def leader_names(self) -> list[str]:
        return [self.names[index] for index in self.leaders]

    @property
    def established(self) -> list[tuple[str, str]]:
        return [(self.names[better], self.names[worse]) for better, worse in self._pairs(self.order.better)]

    @property
    def trade_off_pairs(self) -> list[tuple[int, int]]:
        """The pairs in which each wins under some threat, those of the most robust first."""
        wins_somewhere = self.wins.any(0)
        places = np.argsort(self.ranked)
        return self._pairs(wins_somewhere & wins_somewhere.T & (places[:, None] < places))

    @property
    def leaders_trade_offs(self) -> list[tuple[int, int]]:
        return [pair for pair in self.trade_off_pairs if set(pair) <= set(self.leaders)]

    @property
    def unequal_pairs(self) -> list[tuple[int, int]]:
        return self._pairs(self.unequal & ~self.order.better)

    def trade_off(self, first: int, second: int) -> TradeOff:
        labels = [rates.label for rates in self.threats.rates]
        first_wins, second_wins = (_chosen(labels, self.wins[:, *pair]) for pair in ((first, second), (second, first)))
        return TradeOff(self.names[first], self.names[second], first_wins, second_wins)

    @property
    def misorders(self) -> list[Misorder]:
        """The misorders that noise explains, and then the others."""
        pairs = np.array(self._pairs(self.order.better), int).reshape(-1, 2)
        better, worse = pairs.T
        # What each attack adds to the better one's R over the worse one's, in the order that favours it least.
        versions = np.array([shares[:, better] - shares[:, worse] for shares in self.by_attack.shares])
        gaps = np.take_along_axis(versions, versions.sum(1).argmax(0)[None, None], 0)[0]
        wrong = gaps.sum(0) > -ROUNDING
        real = self.by_attack.wins[:, worse, better]
        noisy = (gaps > 0) & ~real
        explained = np.where(noisy, 0, gaps).sum(0) <= -ROUNDING
        misorders = []
        for chosen, causes, by_noise in ((wrong & explained, noisy, True), (wrong & ~explained, real, False)):
            if chosen.any():
                names = [(self.names[first], self.names[second]) for first, second in pairs[chosen]]
                attacks = np.asarray(causes[:, chosen].any(1))
                has_failed_tries = bool(self.by_attack.has_failed_tries[attacks].any())
                misorders.append(Misorder(names, _chosen(self.by_attack.labels, attacks), by_noise, has_failed_tries))
        return misorders

    @property
    def lead(self) -> float:
        """The least by which the first is ahead of all others on these samples. Failed tries can make it negative."""
        first, *others = self.ranked
        return float(self.leads[first, others].min())

    def samples_needed(self, samples: int, least_gap: float = 0) -> int | None:
        """How many samples should break a tie for first, at the measured gaps or `least_gap`. None if none would."""
        first, *rivals = self.leaders
        measured = self.leads[first, rivals]
        gaps = np.maximum(measured, least_gap)
        seed_margins = self.seed_margins[first, rivals]
        if (gaps <= seed_margins + ROUNDING).any():
            return None
        margins = self.order.bounds[first, rivals] + measured
        # The margins of seeds and of samples add in quadrature.
        remaining_gaps = np.sqrt(gaps**2 - seed_margins**2)
        sample_margins = np.sqrt(margins**2 - seed_margins**2)
        return max(samples_to_show(*pair, samples) for pair in zip(remaining_gaps, sample_margins, strict=True))

    def _pairs(self, chosen: Mask) -> list[tuple[int, int]]:
        ranked = self.ranked
        return [(ranked[row], ranked[column]) for row, column in np.argwhere(chosen[np.ix_(ranked, ranked)]).tolist()]


def pairwise_of_models(
    names: Sequence[str],
    attacks: Sequence[Rates],
    sequential: SequentialTest = FIXED_SIZE,
    threats: Threats | None = None,
) -> PairwiseTests | None:
    """Test each pair of models. None without an attack or a sample size. By default, each attack is a threat."""
    counted = [attack for attack in attacks if attack.enters_r]
    judged = [attack for attack in attacks if attack.enters_r or attack.verdict_only]
    uncertainties = [attack.uncertainty for attack in judged if attack.uncertainty]
    if not uncertainties:
        return None
    threats = threats or Threats(judged, outside_r=[attack.label for attack in judged if not attack.enters_r])
    low, failed = _success_and_failed(threats.rates)
    high = np.minimum(low + failed, 1)
    if threats.scores:
        equal = threats.equal_access([[index] for index in range(len(names))])
        order = paired_order(threats.scores, sequential, equal)
        alpha = sequential.alpha_per_look(shared_alpha(len(names), len(attacks)))
        attack_bounds = np.array([difference_bounds(attack.scores, alpha) for attack in counted if attack.scores])
        alpha = sequential.alpha_per_look(shared_alpha(len(names), len(threats.rates)))
        bounds = bounds_of_each(partial(paired_bounds, alpha), threats.scores, equal)
        leads, unequal = leads_and_unequal(_mean_rates, partial(paired_bounds, order.alpha), threats.scores, equal)
    else:
        order = unpaired_order(low, failed, uncertainties[0].samples)
        bounds = np.array([uncertainty.simultaneous for uncertainty in uncertainties])
        attack_bounds = bounds[[attack.enters_r for attack in judged]]
        leads, unequal = low.mean(0) - high.mean(0)[:, None], np.zeros_like(order.better)
    success, failed = _success_and_failed(counted)
    shares = [normalised(success), normalised(success + failed)]
    return PairwiseTests(
        names=list(names),
        threats=threats,
        low=low,
        high=high,
        order=order,
        wins=bounds < 0,
        leads=leads,
        unequal=unequal,
        by_attack=ByAttack([attack.label for attack in counted], shares, attack_bounds < 0, np.asarray(failed.any(1))),
        seed_margins=np.zeros_like(order.bounds),
    )


def leads_and_unequal(
    means: Callable[[Scores], Scores],
    upper_ends: Callable[[Sequence[Scores]], Floats],
    threats: Sequence[Scores],
    equal: Sequence[EqualAccess],
) -> tuple[Floats, Mask]:
    """Compute the fields of `PairwiseTests` by those names.

    Args:
        means: Gives the rate of each model or group, from scores shaped (model, sample).
        upper_ends: Gives the bounds of the verdict's test.
        threats: The scores of each threat.
        equal: The scores at equal access.
    """

    def gaps(scores: Sequence[Scores]) -> Floats:
        rates = means(mean_over_attacks(scores))
        return rates.high[:, None] - rates.low

    leads = -strictest(gaps, threats, equal)
    if not equal:
        return leads, np.zeros(leads.shape, bool)
    showed_less = np.any([second.pairs for second in equal], axis=0)
    vanishes = (gaps(threats) < -ROUNDING) & (leads <= ROUNDING)
    return leads, showed_less & (vanishes | (upper_ends(threats) < 0))


def _mean_rates(scores: Scores) -> Scores:
    return Scores(scores.low.mean(1), scores.high.mean(1))


def _success_and_failed(rates: Sequence[Rates]) -> tuple[Floats, Floats]:
    return np.array([each.success for each in rates]), np.array([each.failed for each in rates])


def _chosen(labels: Sequence[str], chosen: Mask) -> list[str]:
    return [label for label, is_chosen in zip(labels, chosen, strict=True) if is_chosen]
