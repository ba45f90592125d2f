"""What the tests say of models, or of groups of them. `verdict.py` puts it into words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.analysis.ranking import Rates
from harness.stats.indicator import normalised
from harness.stats.intervals import Floats, difference_bounds, shared_alpha
from harness.stats.looks import ONE_LOOK, Looks
from harness.stats.ordering import Mask, Order, paired_order, samples_to_show, unpaired_order

# Sums of rates that are equal can differ by rounding.
ROUNDING = 1e-12


@dataclass(frozen=True)
class TradeOff:
    first: str
    second: str
    # The attacks under which each is more robust than the other, beyond noise.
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


@dataclass(frozen=True)
class Standings:
    names: list[str]
    # Of the attacks that enter R.
    labels: list[str]
    # The bounds of the success rates, shaped (attack, name).
    low: Floats
    high: Floats
    # P, shaped (attack, name), for each way in which a report orders by R.
    shares: list[Floats]
    order: Order
    # `wins[attack, i, j]` says that i is more robust than j under that attack alone.
    wins: Mask
    # The part of each pair's margin that comes from training seeds, and that more samples leave as it is.
    seed_margins: Floats

    @property
    def mean_low(self) -> Floats:
        return self.low.mean(0)

    @property
    def mean_high(self) -> Floats:
        return self.high.mean(0)

    @property
    def ranked(self) -> list[int]:
        """By the mean success rate, with failed tries as successes."""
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
        """Each pair once, those of the most robust first."""
        wins_somewhere = self.wins.any(0)
        places = np.argsort(self.ranked)
        return self._pairs(wins_somewhere & wins_somewhere.T & (places[:, None] < places))

    def trade_off(self, first: int, second: int) -> TradeOff:
        first_wins = self._labels(self.wins[:, first, second])
        return TradeOff(self.names[first], self.names[second], first_wins, self._labels(self.wins[:, second, first]))

    @property
    def misorders(self) -> list[Misorder]:
        """Those that noise explains, and then the others."""
        pairs = np.array(self._pairs(self.order.better), int).reshape(-1, 2)
        better, worse = pairs.T
        # What each attack adds to the better one's R over the worse one's, in the order that favours it least.
        versions = np.array([shares[:, better] - shares[:, worse] for shares in self.shares])
        gaps = np.take_along_axis(versions, versions.sum(1).argmax(0)[None, None], 0)[0]
        wrong = gaps.sum(0) > -ROUNDING
        real = self.wins[:, worse, better]
        noisy = (gaps > 0) & ~real
        explained = np.where(noisy, 0, gaps).sum(0) <= -ROUNDING
        misorders = []
        for chosen, causes, by_noise in ((wrong & explained, noisy, True), (wrong & ~explained, real, False)):
            if chosen.any():
                names = [(self.names[first], self.names[second]) for first, second in pairs[chosen]]
                misorders.append(Misorder(names, self._labels(np.asarray(causes[:, chosen].any(1))), by_noise))
        return misorders

    @property
    def lead(self) -> float:
        """The least by which the first is ahead of all others on these samples. Failed tries can make it negative."""
        first, *others = self.ranked
        return float(self.mean_low[others].min() - self.mean_high[first])

    def samples_needed(self, samples: int, least_gap: float = 0) -> int | None:
        """How many should break a tie for first, given the gaps as measured or `least_gap`. None if none would."""
        first, *rivals = self.leaders
        measured = self.mean_low[rivals] - self.mean_high[first]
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

    def _labels(self, chosen: Mask) -> list[str]:
        return [label for label, is_chosen in zip(self.labels, chosen, strict=True) if is_chosen]


def model_standings(names: Sequence[str], attacks: Sequence[Rates], looks: Looks = ONE_LOOK) -> Standings | None:
    """None without an attack, or without the number of samples."""
    counted = [attack for attack in attacks if attack.enters_r]
    uncertainties = [attack.uncertainty for attack in counted if attack.uncertainty]
    if not uncertainties:
        return None
    success = np.array([attack.success for attack in counted])
    failed = np.array([attack.failed for attack in counted])
    if scores := [attack.scores for attack in counted if attack.scores]:
        order = paired_order(scores, looks)
        alpha = looks.alpha_per_look(shared_alpha(len(names), len(attacks)))
        bounds = [difference_bounds(attack_scores, alpha) for attack_scores in scores]
    else:
        order = unpaired_order(success, failed, uncertainties[0].samples)
        bounds = [uncertainty.simultaneous for uncertainty in uncertainties]
    return Standings(
        names=list(names),
        labels=[attack.label for attack in counted],
        low=success,
        high=np.minimum(success + failed, 1),
        shares=[normalised(success), normalised(success + failed)],
        order=order,
        wins=np.array(bounds) < 0,
        seed_margins=np.zeros_like(order.bounds),
    )
