"""Groups of models, such as frameworks: their means, their differences, and lines along a number such as the epoch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harness.analysis.checks.confounds import OtherSettings
from harness.analysis.checks.equal_access import showed_less
from harness.analysis.rank.effects import EffectRow, Groups, Seeds, effect_rows, indices_by_value, pairwise_of_groups
from harness.analysis.rank.false_positives import false_positives_of
from harness.analysis.rank.pairwise import PairwiseTests
from harness.analysis.rank.pools import Accuracy
from harness.analysis.rank.ranking import ModelRow, Rates
from harness.analysis.rank.success import Threats
from harness.analysis.select.evidence import Evidence
from harness.analysis.select.groups import UNSET, group_name, is_quantity, joined, spoken_name, trainings, value_order
from harness.stats.effects import group_interval
from harness.stats.estimates import Bounded, Bounds, Estimate, Interval, NoEstimate, mean_bounds
from harness.stats.false_positives import FalsePositiveTests
from harness.stats.intervals import Scores
from harness.stats.ordering import Mask, mean_over_attacks
from harness.stats.sequential import FIXED_SIZE, SequentialTest
from harness.store.records.models import StoredModel

# By a model's name and an attack's label.
Medians = Mapping[tuple[str, str], float]
ONLY_LINE = "all"


@dataclass(frozen=True)
class GroupRow:
    """Means and standard deviations over a group's models. The mappings are by an attack's label."""

    name: str
    # The group's value of each key that forms the groups.
    settings: dict[str, str]
    members: list[str]
    R: float
    R_std: float | None
    # The members' intervals hold all at once, so their mean is an interval for the mean.
    R_interval: Interval
    # The mean over the group's seeds and the threats.
    mean_success_rate: Bounded
    possible_ranks: tuple[int, int]
    success_rate: dict[str, float]
    success_rate_bounds: dict[str, Bounds]
    success_rate_std: dict[str, float | None]
    median_perturbation: dict[str, float]
    median_perturbation_std: dict[str, float | None]
    # These are by a threat's name, under all its attacks.
    robust_accuracy: dict[str, float]
    robust_accuracy_bounds: dict[str, Bounds]
    robust_accuracy_std: dict[str, float | None]
    # Under `evade`.
    false_positive_rate: Estimate | NoEstimate


@dataclass(frozen=True)
class LineRow:
    """One point of a line. The interval of each figure is its band."""

    line: str
    # The numeric key, and its value here.
    key: str
    x: float
    group: str
    attack: str
    seeds: int
    success_rate: Estimate
    clean_accuracy: Estimate
    # Under this attack alone.
    robust_accuracy: Estimate


@dataclass(frozen=True)
class Grouping:
    # The settings or tags that form the groups.
    keys: tuple[str, ...]
    # In the order of R.
    groups: list[GroupRow]
    seeds: Seeds
    effects: list[EffectRow]
    # The tests of the groups that have several seeds, if there are two.
    pairwise: PairwiseTests | None
    lines: list[LineRow]
    other_settings: OtherSettings
    # See `equal_access.showed_less`, by an attack's label.
    showed_less: dict[str, Mask]
    # Under `evade`, in the order of `seeds.members`.
    false_positives: FalsePositiveTests | None

    @property
    def key(self) -> str:
        return joined(self.keys)

    @cached_property
    def spoken_names(self) -> dict[str, str]:
        return {group.name: spoken_name(group.settings) for group in self.groups}

    def is_unequal(self, effect: EffectRow) -> bool:
        """Whether the attack saw less of the group that it broke less."""
        members = (self.seeds.members[name] for name in effect.better_and_worse)
        return bool(self.showed_less[effect.attack][np.ix_(*members)].any())

    def may_flag_more(self, effect: EffectRow) -> bool:
        """Whether false positives could explain that the attack broke one group less."""
        better, worse = map(list(self.seeds.members).index, effect.better_and_worse)
        return self.false_positives is not None and not self.false_positives.allows[better, worse]

    def is_ordered(self, effect: EffectRow) -> bool:
        """Whether the verdict orders the two groups, either way."""
        return bool({(effect.first, effect.second), (effect.second, effect.first)} & self._established)

    @cached_property
    def _established(self) -> set[tuple[str, str]]:
        return set(self.pairwise.established if self.pairwise else ())


def group_models(
    keys: Sequence[str],
    evidence: Evidence,
    rows: Sequence[ModelRow],
    attacks: Sequence[Rates],
    threats: Threats,
    medians: Medians,
    accuracy: Accuracy,
    sequential: SequentialTest = FIXED_SIZE,
) -> Grouping:
    """Group the models by the settings `keys`. `rows` and each attack's rates are in the order of the evidence."""
    models = evidence.models
    settings = [{key: model.settings.get(key, UNSET) for key in keys} for model in models]
    groups = indices_by_value(list(map(group_name, settings)), range(len(models)))
    values = {name: settings[indices[0]] for name, indices in groups.items()}
    starts = _starts(groups, models)
    seeds = Seeds(groups, starts)
    scores = {attack.label: attack.scores for attack in attacks if attack.scores}
    effects = effect_rows(groups, starts, scores, sequential)
    counted = {attack.label: scores[attack.label] for attack in attacks if attack.enters_r}
    shares = np.array([[row.P[label] for row in rows] for label in counted])
    group_shares = {name: shares[:, indices].mean(1) for name, indices in groups.items()}
    pairwise = pairwise_of_groups(seeds, counted, group_shares, effects, sequential, threats)
    if pairwise:
        pairwise = pairwise.guarded(false_positives_of(evidence, [groups[name] for name in pairwise.names]))
    means = seeds.averaged(mean_over_attacks(threats.scores))
    flagged = seeds.averaged(evidence.flagged)
    ranks = _possible_ranks(groups, pairwise)
    group_rows = [
        _group_row(
            values[name],
            [rows[index] for index in indices],
            medians,
            {pool.name: [mean_bounds(pool.survived[index]) for index in indices] for pool in accuracy.pools},
            mean_bounds(means[name]),
            ranks[name],
            flagged[name],
        )
        for name, indices in groups.items()
    ]
    # As for models, a failed try is no evidence of robustness.
    pessimistic = {
        name: sum(rows[i].R_if_failures_succeed or 0 for i in ids) / len(ids) for name, ids in groups.items()
    }
    members = {name: [models[index] for index in indices] for name, indices in groups.items()}
    return Grouping(
        keys=tuple(keys),
        groups=sorted(group_rows, key=lambda group: (pessimistic[group.name], group.R)),
        seeds=seeds,
        effects=effects,
        pairwise=pairwise,
        lines=_line_rows(values, seeds, scores, accuracy),
        other_settings=OtherSettings.of(members, keys),
        showed_less={column.choice.label: showed_less(evidence, [column]) for column in evidence.columns},
        false_positives=false_positives_of(evidence, list(groups.values())),
    )


