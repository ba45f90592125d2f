"""The verdict: which model or group is more robust, and what speaks against taking that at face value."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations
from typing import Self

import numpy as np

from harness.analysis.rank.groups import Grouping, mean_ends
from harness.analysis.rank.pairwise import ROUNDING, PairwiseTests
from harness.analysis.rank.pools import Accuracy, Pool
from harness.analysis.rank.success import brackets
from harness.stats.estimates import Bounds, mean_bounds
from harness.stats.intervals import Floats

# The indices of a model or group, or of the groups that share one value of a key.
Side = list[int]


@dataclass(frozen=True)
class Profile:
    """What the verdict must know of a model or group beyond its success rates."""

    # The hashes of its models. Two names with the same hashes are one contender.
    hashes: frozenset[str]
    clean_accuracy: Bounds
    # The mean over the threats.
    robust_accuracy: Bounds
    # Whether its models were trained on attacked inputs, as far as their recipes tell.
    adversarially_trained: frozenset[bool]


@dataclass(frozen=True)
class Lead:
    """An established lead over all rivals, of which the closest comes first."""

    ahead: Side
    rivals: list[Side]
    size: float
    # Set where the lead is that of one key's value, while the other keys are held fixed.
    key: str | None = None


@dataclass(frozen=True)
class ProvedOrder:
    """In this pool, the proved accuracy of the better one lies above the unbroken accuracy of the worse."""

    better: int
    worse: int
    pool: Pool
    # Whether the same holds on the verdict's samples. Those of an accuracy include the clean errors.
    is_on_verdicts_samples: bool


@dataclass(frozen=True)
class OpenShare:
    """The share of the verdict's samples that a solver has left neither proved safe nor broken."""

    contender: int
    pool: Pool
    share: float


@dataclass(frozen=True)
class Contrast:
    """The groups that differ in one key only, set against each other. This adds no test, so it adds no error."""

    pairwise: PairwiseTests
    # Each group's value of the key, in the order of `pairwise.names`.
    values: list[str]
    # The indices of such groups, each pair in both orders.
    pairs: list[tuple[int, int]]

    @property
    def winner(self) -> str | None:
        """The value that is established ahead of the others, wherever the key varies."""
        better = self.pairwise.order.better
        behind = {worse for first, worse in self.pairs if better[first, worse]}
        unbeaten = {self.values[index] for index, _ in self.pairs if index not in behind}
        if len(unbeaten) != 1:
            return None
        (value,) = unbeaten
        return value if all(better[pair] for pair in self._pairs_of(value)) else None

    def rivals(self, value: str) -> list[str]:
        return list(dict.fromkeys(self.values[rival] for _, rival in self._pairs_of(value)))

    def smallest_lead(self, value: str) -> float:
        return float(min(self.pairwise.leads[pair] for pair in self._pairs_of(value)))

    def lead(self, key: str) -> Lead | None:
        if (winner := self.winner) is None:
            return None
        closest_first = sorted(self._pairs_of(winner), key=lambda pair: self.pairwise.leads[pair])
        ahead, *rivals = (
            [index for index, own in enumerate(self.values) if own == value]
            for value in dict.fromkeys([winner, *(self.values[rival] for _, rival in closest_first)])
        )
        return Lead(ahead, rivals, self.smallest_lead(winner), key)

    @property
    def is_open(self) -> bool:
        """Whether no pair is ordered."""
        withheld = self.pairwise.withheld
        ordered = self.pairwise.order.better if withheld is None else self.pairwise.order.better | withheld
        return not any(ordered[pair] for pair in self.pairs)

    @property
    def widest_gap(self) -> float:
        """The largest difference that remains possible."""
        return min(1.0, float(max(self.pairwise.order.bounds[pair] for pair in self.pairs)))

    def _pairs_of(self, value: str) -> list[tuple[int, int]]:
        return [(first, rival) for first, rival in self.pairs if self.values[first] == value]


