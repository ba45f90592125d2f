"""Groups of models, such as frameworks, judged against the spread of their training seeds."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from harness.analysis.ranking import Row, success_bounds
from harness.stats.effects import effect_interval
from harness.stats.figures import bounds_text, difference_of, mean_bounds
from harness.stats.intervals import Scores, shared_alpha
from harness.store.models import StoredModel

UNSET = "(not set)"
Groups = dict[str, list[int]]


def group_members(models: Sequence[StoredModel], key: str) -> Groups:
    groups: Groups = {}
    for index, model in enumerate(models):
        groups.setdefault(model.settings.get(key, UNSET), []).append(index)
    return dict(sorted(groups.items()))


def group_rows(groups: Groups, rows: Sequence[Row], curves: Sequence[Row]) -> list[Row]:
    """A group's R is the mean of its members', and so is the interval, which holds for all at once."""
    # Where failed tries leave a model's median open, a mean of medians would pass for a measured one.
    medians = {
        (row["model"], row["attack"]): row["median_perturbation"]
        for row in curves
        if row["median_perturbation_bounds"] == [row["median_perturbation"]] * 2
    }
    summaries = []
    for name, indices in groups.items():
        members = [rows[index] for index in indices]
        rates = {label: [each["success_rate"][label] for each in members] for label in rows[0]["success_rate"]}
        distances = {
            label: [medians[member["name"], label] for member in members]
            for label in rates
            if all(medians.get((member["name"], label)) is not None for member in members)
        }
        indicators = [member["R"] for member in members]
        summaries.append(
            {
                "name": name,
                "members": [member["name"] for member in members],
                "R": float(np.mean(indicators)),
                "R_std": _spread(indicators),
                "R_interval": np.mean([member["R_interval"] for member in members], axis=0).tolist(),
                "success_rate": {label: float(np.mean(values)) for label, values in rates.items()},
                "success_rate_bounds": {
                    label: np.mean([success_bounds(member, label) for member in members], axis=0).tolist()
                    for label in rates
                },
                "success_rate_std": {label: _spread(values) for label, values in rates.items()},
                "median_perturbation": {label: float(np.mean(values)) for label, values in distances.items()},
                "median_perturbation_std": {label: _spread(values) for label, values in distances.items()},
            }
        )
    return sorted(summaries, key=lambda group: group["R"])


def effect_rows(groups: Groups, starts: Sequence[str], scores: Mapping[str, Scores]) -> list[Row]:
    """Every pair of groups under every attack. `starts` identifies each model's initial weights."""
    alpha = shared_alpha(len(groups), len(scores))
    units = {name: _units(indices, starts) for name, indices in groups.items()}
    rows = []
    for label, attack_scores in scores.items():
        averaged = {name: _averaged(attack_scores, own) for name, own in units.items()}
        for first, second in combinations(groups, 2):
            paired = units[first].keys() == units[second].keys()
            sizes = [len(units[first]), len(units[second])]
            interval = None
            if min(sizes) > 1:
                interval = list(effect_interval(averaged[first], averaged[second], paired=paired, alpha=alpha))
            row = {
                "attack": label,
                "first": first,
                "second": second,
                "effect": float(averaged[first].low.mean() - averaged[second].low.mean()),
                "effect_bounds": difference_of(mean_bounds(averaged[first]), mean_bounds(averaged[second])),
                "interval": interval,
                "paired": paired,
                "seeds": sizes,
                "differs": interval is not None and (interval[0] > 0 or interval[1] < 0),
            }
            rows.append(row | {"sentence": _sentence(row)})
    return rows


def group_verdict(effects: Sequence[Row], key: str) -> str:
    """Whether `key` matters more than the seed, in a sentence."""
    if not effects:
        return f"All these models have the same {key}, so there are no groups to compare."
    if not (tested := [each for each in effects if each["interval"]]):
        return f"One seed per {key} supports no claim about it. Train two or more."
    if found := sum(each["differs"] for each in tested):
        return f"By {key}, the groups differ by more than their seeds do in {found} of {len(tested)} comparisons."
    widest = 100 * max(abs(end) for each in tested for end in each["interval"])
    return (
        f"These seeds cannot tell whether the {key} matters: every interval holds zero, "
        f"and differences of up to {widest:.1f} points remain possible."
    )


def group_warnings(groups: Groups, models: Sequence[StoredModel], key: str) -> list[str]:
    """Anything but the seed that varies inside a group, or that changes along with the grouping."""
    recipes = [model.spec.flat() for model in models]
    # A recipe is its training settings, and a defence its steps, so those change with it by definition.
    implied = {"recipe": "train.", "train": "recipe", "defence": "defence"}.get(key.partition(".")[0], "seed")
    others = [
        each
        for each in dict.fromkeys(key for recipe in recipes for key in recipe)
        if each not in (key, "seed") and not each.startswith((implied, "defence.", "model."))
    ]
    values = {
        name: {setting: {recipes[index].get(setting, UNSET) for index in indices} for setting in others}
        for name, indices in groups.items()
    }
    warnings = []
    for name, own in values.items():
        if mixed := [f"{setting} ({', '.join(sorted(seen))})" for setting, seen in own.items() if len(seen) > 1]:
            warnings.append(
                f"The group {name} mixes recipes: {'; '.join(mixed)}. Its spread is not that of seeds alone; "
                "narrow it with where.KEY=VALUE."
            )
    confounded = [each for each in others if len({frozenset(own[each]) for own in values.values()}) > 1]
    if confounded:
        warnings.append(f"The groups also differ in {', '.join(confounded)}, so an effect may not be due to {key}.")
    return warnings


def _units(indices: Sequence[int], starts: Sequence[str]) -> Groups:
    """Models that start from the same weights are near twins, and count once."""
    units: Groups = {}
    for index in indices:
        units.setdefault(starts[index], []).append(index)
    return dict(sorted(units.items()))


def _averaged(scores: Scores, units: Groups) -> Scores:
    return Scores(*(np.stack([end[unit].mean(0) for unit in units.values()]) for end in (scores.low, scores.high)))


def _spread(values: Sequence[float]) -> float | None:
    return float(np.std(values, ddof=1)) if len(values) > 1 else None


def _sentence(row: Row) -> str:
    least, most = (100 * end for end in row["effect_bounds"])
    effect = f"{row['attack']}: {row['first']} minus {row['second']} is {bounds_text(least, most, '+.1f')} points"
    if row["interval"] is None:
        return f"{effect}. One seed has no spread, so these seeds cannot tell; train two or more per group."
    low, high = (100 * end for end in row["interval"])
    design = f"{row['seeds'][0]} paired seeds" if row["paired"] else "{} and {} seeds".format(*row["seeds"])
    measured = f"{effect} ({low:+.1f} to {high:+.1f}, {design})."
    if row["differs"]:
        sturdier = row["first"] if high < 0 else row["second"]
        return f"{measured} The groups differ by more than their seeds do: {sturdier} is more robust."
    return f"{measured} These seeds cannot tell: the true difference may be anywhere in that range."
