"""Which models come from one training, and so count as one seed."""

from collections.abc import Sequence

from harness.analysis.group_keys import UNSET
from harness.store.curves import CURVE_TAG
from harness.store.models import StoredModel

SEED_TAG = "seed"
# These tell the checkpoints of one training apart.
PROGRESS_TAGS = ("epoch", "step")


def trainings(models: Sequence[StoredModel]) -> list[str]:
    """For each model of one group, a name for its training. Groups that share those names are paired."""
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


def _training_key(model: StoredModel, has_checkpoints: bool) -> object:
    """Only its tags say how a user's model was made."""
    if model.spec.origin and SEED_TAG in model.tags:
        return SEED_TAG, model.tags[SEED_TAG]
    if model.spec.origin and has_checkpoints and not model.tags.keys().isdisjoint(PROGRESS_TAGS):
        return frozenset((key, tag) for key, tag in model.tags.items() if key not in PROGRESS_TAGS)
    return model.initial_hash
