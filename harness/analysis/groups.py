"""Groups of models, such as frameworks: who is in each, and their means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from harness.analysis.accuracy import WorstCase
from harness.analysis.effects import (
    EffectRow,
    Groups,
    Seeds,
    effect_rows,
    group_standings,
    indices_by_value,
    with_sentences,
)
from harness.analysis.equal_access import showed_less
from harness.analysis.estimates import Bounded, Interval
from harness.analysis.evidence import Evidence
from harness.analysis.group_keys import UNSET, group_name, joined, spoken_name
from harness.analysis.lines import LineRow, line_rows
from harness.analysis.ranking import ModelRow, Rates
from harness.analysis.standings import Standings
from harness.analysis.threats import Threats
from harness.analysis.trainings import recipe_of, trainings
from harness.stats.figures import Bounds, mean_bounds
from harness.stats.looks import ONE_LOOK, Looks
from harness.stats.ordering import mean_over_attacks
from harness.store.models import StoredModel

# By a model's name and an attack's label.
Medians = Mapping[tuple[str, str], float]


@dataclass(frozen=True)
class GroupRow:
    """Means and standard deviations over a group's models. The mappings are by an attack's label."""

    name: str
    # Of each key that forms the groups.
    settings: dict[str, str]
    members: list[str]
    R: float
    R_std: float | None
    # The members' intervals hold all at once, so their mean is an interval for the mean.
    R_interval: Interval
    # Over the group's seeds and the threats.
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


@dataclass(frozen=True)
class Grouping:
    # The settings or tags that form the groups.
    keys: tuple[str, ...]
    # In the order of R.
    groups: list[GroupRow]
    effects: list[EffectRow]
    # Of the groups that have several seeds, if there are two.
    standings: Standings | None
    lines: list[LineRow]
    notes: list[str]

    @property
    def key(self) -> str:
        return joined(self.keys)


def group_models(
    keys: Sequence[str],
    evidence: Evidence,
    rows: Sequence[ModelRow],
    attacks: Sequence[Rates],
    threats: Threats,
    medians: Medians,
    worst_cases: Sequence[WorstCase],
    looks: Looks = ONE_LOOK,
) -> Grouping:
    """Group the models by the settings `keys`. `rows` and each attack's rates are in the order of the evidence."""
    models = evidence.models
    settings = [{key: model.settings.get(key, UNSET) for key in keys} for model in models]
    groups = indices_by_value(list(map(group_name, settings)), range(len(models)))
    values = {name: settings[indices[0]] for name, indices in groups.items()}
    starts = _starts(groups, models)
    seeds = Seeds(groups, starts)
    scores = {attack.label: attack.scores for attack in attacks if attack.scores}
    effects = effect_rows(groups, starts, scores, looks)
    counted = {attack.label: scores[attack.label] for attack in attacks if attack.enters_r}
    shares = np.array([[row.P[label] for row in rows] for label in counted])
    group_shares = {name: shares[:, indices].mean(1) for name, indices in groups.items()}
    standings = group_standings(seeds, counted, group_shares, effects, looks, threats)
    means = seeds.averaged(mean_over_attacks(threats.scores))
    ranks = _possible_ranks(groups, standings)
    spoken = {name: spoken_name(values[name]) for name in groups}
    group_rows = [
        _group_row(
            values[name],
            [rows[index] for index in indices],
            medians,
            {case.pool.name: [mean_bounds(case.survived[index]) for index in indices] for case in worst_cases},
            mean_bounds(means[name]),
            ranks[name],
        )
        for name, indices in groups.items()
    ]
    # As for models, a failed try is no evidence of robustness.
    pessimistic = {
        name: sum(rows[i].R_if_failures_succeed or 0 for i in ids) / len(ids) for name, ids in groups.items()
    }
    unequal = {column.choice.label: showed_less(evidence, [column]) for column in evidence.columns}

    def is_favoured(attack: str, first: str, second: str) -> bool:
        return bool(unequal[attack][np.ix_(groups[first], groups[second])].any())

    return Grouping(
        keys=tuple(keys),
        groups=sorted(group_rows, key=lambda group: (pessimistic[group.name], group.R)),
        effects=with_sentences(effects, standings.established if standings else (), spoken, is_favoured),
        standings=standings,
        lines=line_rows(values, seeds, scores),
        notes=_notes_on_other_settings(groups, models, keys),
    )


