"""What else differs between models or groups, and so might explain a difference in robustness."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from harness.analysis.select.evidence import Evidence
from harness.analysis.select.groups import UNSET, recipe_of
from harness.store.records.models import StoredModel


def mixed_settings(models: Sequence[StoredModel]) -> dict[str, list[str]]:
    """The settings but the seed in which these models differ, with their values."""
    recipes = list(map(recipe_of, models))
    keys = dict.fromkeys(key for recipe in recipes for key in recipe)
    values = {key: sorted({recipe.get(key, UNSET) for recipe in recipes}) for key in keys}
    return {key: each for key, each in values.items() if len(each) > 1}


@dataclass(frozen=True)
class OtherSettings:
    """The settings that vary although the groups are not formed by them."""

    # By a group's name: the values of each setting that varies inside it.
    mixed: dict[str, dict[str, list[str]]]
    # The settings that change along with the grouping.
    confounded: list[str]

    @classmethod
    def of(cls, groups: Mapping[str, Sequence[StoredModel]], keys: Sequence[str]) -> Self:
        # A recipe is its training settings, and a defence its steps, so those change with it by definition.
        implied_by = {"recipe": "train.", "train": "recipe", "defence": "defence"}
        implied = (*(implied_by.get(key.partition(".")[0], "seed") for key in keys), "defence.", "model.")
        varying = mixed_settings([model for members in groups.values() for model in members])
        settings = [setting for setting in varying if setting not in keys and not setting.startswith(implied)]
        recipes = {name: list(map(recipe_of, members)) for name, members in groups.items()}
        values = {
            name: {setting: sorted({recipe.get(setting, UNSET) for recipe in own}) for setting in settings}
            for name, own in recipes.items()
        }
        mixed = {name: {key: each for key, each in own.items() if len(each) > 1} for name, own in values.items()}
        confounded = [setting for setting in settings if len({tuple(own[setting]) for own in values.values()}) > 1]
        return cls({name: own for name, own in mixed.items() if own}, confounded)


def unlike_devices(evidence: Evidence, members: Mapping[str, Sequence[str]]) -> dict[str, dict[str, list[str]]]:
    """For `trained` and `attacked`, where the devices differ: the names that ran on each kind of device.

    `members` holds the names of the models in each group, or else each model under its own name.
    """
    trained = {model.name: {model.params.get("device", "")} for model in evidence.models if not model.spec.origin}
    attacked = {
        model.name: {run.device for column in evidence.columns for run in column.runs[index]}
        for index, model in enumerate(evidence.models)
    }
    stages = {"trained": _by_device(trained, members), "attacked": _by_device(attacked, members)}
    return {stage: names for stage, names in stages.items() if len(names) > 1}


def _by_device(devices: Mapping[str, set[str]], members: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    names_by_kinds: dict[str, list[str]] = {}
    for name, models in members.items():
        # The GPUs of one machine count as alike.
        if kinds := {device.partition(":")[0] for model in models for device in devices.get(model, ()) if device}:
            names_by_kinds.setdefault(" and ".join(sorted(kinds)), []).append(name)
    return names_by_kinds
