"""A model as a command describes it: found in the store, or put there once."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from harness.core.dataset import Dataset, shape_text
from harness.core.errors import HarnessError
from harness.core.model_spec import Defence, ModelSpec
from harness.core.origin import UNHASHABLE
from harness.domains.image.defences import defended
from harness.models.classifier import Classifier
from harness.runner.checkpoints import checkpoint_of, exclusively
from harness.runner.own import OwnModel, loaded_key, own_classifier, store_own
from harness.runner.train import train, trained_classifier
from harness.runner.workspace import Workspace
from harness.store.models import StoredModel, load_weights, model_hash, model_named


@dataclass(frozen=True)
class RequestedModel:
    name: str
    spec: ModelSpec
    # To train or check it on, if it is missing.
    dataset: Dataset
    tags: Mapping[str, str] = field(default_factory=dict)
    own: OwnModel | None = None

    @classmethod
    def of_own(
        cls, own: OwnModel, name: str | None, defence: Defence, dataset: Dataset, tags: Mapping[str, str]
    ) -> "RequestedModel":
        kind = "python" if own.origin.format in ("python", "memory") else "file"
        spec = ModelSpec(framework=own.framework, model=kind, dataset=dataset.name, origin=own.origin, defence=defence)
        plain_hash = model_hash(spec.model_copy(update={"defence": Defence()}))
        stem = re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", "_", own.bundle.stem)[:100]
        return cls(name or f"{stem}-{plain_hash[:8]}{defence.suffix}", spec, dataset, tags, own)


def require_same_model(name: str, first: ModelSpec, second: ModelSpec) -> None:
    """A user's own model is the same on any dataset."""
    if model_hash(first) == model_hash(second) if first.origin and second.origin else first == second:
        return
    if second.origin and second.origin.object_hash == UNHASHABLE:
        raise HarnessError(
            f"The name {name} is taken, and this model's state cannot be hashed to show that it is the same. "
            "Give it another name=, and a model.version=LABEL under which to reuse its results."
        )
    ours, theirs = first.flat(), second.flat()
    keys = (
        key for key in ours | theirs if ours.get(key) != theirs.get(key) and not (key == "dataset" and first.origin)
    )
    key = next(keys, None)
    difference = (
        f"{key}={ours.get(key, 'null')}, and this one has {key}={theirs.get(key, 'null')}"
        if key
        else "other files or weights, or one that an earlier version loaded differently"
    )
    raise HarnessError(
        f"The name {name} stands for a model with {difference}. Give it another name=, or leave name out."
    )


def stored_model(workspace: Workspace, wanted: RequestedModel) -> StoredModel | None:
    if model := model_named(workspace.store, wanted.name):
        require_same_model(wanted.name, model.spec, wanted.spec)
    return model


def ensure_model(workspace: Workspace, wanted: RequestedModel) -> tuple[StoredModel, bool]:
    """Also returns whether the store had it already."""
    name, spec, tags = wanted.name, wanted.spec, wanted.tags
    if not (model := stored_model(workspace, wanted)):
        with exclusively(workspace.store, model_hash(spec) if spec.origin else spec.training_key, name) as checkpoint:
            if not (model := stored_model(workspace, wanted)):
                if wanted.own:
                    return store_own(workspace, name, spec, wanted.own, wanted.dataset, tags), False
                model = train(workspace, name, spec, wanted.dataset, tags, checkpoint)
                checkpoint.discard()
                return model, False
    # Left behind by a process that was killed just after it stored the model.
    checkpoint_of(workspace.store, spec.training_key).discard()
    workspace.store.set_tags(model.run_id, {key: tag for key, tag in tags.items() if model.tags.get(key) != tag})
    return model.model_copy(update={"tags": {**model.tags, **tags}}), True


def classifier_of(
    workspace: Workspace, model: StoredModel, dataset: Dataset, own: OwnModel | None = None, *, slot: str = "model"
) -> Classifier:
    """The stored model with its defence, for the images of `dataset`."""
    spec, behaviour = model.spec, model.behaviour
    if spec.origin:
        key = loaded_key(workspace, model.hash, dataset)
        plain = workspace.opened.latest(slot, key, lambda: own_classifier(workspace, model, dataset, own))
    elif dataset.shape != behaviour.shape:
        raise HarnessError(
            f"{model.name} takes images of {shape_text(behaviour.shape)}, and {dataset.name} has "
            f"{shape_text(dataset.shape)}. For image files, set dataset.size and dataset.channels."
        )
    else:
        plain = workspace.opened.latest(
            slot,
            (model.hash, workspace.device),
            lambda: trained_classifier(workspace, spec, behaviour, load_weights(workspace.store, model)),
        )
        plain = plain.limited_to(workspace.batch_size)
    return defended(plain, spec.defence)