def _starts(groups: Groups, models: Sequence[StoredModel]) -> list[str]:
    """The name of each model's training."""
    starts: dict[int, str] = {}
    for indices in groups.values():
        starts.update(zip(indices, trainings([models[index] for index in indices]), strict=True))
    return [starts[index] for index in range(len(models))]


def _possible_ranks(groups: Groups, standings: Standings | None) -> dict[str, tuple[int, int]]:
    """A group with one seed could have any rank."""
    ranks = dict.fromkeys(groups, (1, len(groups)))
    if standings:
        untested = len(groups) - len(standings.names)
        for name, (best, worst) in zip(standings.names, standings.order.possible_ranks, strict=True):
            ranks[name] = (best, worst + untested)
    return ranks


def _group_row(
    settings: dict[str, str],
    members: Sequence[ModelRow],
    medians: Medians,
    accuracies: Mapping[str, Sequence[Bounds]],
    mean: Bounds,
    possible_ranks: tuple[int, int],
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
        R_interval=_mean_ends([member.R_interval for member in members if member.R_interval]),
        mean_success_rate=Bounded(mean[0], mean),
        possible_ranks=possible_ranks,
        success_rate={label: float(np.mean(values)) for label, values in rates.items()},
        success_rate_bounds={
            label: _mean_ends([member.success_bounds(label) for member in members]) for label in labels
        },
        success_rate_std={label: _spread(values) for label, values in rates.items()},
        median_perturbation={label: float(np.mean(values)) for label, values in distances.items()},
        median_perturbation_std={label: _spread(values) for label, values in distances.items()},
        robust_accuracy={threat: _mean_ends(each)[0] for threat, each in accuracies.items()},
        robust_accuracy_bounds={threat: _mean_ends(each) for threat, each in accuracies.items()},
        robust_accuracy_std={threat: _spread([low for low, _ in each]) for threat, each in accuracies.items()},
    )


def _notes_on_other_settings(groups: Groups, models: Sequence[StoredModel], keys: Sequence[str]) -> list[str]:
    """Anything but the seed that varies inside a group, or that changes along with the grouping."""
    recipes = list(map(recipe_of, models))
    # A recipe is its training settings, and a defence its steps, so those change with it by definition.
    implied_by = {"recipe": "train.", "train": "recipe", "defence": "defence"}
    implied = [implied_by.get(key.partition(".")[0], "seed") for key in keys]
    settings = [
        setting
        for setting in dict.fromkeys(setting for recipe in recipes for setting in recipe)
        if setting not in keys and not setting.startswith((*implied, "defence.", "model."))
    ]

    def values_of(setting: str, group: str) -> frozenset[str]:
        return frozenset(recipes[index].get(setting, UNSET) for index in groups[group])

    notes = []
    for group in groups:
        mixed = [setting for setting in settings if len(values_of(setting, group)) > 1]
        if mixed:
            listing = "; ".join(f"{setting} ({', '.join(sorted(values_of(setting, group)))})" for setting in mixed)
            notes.append(
                f"The group {group} mixes recipes: {listing}. Its spread is not that of seeds alone; "
                "narrow it with where.KEY=VALUE."
            )
    confounded = [setting for setting in settings if len({values_of(setting, group) for group in groups}) > 1]
    if confounded:
        notes.append(
            f"The groups also differ in {', '.join(confounded)}, so an effect may not be due to {joined(keys)}."
        )
    return notes


def _mean_ends(ranges: Sequence[tuple[float, float]]) -> tuple[float, float]:
    low, high = np.mean(ranges, axis=0).tolist()
    return low, high


def _spread(values: Sequence[float]) -> float | None:
    return float(np.std(values, ddof=1)) if len(values) > 1 else None