@dataclass(frozen=True)
class Verdict:
    # None where nothing could be tested.
    pairwise: PairwiseTests | None
    # One for each name of `pairwise`. A table of rates has none.
    profiles: Sequence[Profile] = ()
    # How many samples the test has, and about how many the data could give it. None for a table of rates.
    samples: int | None = None
    samples_available: int | None = None
    # With several keys: what each key does while the others are held fixed.
    contrasts: Mapping[str, Contrast] = field(default_factory=dict)
    # Those of the most robust come first.
    proved_order: Sequence[ProvedOrder] = ()
    open_shares: Sequence[OpenShare] = ()

    @classmethod
    def on_models(cls, pairwise: PairwiseTests | None, accuracy: Accuracy) -> Self:
        if pairwise is None or len(pairwise.names) == 1:
            return cls(None)
        units = [[index] for index in range(len(pairwise.names))]
        profiles = [_profile(accuracy, unit) for unit in units]
        return cls(pairwise, profiles, *_sample_sizes(accuracy), {}, *_proofs(accuracy, pairwise, units))

    @classmethod
    def on_groups(cls, grouping: Grouping, accuracy: Accuracy) -> Self:
        pairwise = grouping.pairwise
        if pairwise is None:
            return cls(None)
        units = [grouping.seeds.members[name] for name in pairwise.names]
        profiles = [_profile(accuracy, unit) for unit in units]
        settings = {group.name: group.settings for group in grouping.groups}
        tested = [settings[name] for name in pairwise.names]
        contrasts = {key: found for key in grouping.keys if (found := _contrast(key, tested, pairwise))}
        return cls(pairwise, profiles, *_sample_sizes(accuracy), contrasts, *_proofs(accuracy, pairwise, units))

    @property
    def established(self) -> list[tuple[str, str]]:
        """The (better, worse) pairs that are ordered beyond noise."""
        return self.pairwise.established if self.pairwise else []

    @property
    def leaders(self) -> list[str]:
        """The winner, or those that tie for first. Nobody does while false positives could explain a lead."""
        return self.pairwise.leader_names if self.pairwise and not self.pairwise.withheld_pairs else []

    @property
    def is_open(self) -> bool:
        """Whether there is a tie for first that more samples could break. They do not make up for unequal access."""
        if self.pairwise is None:
            return False
        first, *rivals = self.pairwise.leaders
        lacks_equal_access = self.pairwise.threats.lacking_equal_access and self.pairwise.unequal[first, rivals].any()
        return bool(rivals) and not lacks_equal_access and not self._is_at_unequal_rates

    @property
    def _is_at_unequal_rates(self) -> bool:
        """Whether a leader catches more than another and flags more too, or nothing can tell what it flags."""
        tests = self.pairwise.false_positives if self.pairwise else None
        pairs = self.pairwise.withheld_pairs if self.pairwise else []
        return tests is not None and any(tests.higher[pair] or not tests.samples for pair in pairs)

    @cached_property
    def lead(self) -> Lead | None:
        """The winner's lead. Where groups tie for first, it is the largest that one value of a key has."""
        pairwise = self.pairwise
        if pairwise is None or pairwise.withheld_pairs:
            return None
        if len(pairwise.leaders) == 1:
            (winner,) = pairwise.leaders
            rivals = sorted((index for index in pairwise.ranked if index != winner), key=pairwise.mean_low.__getitem__)
            return Lead([winner], [[rival] for rival in rivals], pairwise.lead)
        leads = filter(None, (contrast.lead(key) for key, contrast in self.contrasts.items()))
        return max(leads, key=lambda lead: lead.size, default=None)

    def clean_accuracy(self, side: Side) -> Bounds:
        return mean_ends([self.profiles[index].clean_accuracy for index in side])

    def robust_accuracy(self, side: Side) -> Bounds:
        return mean_ends([self.profiles[index].robust_accuracy for index in side])

    @property
    def more_accurate_rival(self) -> Side | None:
        """A rival whose robust accuracy is above the leader's, because of the leader's clean errors."""
        if not (self.lead and self.profiles):
            return None
        figures = (self.clean_accuracy, self.robust_accuracy)
        ahead = self.lead.ahead
        rivals = [rival for rival in self.lead.rivals if all(figure(rival)[0] > figure(ahead)[1] for figure in figures)]
        return max(rivals, key=self.robust_accuracy, default=None)

    @property
    def proved_pairs(self) -> list[tuple[int, int]]:
        """The (better, worse) pairs that no attack can reverse on the verdict's samples, in some threat."""
        pairs = ((each.better, each.worse) for each in self.proved_order if each.is_on_verdicts_samples)
        return list(dict.fromkeys(pairs))

    @property
    def widest_open_share(self) -> OpenShare | None:
        """The most that is open of a leader, unless one is proved to be ahead of all others in that threat."""
        if self.pairwise is None:
            return None
        proved = Counter((each.better, each.pool.name) for each in self.proved_order if each.is_on_verdicts_samples)
        leaders, rivals = self.pairwise.leaders, len(self.pairwise.names) - 1
        shares = [each for each in self.open_shares if all(proved[one, each.pool.name] < rivals for one in leaders)]
        return max((each for each in shares if each.contender in leaders), key=lambda each: each.share, default=None)

    @property
    def leaders_are_one_model(self) -> bool:
        leaders = self.pairwise.leaders if self.pairwise and self.profiles else []
        return len({self.profiles[index].hashes for index in leaders}) == 1