def _starts(groups: Groups, models: Sequence[StoredModel]) -> list[str]:
    """The name of each model's training."""
    starts: dict[int, str] = {}
    for indices in groups.values():
        starts.update(zip(indices, trainings([models[index] for index in indices]), strict=True))
    return [starts[index] for index in range(len(models))]


def _possible_ranks(groups: Groups, pairwise: PairwiseTests | None) -> dict[str, tuple[int, int]]:
    """A group with one seed could have any rank."""
    ranks = dict.fromkeys(groups, (1, len(groups)))
    if pairwise:
        untested = len(groups) - len(pairwise.names)
        for name, (best, worst) in zip(pairwise.names, pairwise.order.possible_ranks, strict=True):
            ranks[name] = (best, worst + untested)
    return ranks


def _group_row(
    settings: dict[str, str],
    members: Sequence[ModelRow],
    medians: Medians,
    accuracies: Mapping[str, Sequence[Bounds]],
    mean: Bounds,
    possible_ranks: tuple[int, int],
    flagged: Scores,
) -> GroupRow:
    labels = list(members[0].success_rate)
    rates = {label: [member.success_rate[label] for member in members] for label in labels}
    distances = {
        label: [medians[member.name, label] for member in members]
        for label in labels
        if all((member.name, label) in medians for member in members)
    }
    indicators = [member.R for member in members]
    return GroupRow(
        name=group_name(settings),
        settings=settings,
        members=[member.name for member in members],
        R=float(np.mean(indicators)),
        R_std=_spread(indicators),
        R_interval=mean_ends([member.R_interval for member in members if member.R_interval]),
        mean_success_rate=Bounded(mean[0], mean),
        possible_ranks=possible_ranks,
        success_rate={label: float(np.mean(values)) for label, values in rates.items()},
        success_rate_bounds={
            label: mean_ends([member.success_bounds(label) for member in members]) for label in labels
        },
        success_rate_std={label: _spread(values) for label, values in rates.items()},
        median_perturbation={label: float(np.mean(values)) for label, values in distances.items()},
        median_perturbation_std={label: _spread(values) for label, values in distances.items()},
        robust_accuracy={threat: mean_ends(each)[0] for threat, each in accuracies.items()},
        robust_accuracy_bounds={threat: mean_ends(each) for threat, each in accuracies.items()},
        robust_accuracy_std={threat: _spread([low for low, _ in each]) for threat, each in accuracies.items()},
        false_positive_rate=_false_positive_rate(flagged),
    )


