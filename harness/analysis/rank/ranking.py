"""The ranking: rates, R and pairwise differences with their intervals, from outcomes or from typed rates."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Self, TypeVar

import numpy as np

from harness.analysis.json_keys import NOT_IN_JSON
from harness.stats.estimates import Bounded, Bounds, Interval, pairs
from harness.stats.indicator import indicator, normalised, normalised_range, rank_range
from harness.stats.intervals import (
    ALPHA,
    Floats,
    Scores,
    difference_bounds,
    rate_interval,
    shared_alpha,
    unpaired_difference_bounds,
)
from harness.stats.ordering import Order

SATURATED_WITHIN = 0.01


class Flag(StrEnum):
    """A reason to distrust an attack's share of R. The values are those that reports hold."""

    WITHIN_NOISE = "within noise"
    SATURATED = "saturated"
    ATTACK_FAILED = "attack failed"
    NOT_IN_R = "not in R"
    # Beside NOT_IN_R, for an attack that the verdict counts all the same.
    IN_VERDICT = "in the verdict"


@dataclass(frozen=True)
class Uncertainty:
    interval: tuple[Floats, Floats]
    # Upper bounds on rate i − rate j: at 95% each, and at 95% for all pairs and attacks together.
    pairwise: Floats
    simultaneous: Floats
    samples: int


@dataclass(frozen=True)
class Rates:
    """The success rate per model of one attack, or of all the tries within one threat."""

    label: str
    success: Floats
    failed: Floats
    uncertainty: Uncertainty | None
    enters_r: bool = True
    # None for a table of rates, which does not say what happened to each sample.
    scores: Scores | None = None
    # Whether the verdict counts it although R does not.
    verdict_only: bool = False

    @classmethod
    def measured(cls, label: str, success: Floats, failed: Floats, scores: Scores, attacks: int) -> Self:
        simultaneous = difference_bounds(scores, shared_alpha(len(success), attacks))
        uncertainty = Uncertainty(scores.interval(), difference_bounds(scores), simultaneous, scores.low.shape[1])
        return cls(label, success, failed, uncertainty, scores=scores)

    @classmethod
    def typed(cls, label: str, success: Floats, samples: int | None, attacks: int) -> Self:
        if samples is None:
            return cls(label, success, np.zeros_like(success), None)
        uncertainty = Uncertainty(
            rate_interval(success * samples, success * samples, samples),
            # One pair involves two rates, however many models there are.
            unpaired_difference_bounds(success, samples, ALPHA * len(success) / 2),
            unpaired_difference_bounds(success, samples, ALPHA / attacks),
            samples,
        )
        return cls(label, success, np.zeros_like(success), uncertainty)

    @classmethod
    def of_scores(cls, label: str, scores: Scores) -> Self:
        return cls(label, scores.low.mean(1), (scores.high - scores.low).mean(1), None, scores=scores)

    @property
    def flags(self) -> list[Flag]:
        if not self.enters_r:
            return [Flag.NOT_IN_R, Flag.IN_VERDICT] if self.verdict_only else [Flag.NOT_IN_R]
        flags = []
        if self.uncertainty and len(self.success) > 1 and self.uncertainty.simultaneous.min() >= 0:
            flags.append(Flag.WITHIN_NOISE)
        if self.success.min() >= 1 - SATURATED_WITHIN or self.success.max() <= SATURATED_WITHIN:
            flags.append(Flag.SATURATED)
        if self.failed.any():
            flags.append(Flag.ATTACK_FAILED)
        return flags


@dataclass(frozen=True, kw_only=True)
class ModelRow:
    """A model's place in the ranking. The mappings are by an attack's label. The defaults stand for no attack."""

    name: str
    R: float = 0.0
    R_interval: Interval | None = None
    # None where no attack has run.
    R_if_failures_succeed: float | None = None
    rank: int = 1
    rank_interval: tuple[int, int] | None = None
    # The share that any try broke, averaged over the threats. It decides the verdict and the possible ranks.
    mean_success_rate: Bounded | None = None
    possible_ranks: tuple[int, int] | None = None
    P: dict[str, float] = field(default_factory=dict)
    success_rate: dict[str, float] = field(default_factory=dict)
    success_rate_interval: dict[str, Interval | None] = field(default_factory=dict)
    attack_failed_rate: dict[str, float] = field(default_factory=dict)
    # Whether a masking check fired in a threat that no strong attack has settled.
    in_doubt: Annotated[bool, NOT_IN_JSON] = False

    def success_bounds(self, label: str) -> Bounds:
        """The success rate, from the verified successes alone up to those and the failed tries together."""
        rate = self.success_rate[label]
        return rate, min(1.0, rate + self.attack_failed_rate[label])

    def warnings_on(self, label: str) -> list[str]:
        """The masking checks that fired on this attack. A table of rates has none."""
        return []

    def has_warnings_on_all(self, labels: Sequence[str]) -> bool:
        return bool(labels) and all(self.warnings_on(label) for label in labels)

    @property
    def has_warnings(self) -> bool:
        return any(self.warnings_on(label) for label in self.success_rate)