def _sample_sizes(accuracy: Accuracy) -> tuple[int, int]:
    evidence = accuracy.evidence
    if evidence.evaded:
        return evidence.prefix, evidence.first_run.test_size
    return len(evidence.common), evidence.common_available


def _profile(accuracy: Accuracy, members: Sequence[int]) -> Profile:
    evidence = accuracy.evidence
    held = [pool.survived for pool in accuracy.of(evidence.verdict_columns)]
    return Profile(
        frozenset(evidence.models[index].hash for index in members),
        mean_ends([mean_bounds(accuracy.clean[index]) for index in members]),
        mean_ends([mean_bounds(scores[index]) for scores in held for index in members]),
        frozenset(
            bool(recipe and recipe.pgd_eps) for recipe in (evidence.models[index].spec.train for index in members)
        ),
    )


def _proofs(
    accuracy: Accuracy, pairwise: PairwiseTests, units: Sequence[Sequence[int]]
) -> tuple[list[ProvedOrder], list[OpenShare]]:
    """Find the pairs that no attack can reverse, and what is open. A recall that false positives buy orders nothing."""

    def of_units(*shares: Floats) -> list[Floats]:
        return [np.array([share[list(unit)].mean() for unit in units]) for share in shares]

    orders, open_shares, tests, evidence = [], [], pairwise.false_positives, accuracy.evidence
    for pool, tested in zip(accuracy.of(evidence.verdict_columns), pairwise.threats.pools, strict=True):
        has_proofs = np.array(list(map(pool.has_proofs, evidence.models)))
        if not has_proofs.any():
            continue
        proved, unbroken = of_units(pool.proved.low.mean(1), pool.survived.high.mean(1))
        is_above = (proved[:, None] > unbroken + ROUNDING) & (tests.allows if tests else True)
        proved, unbroken, met_solver = of_units(*brackets(tested), has_proofs)
        for better, worse in np.argwhere(is_above).tolist():
            orders.append(ProvedOrder(better, worse, pool, bool(proved[better] > unbroken[worse] + ROUNDING)))
        gaps = np.where(met_solver, unbroken - proved, 0).tolist()
        open_shares += [OpenShare(index, pool, gap) for index, gap in enumerate(gaps) if gap > ROUNDING]
    places = np.argsort(pairwise.ranked)
    orders.sort(key=lambda each: (*sorted(places[[each.better, each.worse]]), places[each.better]))
    return orders, open_shares


def _contrast(key: str, settings: Sequence[Mapping[str, str]], pairwise: PairwiseTests) -> Contrast | None:
    """Set the groups with these `settings` against each other. None unless the key varies under all the others."""
    others = [[value for name, value in group.items() if name != key] for group in settings]
    pairs = [pair for pair in permutations(range(len(settings)), 2) if others[pair[0]] == others[pair[1]]]
    covers_all = {first for first, _ in pairs} == set(range(len(settings)))
    others_vary = any(other != others[0] for other in others)
    return Contrast(pairwise, [group[key] for group in settings], pairs) if covers_all and others_vary else None