def _false_positive_rate(flagged: Scores) -> Estimate | NoEstimate:
    if not flagged.low.size:
        return NoEstimate()
    bounds = mean_bounds(flagged)
    return Estimate(bounds[1], bounds, group_interval(flagged))


def _line_rows(
    values: Mapping[str, Mapping[str, str]], seeds: Seeds, scores: Mapping[str, Scores], accuracy: Accuracy
) -> list[LineRow]:
    """The points of the lines along the last key that is a quantity, if there is one.

    Args:
        values: Each group's value of each key.
        seeds: The seeds of the groups.
        scores: The scores of all models, by an attack's label.
        accuracy: Gives their accuracies.
    """
    keys = next(iter(values.values()))
    quantities = [key for key in keys if is_quantity(key, (own[key] for own in values.values()))]
    if not quantities:
        return []
    along = quantities[-1]
    others = {group: {key: own[key] for key in keys if key != along} for group, own in values.items()}
    on_a_line = [group for group in values if values[group][along] != UNSET]
    by_attack = {label: seeds.averaged(attack_scores) for label, attack_scores in scores.items()}
    clean = seeds.averaged(accuracy.clean)
    held = {
        column.choice.label: seeds.averaged(accuracy.held(column, column.choice.budget))
        for column in accuracy.evidence.columns
    }
    rows = []
    for group in sorted(on_a_line, key=lambda group: (value_order(others[group]), float(values[group][along]))):
        line = spoken_name(others[group]) or ONLY_LINE
        for label, by_group in by_attack.items():
            figures = (_group_estimate(each[group]) for each in (by_group, clean, held[label]))
            rows.append(LineRow(line, along, float(values[group][along]), group, label, seeds.count(group), *figures))
    return rows


def _group_estimate(by_seed: Scores) -> Estimate:
    bounds = mean_bounds(by_seed)
    return Estimate(bounds[0], bounds, group_interval(by_seed))


def mean_ends(ranges: Sequence[tuple[float, float]]) -> tuple[float, float]:
    low, high = np.mean(ranges, axis=0).tolist()
    return low, high


def _spread(values: Sequence[float]) -> float | None:
    return float(np.std(values, ddof=1)) if len(values) > 1 else None
