"""Which models share a row of a paper's table, and what the row is called."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from harness.analysis.group_keys import UNSET
from harness.analysis.trainings import recipe_of
from harness.store.models import StoredModel


@dataclass(frozen=True)
class ModelGroup:
    # One for each key that forms the groups.
    names: tuple[str, ...]
    models: list[StoredModel]


def group_by_keys(models: Sequence[StoredModel], keys: Sequence[str]) -> list[ModelGroup]:
    """In the order of the models. Two names of one model count once in a group."""
    groups: dict[tuple[str, ...], dict[str, StoredModel]] = {}
    for model in models:
        names = tuple(model.settings.get(key, UNSET) for key in keys)
        groups.setdefault(names, {}).setdefault(model.hash, model)
    return [ModelGroup(names, list(members.values())) for names, members in groups.items()]


def group_by_recipe(models: Sequence[StoredModel]) -> list[ModelGroup]:
    """Trained models that differ in their seed alone. Nothing says how a user's model was made, so it stands alone."""
    groups: dict[str, dict[str, StoredModel]] = {}
    for model in models:
        recipe = model.run_id if model.spec.origin else model.spec.model_dump_json(exclude={"seed"})
        groups.setdefault(recipe, {}).setdefault(model.hash, model)
    members = [list(group.values()) for group in groups.values()]
    shared_names = [_name_without_seed(group) for group in members]
    uses = Counter(shared_names)
    return [
        ModelGroup((name if name and uses[name] == 1 else ", ".join(model.name for model in group),), group)
        for name, group in zip(shared_names, members, strict=True)
    ]


def notes_on_groups(groups: Sequence[ModelGroup]) -> list[str]:
    """Where the spread in a row is not that of seeds."""
    notes = []
    for group in groups:
        recipes = list(map(recipe_of, group.models))
        keys = dict.fromkeys(key for recipe in recipes for key in recipe)
        if mixed := [key for key in keys if len({recipe.get(key) for recipe in recipes}) > 1]:
            notes.append(
                f"The models of the row {', '.join(group.names)} differ in {', '.join(mixed)}, so its spread is not "
                "that of seeds alone. Add a key to by=[...], or narrow it with where.KEY=VALUE."
            )
    return notes


def natural_order(text: str) -> list[str | float]:
    """A key that sorts step2 before step10, and 1e-05 before 0.001."""
    parts = re.split(r"(\d+(?:\.\d+)?(?:e-\d+)?)", text)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def _name_without_seed(models: Sequence[StoredModel]) -> str:
    """Empty where the names have no such part in common."""
    if len(models) == 1:
        return models[0].name
    names = {re.sub(rf"[-_ ](s|seed[-_=]?)?{model.spec.seed}(?![^-_ ])", "", model.name, count=1) for model in models}
    return names.pop() if len(names) == 1 else ""