@dataclass(frozen=True)
class DifferenceRow:
    """The first model's success rate minus the second one's."""

    attack: str
    first: str
    second: str
    difference: float
    interval: Interval
    # This interval holds for all pairs and attacks at once.
    simultaneous_interval: Interval
    separated: bool


Row = TypeVar("Row", bound=ModelRow)


def ranked_models(
    names: Sequence[str], attacks: Sequence[Rates], order: Order | None = None, threats: Sequence[Rates] = ()
) -> list[ModelRow]:
    """Make one row a model, in the order of `names`.

    `order` gives their possible ranks, and `threats` their means. By default, each attack is a threat of its own.
    """
    if not attacks:
        return [ModelRow(name=name) for name in names]
    shares = normalised([attack.success for attack in attacks])
    counted = [attack for attack in attacks if attack.enters_r]
    threats = threats or [attack for attack in attacks if attack.enters_r or attack.verdict_only]
    total = indicator([attack.success for attack in counted])
    # A failed attack is no evidence of robustness, so the rank assumes that it would have succeeded.
    pessimistic = indicator([attack.success + attack.failed for attack in counted])
    ranks = 1 + (pessimistic[:, None] > pessimistic + 1e-12).sum(1)

    intervals: Sequence[Interval | None] = [None] * len(names)
    rank_intervals: Sequence[tuple[int, int] | None] = [None] * len(names)
    ranges = [normalised_range(attack.uncertainty.simultaneous) for attack in counted if attack.uncertainty]
    if ranges:
        low, high = np.sum(ranges, axis=0)
        intervals = pairs(low, high)
        rank_intervals = list(zip(*rank_range(low, high), strict=True))
    possible_ranks = order.possible_ranks if order else [None] * len(names)
    return [
        ModelRow(
            name=name,
            R=float(total[index]),
            R_interval=intervals[index],
            R_if_failures_succeed=float(pessimistic[index]),
            rank=int(ranks[index]),
            rank_interval=rank_intervals[index],
            mean_success_rate=_mean_success(threats, index),
            possible_ranks=possible_ranks[index],
            P={attack.label: float(share[index]) for attack, share in zip(attacks, shares, strict=True)},
            success_rate={attack.label: float(attack.success[index]) for attack in attacks},
            success_rate_interval={attack.label: _success_interval(attack, index) for attack in attacks},
            attack_failed_rate={attack.label: float(attack.failed[index]) for attack in attacks},
        )
        for index, name in enumerate(names)
    ]


def in_rank_order(rows: Sequence[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (row.rank, row.R, row.name))


def differences(names: Sequence[str], attacks: Sequence[Rates]) -> list[DifferenceRow]:
    """Compare each pair of models under each attack whose sample size is known."""
    first, second = np.triu_indices(len(names), 1)
    named_pairs = [(names[one], names[other]) for one, other in zip(first.tolist(), second.tolist(), strict=True)]
    rows = []
    for attack in attacks:
        if attack.uncertainty is None:
            continue
        pairwise = attack.uncertainty.pairwise
        simultaneous = attack.uncertainty.simultaneous
        gaps = (attack.success[first] - attack.success[second]).tolist()
        intervals = pairs(-pairwise[second, first], pairwise[first, second])
        joint_intervals = pairs(-simultaneous[second, first], simultaneous[first, second])
        for (one, other), gap, interval, joint in zip(named_pairs, gaps, intervals, joint_intervals, strict=True):
            rows.append(DifferenceRow(attack.label, one, other, gap, interval, joint, excludes_zero(joint)))
    return rows


def excludes_zero(interval: Interval) -> bool:
    return interval[0] > 0 or interval[1] < 0


def _mean_success(attacks: Sequence[Rates], index: int) -> Bounded:
    verified = float(np.mean([attack.success[index] for attack in attacks]))
    failed = float(np.mean([attack.failed[index] for attack in attacks]))
    return Bounded(verified, (verified, min(1.0, verified + failed)))


def _success_interval(attack: Rates, index: int) -> Interval | None:
    if attack.uncertainty is None:
        return None
    low, high = attack.uncertainty.interval
    return float(low[index]), float(high[index])
