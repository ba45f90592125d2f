"""The verdict: which model or group is more robust, and what speaks against taking that at face value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import Self

from harness.analysis.rank.groups import Grouping, mean_ends
from harness.analysis.rank.pairwise import PairwiseTests
from harness.analysis.rank.pools import Accuracy
from harness.stats.estimates import Bounds, mean_bounds


@dataclass(frozen=True)
class Profile:
    """What the verdict must know of a model or group beyond its success rates."""

    # The hashes of its models. Two names with the same hashes are one contender.
    hashes: frozenset[str]
    clean_accuracy: Bounds
    # The mean over the threats.
    robust_accuracy: Bounds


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

    @classmethod
    def on_models(cls, pairwise: PairwiseTests | None, accuracy: Accuracy) -> Self:
        if pairwise is None or len(pairwise.names) == 1:
            return cls(None)
        profiles = [_profile(accuracy, [index]) for index in range(len(pairwise.names))]
        return cls(pairwise, profiles, *_sample_sizes(accuracy))

    @classmethod
    def on_groups(cls, grouping: Grouping, accuracy: Accuracy) -> Self:
        pairwise = grouping.pairwise
        if pairwise is None:
            return cls(None)
        profiles = [_profile(accuracy, grouping.seeds.members[name]) for name in pairwise.names]
        settings = {group.name: group.settings for group in grouping.groups}
        tested = [settings[name] for name in pairwise.names]
        contrasts = {key: found for key in grouping.keys if (found := _contrast(key, tested, pairwise))}
        return cls(pairwise, profiles, *_sample_sizes(accuracy), contrasts)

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

    @property
    def more_accurate_rival(self) -> int | None:
        """The index of a rival whose robust accuracy is above the winner's, because of the winner's clean errors."""
        if not (self.pairwise and self.profiles and len(self.pairwise.leaders) == 1):
            return None
        winner = self.profiles[self.pairwise.leaders[0]]
        rivals = [
            index
            for index, other in enumerate(self.profiles)
            if other.robust_accuracy[0] > winner.robust_accuracy[1]
            and other.clean_accuracy[0] > winner.clean_accuracy[1]
        ]
        return max(rivals, key=lambda index: self.profiles[index].robust_accuracy, default=None)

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
    )


def _contrast(key: str, settings: Sequence[Mapping[str, str]], pairwise: PairwiseTests) -> Contrast | None:
    """Set the groups with these `settings` against each other. None unless the key varies under all the others."""
    others = [[value for name, value in group.items() if name != key] for group in settings]
    pairs = [pair for pair in permutations(range(len(settings)), 2) if others[pair[0]] == others[pair[1]]]
    covers_all = {first for first, _ in pairs} == set(range(len(settings)))
    others_vary = any(other != others[0] for other in others)
    return Contrast(pairwise, [group[key] for group in settings], pairs) if covers_all and others_vary else None
