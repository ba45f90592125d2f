"""Which models form a group or count as one seed, and what a group is called."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from harness.store.records.curves import CURVE_TAG
from harness.store.records.models import StoredModel

UNSET = "(not set)"
SEPARATOR = " / "
SEED_TAG = "seed"
# These tell the checkpoints of one training apart.
PROGRESS_TAGS = ("epoch", "step")


@dataclass(frozen=True)
class ModelGroup:
    # One name for each key that forms the groups.
    names: tuple[str, ...]
    models: list[StoredModel]


def group_by_keys(models: Sequence[StoredModel], keys: Sequence[str]) -> list[ModelGroup]:
    """Group the models by these settings, in their own order. Two names of one model count once in a group."""
    groups: dict[tuple[str, ...], dict[str, StoredModel]] = {}
    for model in models:
        names = tuple(model.settings.get(key, UNSET) for key in keys)
        groups.setdefault(names, {}).setdefault(model.hash, model)
    return [ModelGroup(names, list(members.values())) for names, members in groups.items()]


def group_by_recipe(models: Sequence[StoredModel]) -> list[ModelGroup]:
    """Group the trained models that differ in their seed alone. A user's model stands alone."""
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


def trainings(models: Sequence[StoredModel]) -> list[str]:
    """Name the training of each model of one group. Groups that share those names are paired."""
    has_checkpoints = len({tuple(map(model.tags.get, PROGRESS_TAGS)) for model in models}) > 1
    keys = [_training_key(model, has_checkpoints) for model in models]
    names: dict[object, str] = {}
    for key, model in zip(keys, models, strict=True):
        names[key] = min(names.get(key, model.initial_hash), model.initial_hash)
    return [names[key] for key in keys]


def recipe_of(model: StoredModel) -> dict[str, str]:
    """The settings and tags in which a group's models must agree for its spread to be that of seeds alone."""
    # Without a seed among a user's tags, any other may stand for it. Each seed has a curve of its own.
    tags = model.tags.keys() - {SEED_TAG, CURVE_TAG} if model.spec.origin and SEED_TAG in model.tags else set()
    settings = {key: value for key, value in model.spec.flat().items() if key != "seed"}
    return settings | {f"tags.{key}": model.tags.get(key, UNSET) for key in sorted({*tags, *PROGRESS_TAGS})}


def joined(values: Iterable[str]) -> str:
    """The name for the values of several keys. Quotes keep two groups from getting the same one."""
    texts = list(values)
    if len(texts) == 1:
        return texts[0]
    return SEPARATOR.join(repr(text) if SEPARATOR in text else text for text in texts)


def short_key(key: str) -> str:
    return key.removeprefix("tags.").removeprefix("train.")


def spoken_name(values: Mapping[str, str]) -> str:
    """A group's name in a sentence, where a bare number would say nothing: `ours / step 3`."""
    return joined(text if number_in(text) is None else f"{short_key(key)} {text}" for key, text in values.items())


def group_name(values: Mapping[str, str]) -> str:
    """A group's name in tables and files. With one key, it is the value itself."""
    return spoken_name(values) if len(values) > 1 else joined(values.values())


def number_in(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def value_order(values: Mapping[str, str]) -> list[tuple[float, str]]:
    """A key for sorting, by which 2 comes before 10."""
    return [(math.inf if (number := number_in(text)) is None else number, text) for text in values.values()]


def is_quantity(key: str, values: Iterable[str]) -> bool:
    """Whether a line along this key makes sense. A seed is a name, and so is release 2026.10 beside 2026.9."""
    texts = set(values) - {UNSET}
    if short_key(key) == "seed" or len(texts) < 2 or any(number_in(text) is None for text in texts):
        return False
    decimals = {len(text.partition(".")[2]) for text in texts}
    return len(decimals) == 1 or not any(re.search(r"\.\d+0$", text) for text in texts)


def natural_order(text: str) -> list[str | float]:
    """A key that sorts step2 before step10, and 1e-05 before 0.001."""
    parts = re.split(r"(\d+(?:\.\d+)?(?:e-\d+)?)", text)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def _name_without_seed(models: Sequence[StoredModel]) -> str:
    """The part of their names that the models share. Empty where there is none."""
    if len(models) == 1:
        return models[0].name
    names = {re.sub(rf"[-_ ](s|seed[-_=]?)?{model.spec.seed}(?![^-_ ])", "", model.name, count=1) for model in models}
    return names.pop() if len(names) == 1 else ""


def _training_key(model: StoredModel, has_checkpoints: bool) -> object:
    """A key that the models of one training share. Only its tags say how a user's model was made."""
    if model.spec.origin and SEED_TAG in model.tags:
        return SEED_TAG, model.tags[SEED_TAG]
    if model.spec.origin and has_checkpoints and not model.tags.keys().isdisjoint(PROGRESS_TAGS):
        return frozenset((key, tag) for key, tag in model.tags.items() if key not in PROGRESS_TAGS)
    return model.initial_hash
