"""Groups of models, such as frameworks, judged against the spread of their training seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from harness.analysis.estimates import Bounded, Interval, bounds_of_difference
from harness.analysis.ranking import ModelRow, excludes_zero
from harness.stats.effects import effect_interval
from harness.stats.figures import Bounds, bounds_text, mean_bounds
from harness.stats.intervals import Scores, shared_alpha
from harness.store.models import StoredModel

UNSET = "(not set)"
# The indices of each group's models.
Groups = dict[str, list[int]]
# By a model's name and an attack's label.
Medians = Mapping[tuple[str, str], float]


@dataclass(frozen=True)
class GroupRow:
    """Means and standard deviations over a group's models. The mappings are by an attack's label."""

    name: str
    members: list[str]
    R: float
    R_std: float | None
    # The members' intervals hold all at once, so their mean is an interval for the mean.
    R_interval: Interval
    success_rate: dict[str, float]
    success_rate_bounds: dict[str, Bounds]
    success_rate_std: dict[str, float | None]
    median_perturbation: dict[str, float]
    median_perturbation_std: dict[str, float | None]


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
    sentence: str = ""


@dataclass(frozen=True)
class Grouping:
    # The setting or tag that forms the groups.
    key: str
    # The most robust first.
    groups: list[GroupRow]
    effects: list[EffectRow]
    verdict: str
    notes: list[str]


def group_models(
    key: str, models: Sequence[StoredModel], rows: Sequence[ModelRow], scores: Mapping[str, Scores], medians: Medians
) -> Grouping:
    """Group the models by the setting `key`. `rows` and each attack's `scores` are in the order of `models`."""
    groups = _indices_by_value([model.settings.get(key, UNSET) for model in models], range(len(models)))
    group_rows = [_group_row(name, [rows[index] for index in indices], medians) for name, indices in groups.items()]
    effects = effect_rows(groups, [model.initial_hash for model in models], scores)
    return Grouping(
        key=key,
        groups=sorted(group_rows, key=lambda group: group.R),
        effects=effects,
        verdict=_verdict(effects, key),
        notes=_notes_on_other_settings(groups, models, key),
    )


def effect_rows(groups: Groups, starts: Sequence[str], scores: Mapping[str, Scores]) -> list[EffectRow]:
    """Every pair of groups under every attack. `starts` identifies each model's initial weights."""
    alpha = shared_alpha(len(groups), len(scores))
    # Models that start from the same weights are near twins, and count as one seed.
    seeds = {name: _indices_by_value(starts, indices) for name, indices in groups.items()}
    rows = []
    for label, attack_scores in scores.items():
        by_seed = {name: _averaged(attack_scores, twins) for name, twins in seeds.items()}
        for first, second in combinations(groups, 2):
            paired = seeds[first].keys() == seeds[second].keys()
            sizes = (len(seeds[first]), len(seeds[second]))
            interval = None
            if min(sizes) > 1:
                interval = effect_interval(by_seed[first], by_seed[second], paired=paired, alpha=alpha)
            first_rate = mean_bounds(by_seed[first])
            second_rate = mean_bounds(by_seed[second])
            effect = Bounded(first_rate[0] - second_rate[0], bounds_of_difference(first_rate, second_rate))
            differs = interval is not None and excludes_zero(interval)
            row = EffectRow(label, first, second, effect, interval, paired, sizes, differs)
            rows.append(replace(row, sentence=_sentence(row)))
    return rows


def _indices_by_value(values: Sequence[str], indices: Sequence[int]) -> Groups:
    groups: Groups = {}
    for index in indices:
        groups.setdefault(values[index], []).append(index)
    return dict(sorted(groups.items()))


def _group_row(name: str, members: Sequence[ModelRow], medians: Medians) -> GroupRow:
    labels = list(members[0].success_rate)
    rates = {label: [member.success_rate[label] for member in members] for label in labels}
    distances = {
        label: [medians[member.name, label] for member in members]
        for label in labels
        if all((member.name, label) in medians for member in members)
    }
    indicators = [member.R for member in members]
    return GroupRow(
        name=name,
        members=[member.name for member in members],
        R=float(np.mean(indicators)),
        R_std=_spread(indicators),
        R_interval=_mean_ends([member.R_interval for member in members if member.R_interval]),
        success_rate={label: float(np.mean(values)) for label, values in rates.items()},
        success_rate_bounds={
            label: _mean_ends([member.success_bounds(label) for member in members]) for label in labels
        },
        success_rate_std={label: _spread(values) for label, values in rates.items()},
        median_perturbation={label: float(np.mean(values)) for label, values in distances.items()},
        median_perturbation_std={label: _spread(values) for label, values in distances.items()},
    )


def _verdict(effects: Sequence[EffectRow], key: str) -> str:
    """Whether `key` matters more than the seed, in a sentence."""
    if not effects:
        return f"All these models have the same {key}, so there are no groups to compare."
    intervals = [effect.interval for effect in effects if effect.interval]
    if not intervals:
        return f"One seed per {key} supports no claim about it. Train two or more."
    if found := sum(effect.differs for effect in effects):
        return f"By {key}, the groups differ by more than their seeds do in {found} of {len(intervals)} comparisons."
    widest = 100 * max(abs(end) for interval in intervals for end in interval)
    return (
        f"These seeds cannot tell whether the {key} matters: every interval holds zero, "
        f"and differences of up to {widest:.1f} points remain possible."
    )


def _notes_on_other_settings(groups: Groups, models: Sequence[StoredModel], key: str) -> list[str]:
    """Anything but the seed that varies inside a group, or that changes along with the grouping."""
    recipes = [model.spec.flat() for model in models]
    # A recipe is its training settings, and a defence its steps, so those change with it by definition.
    implied = {"recipe": "train.", "train": "recipe", "defence": "defence"}.get(key.partition(".")[0], "seed")
    settings = [
        setting
        for setting in dict.fromkeys(setting for recipe in recipes for setting in recipe)
        if setting not in (key, "seed") and not setting.startswith((implied, "defence.", "model."))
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
        notes.append(f"The groups also differ in {', '.join(confounded)}, so an effect may not be due to {key}.")
    return notes


def _averaged(scores: Scores, groups: Groups) -> Scores:
    low = np.stack([scores.low[indices].mean(0) for indices in groups.values()])
    high = np.stack([scores.high[indices].mean(0) for indices in groups.values()])
    return Scores(low, high)


def _mean_ends(ranges: Sequence[tuple[float, float]]) -> tuple[float, float]:
    low, high = np.mean(ranges, axis=0).tolist()
    return low, high


def _spread(values: Sequence[float]) -> float | None:
    return float(np.std(values, ddof=1)) if len(values) > 1 else None


def _sentence(row: EffectRow) -> str:
    least, most = (100 * end for end in row.effect.bounds)
    effect = f"{row.attack}: {row.first} minus {row.second} is {bounds_text(least, most, '+.1f')} points"
    if row.interval is None:
        return f"{effect}. One seed has no spread, so these seeds cannot tell; train two or more per group."
    low, high = (100 * end for end in row.interval)
    design = f"{row.seeds[0]} paired seeds" if row.paired else f"{row.seeds[0]} and {row.seeds[1]} seeds"
    measured = f"{effect} ({low:+.1f} to {high:+.1f}, {design})."
    if row.differs:
        more_robust = row.first if high < 0 else row.second
        return f"{measured} The groups differ by more than their seeds do: {more_robust} is more robust."
    return f"{measured} These seeds cannot tell: the true difference may be anywhere in that range."
