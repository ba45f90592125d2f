"""The ranking: rates, R and pairwise differences with their intervals, from outcomes or from typed rates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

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

Row = dict[str, Any]
SATURATED_WITHIN = 0.01


@dataclass(frozen=True)
class Uncertainty:
    interval: tuple[Floats, Floats]
    # Upper bounds on rate i − rate j: at 95% each, and at 95% for all pairs and attacks together.
    pairwise: Floats
    simultaneous: Floats


@dataclass(frozen=True)
class Rates:
    """One attack's success rate per model."""

    label: str
    success: Floats
    failed: Floats
    uncertainty: Uncertainty | None
    enters_r: bool = True

    @classmethod
    def measured(cls, label: str, success: Floats, failed: Floats, scores: Scores, attacks: int) -> Self:
        simultaneous = difference_bounds(scores, shared_alpha(len(success), attacks))
        return cls(label, success, failed, Uncertainty(scores.interval(), difference_bounds(scores), simultaneous))

    @classmethod
    def typed(cls, label: str, success: Floats, samples: int | None, attacks: int) -> Self:
        if samples is None:
            return cls(label, success, np.zeros_like(success), None)
        uncertainty = Uncertainty(
            rate_interval(success * samples, success * samples, samples),
            # One pair involves two rates, however many models there are.
            unpaired_difference_bounds(success, samples, ALPHA * len(success) / 2),
            unpaired_difference_bounds(success, samples, ALPHA / attacks),
        )
        return cls(label, success, np.zeros_like(success), uncertainty)

    @property
    def flags(self) -> list[str]:
        """Reasons to distrust this attack's share of R."""
        if not self.enters_r:
            return ["not in R"]
        separates = self.uncertainty is None or len(self.success) == 1 or self.uncertainty.simultaneous.min() < 0
        saturated = self.success.min() >= 1 - SATURATED_WITHIN or self.success.max() <= SATURATED_WITHIN
        raised = {"within noise": not separates, "saturated": saturated, "attack failed": self.failed.any()}
        return [flag for flag, is_raised in raised.items() if is_raised]


def ranked_models(names: Sequence[str], attacks: Sequence[Rates]) -> list[Row]:
    """One row per model, in the order of `names`."""
    if not attacks:
        per_attack = ("P", "success_rate", "success_rate_interval", "attack_failed_rate")
        unranked: Row = {"R": 0.0, "R_interval": None, "rank": 1, "rank_interval": None}
        return [{"name": name, **unranked, **{key: {} for key in per_attack}} for name in names]
    shares = normalised([attack.success for attack in attacks])
    counted = [attack for attack in attacks if attack.enters_r]
    total = indicator([attack.success for attack in counted])
    # A failed attack is no evidence of robustness, so the rank assumes that it would have succeeded.
    pessimistic = indicator([attack.success + attack.failed for attack in counted])
    ranks = 1 + (pessimistic[:, None] > pessimistic + 1e-12).sum(1)
    rows: list[Row] = [
        {
            "name": name,
            "R": float(total[index]),
            "R_interval": None,
            "R_if_failures_succeed": float(pessimistic[index]),
            "rank": int(ranks[index]),
            "rank_interval": None,
            "P": {attack.label: float(share[index]) for attack, share in zip(attacks, shares, strict=True)},
            "success_rate": {attack.label: float(attack.success[index]) for attack in attacks},
            "success_rate_interval": {
                attack.label: attack.uncertainty and [float(end[index]) for end in attack.uncertainty.interval]
                for attack in attacks
            },
            "attack_failed_rate": {attack.label: float(attack.failed[index]) for attack in attacks},
        }
        for index, name in enumerate(names)
    ]
    if ranges := [normalised_range(each.uncertainty.simultaneous) for each in counted if each.uncertainty]:
        low, high = np.sum(ranges, axis=0)
        for row, *ends, best, worst in zip(rows, low.tolist(), high.tolist(), *rank_range(low, high), strict=True):
            row |= {"R_interval": ends, "rank_interval": [best, worst]}
    return rows


def differences(names: Sequence[str], attacks: Sequence[Rates]) -> list[Row]:
    """Each pair of models under each attack: the first one's success rate minus the second one's."""
    first, second = np.triu_indices(len(names), 1)
    rows = []
    for attack in attacks:
        if attack.uncertainty is None:
            continue
        single, joint = (
            np.column_stack([-bounds[second, first], bounds[first, second]]).tolist()
            for bounds in (attack.uncertainty.pairwise, attack.uncertainty.simultaneous)
        )
        gaps = (attack.success[first] - attack.success[second]).tolist()
        rows += [
            {
                "attack": attack.label,
                "first": names[one],
                "second": names[other],
                "difference": gap,
                "interval": interval,
                "simultaneous_interval": region,
                "separated": region[0] > 0 or region[1] < 0,
            }
            for one, other, gap, interval, region in zip(
                first.tolist(), second.tolist(), gaps, single, joint, strict=True
            )
        ]
    return rows


def success_bounds(model: Row, label: str) -> list[float]:
    """From the verified successes to those and the failed tries together."""
    rate = model["success_rate"][label]
    return [rate, min(1.0, rate + model["attack_failed_rate"][label])]


def in_rank_order(rows: Sequence[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (row["rank"], row["R"], row["name"]))


def verdict(rows: Sequence[Row]) -> str:
    """Whether the ranking is real, in a sentence."""
    if not rows[0]["success_rate"]:
        return "No attack has run, so there is no R. Corruptions enter it when named, as in attacks=[corruption.fog@3]."
    if len(rows) == 1:
        return "R compares models, and one model alone has R = 0. Add another."
    if doubted := sum(any(row.get("doubts", {}).values()) for row in rows):
        caveat = f"Masking checks put rates of {doubted} of the {len(rows)} models in doubt; see the warnings."
        return f"{caveat} Taken as measured: {_as_measured(rows)}"
    return _as_measured(rows)


def _as_measured(rows: Sequence[Row]) -> str:
    if rows[0]["R_interval"] is None:
        return "Whether this ranking is real cannot be told without the sample size. Add protocol.samples=N."
    pairs = len(rows) * (len(rows) - 1) // 2
    settled = sum(row["rank_interval"][0] - 1 for row in rows)
    if settled == pairs:
        return "The ranking is real for these trained models: no two intervals of R overlap."
    if not settled:
        return "The ranking is not established: all intervals of R overlap, so noise could give another order."
    leader = next((row["name"] for row in rows if row["rank_interval"] == [1, 1]), None)
    lead = f" {leader} is the most robust." if leader else ""
    return f"The ranking is partly established: R orders {settled} of {pairs} pairs beyond noise.{lead}"
