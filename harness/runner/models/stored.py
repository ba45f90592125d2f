"""A requested model in the store: found there, put there once, or replaced where it is damaged."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from harness.core.dataset import Dataset, shape_text
from harness.core.errors import HarnessError, Incompatible
from harness.core.model_spec import Defence, ModelSpec
from harness.core.origin import SERVED, UNHASHABLE
from harness.core.specs import ModelRequest
from harness.domains.registry import domain_on
from harness.models.classifier import Classifier
from harness.runner.models.defences import identified_defence, with_defence
from harness.runner.models.thresholds import as_asked, at_operating_point
from harness.runner.models.train import train, trained_classifier
from harness.runner.models.user import UserModel, kept_loaded, store_user_model, user_adapted
from harness.runner.resume import checkpoint_of, exclusively
from harness.runner.session import Slot
from harness.runner.workspace import Workspace
from harness.store.base import Store
from harness.store.records.evaluations import EXAMPLES_FILE, Evaluation, find_evaluations
from harness.store.records.models import (
    StoredModel,
    has_whole_files,
    load_weights,
    model_hash,
    model_named,
    unreadable_model_runs,
)
from harness.store.records.sources import add_sources

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RequestedModel:
    name: str
    spec: ModelSpec
    # To train or check it on, if it is missing.
    dataset: Dataset
    tags: Mapping[str, str] = field(default_factory=dict)
    user_model: UserModel | None = None

    @classmethod
    def of_user(cls, user_model: UserModel, request: ModelRequest, dataset: Dataset) -> Self:
        framework, origin, defence = user_model.framework, user_model.origin, request.defence
        if request.framework not in (None, framework):
            raise Incompatible(f"{user_model.bundle.stem} is a {framework} model. Leave framework out.")
        kind = {"python": "python", "memory": "python", SERVED: SERVED}.get(origin.format, "file")
        spec = ModelSpec(framework=framework, model=kind, dataset=dataset.name, origin=origin, defence=defence)
        plain_hash = model_hash(spec.model_copy(update={"defence": Defence()}))
        stem = re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", "_", request.stem or user_model.bundle.stem)[:100]
        return cls(request.name or f"{stem}-{plain_hash[:8]}{defence.suffix}", spec, dataset, request.tags, user_model)


def require_same_model(name: str, first: ModelSpec, second: ModelSpec) -> None:
    """Raise an error unless both specs describe one model, which may then have `name`."""
    if _is_same_model(first, second):
        return
    if first.served and second.origin and second.served and second.origin.object_hash == UNHASHABLE:
        version = first.flat().get("model.version", "LABEL")
        raise HarnessError(
            f"The name {name} is taken, and this model's answers cannot show that it is the same. If it is, add "
            f"model.version={version}; if not, give it another name=."
        )
    if second.origin and second.origin.object_hash == UNHASHABLE:
        raise HarnessError(
            f"The name {name} is taken, and this model's state cannot be hashed to show that it is the same. "
            "Give it another name=, and a model.version=LABEL under which to reuse its results."
        )
    if first.defence != second.defence and _is_same_model(first.model_copy(update={"defence": second.defence}), second):
        raise HarnessError(
            f"The name {name} stands for a model with {_difference(first, second)}. A defence makes another model, so "
            "leave name out, and give its model.path or its training settings again."
        )
    raise HarnessError(
        f"The name {name} stands for a model with {_difference(first, second)}. Give it another name=, or leave name "
        "out."
    )


def stored_model(workspace: Workspace, requested: RequestedModel) -> StoredModel | None:
    """The model of that name, if there is one. It is an error if that is another model."""
    # This also loads a user's defence, so that a faulty one is refused before any training.
    defence = identified_defence(workspace, requested.spec.defence, requested.dataset)
    model = model_named(workspace.store, requested.name)
    if model:
        require_same_model(requested.name, model.spec, requested.spec)
        if model.spec.defence != defence:
            raise HarnessError(
                f"The name {model.name} is taken, and its defence reads a file that has changed since, or asks another "
                "process. Give this model another name=."
            )
    return model


def spec_as_stored(workspace: Workspace, requested: RequestedModel) -> ModelSpec:
    """A user's defence is loaded for this, since the files that it reads are part of the model's identity."""
    defence = identified_defence(workspace, requested.spec.defence, requested.dataset)
    return requested.spec.model_copy(update={"defence": defence})


def ensure_model(workspace: Workspace, requested: RequestedModel) -> tuple[StoredModel, bool]:
    """The stored model, trained or checked first if it is missing. Also whether the store had it already."""
    model, was_stored = _found_or_made(workspace, requested)
    sources = requested.user_model.sources if requested.user_model else ()
    add_sources(workspace.store, model.run_id, sources)
    lines = [source.text for source in sources]
    if experiment := workspace.store.other_experiment_of(model.run_id):
        lines.append(f"its run is reused from the experiment '{experiment}', and stays there")
    for line in lines:
        if model.run_id + line not in workspace.session.said:
            workspace.session.said.add(model.run_id + line)
            logger.info(f"{model.name}: {line}")
    return model, was_stored


def _found_or_made(workspace: Workspace, requested: RequestedModel) -> tuple[StoredModel, bool]:
    spec = spec_as_stored(workspace, requested)
    name, dataset, tags = requested.name, requested.dataset, requested.tags
    model = stored_model(workspace, requested)
    if not model:
        with exclusively(workspace.store, model_hash(spec) if spec.origin else spec.training_key, name) as checkpoint:
            # Another process may have stored it while this one waited.
            model = stored_model(workspace, requested)
            if not model and requested.user_model:
                return store_user_model(workspace, name, spec, requested.user_model, dataset, tags), False
            if not model:
                model = train(workspace, name, spec, dataset, tags, checkpoint)
                checkpoint.discard()
                return model, False
    # Left behind by a process that was killed just after it stored the model.
    checkpoint_of(workspace.store, spec.training_key).discard()
    changed = {key: tag for key, tag in tags.items() if model.tags.get(key) != tag}
    for key in sorted(changed.keys() & model.tags.keys()):
        logger.info(f"{name}: tags.{key}={changed[key]} replaces {model.tags[key]}, since a model has one of each tag")
    workspace.store.set_tags(model.run_id, changed)
    return model.model_copy(update={"tags": {**model.tags, **tags}}), True


def classifier_of(
    workspace: Workspace,
    model: StoredModel,
    dataset: Dataset,
    user_model: UserModel | None = None,
    *,
    slot: Slot = "model",
) -> Classifier:
    """Load the stored model with its defence: from `user_model` if that is at hand, or else from the store's copy."""
    spec, behaviour = model.spec, model.behaviour
    if spec.origin:
        plain = kept_loaded(
            workspace, spec, dataset, lambda: user_adapted(workspace, model, dataset, user_model).classifier, slot
        )
    elif dataset.shape != behaviour.shape:
        domain = domain_on(dataset)
        raise HarnessError(
            f"{model.name} takes {domain.sample_name}s of {shape_text(behaviour.shape)}, and {dataset.name} has "
            f"{shape_text(dataset.shape)}. For image files, set dataset.size and dataset.channels."
        )
    else:
        plain = workspace.session.classifiers[slot].once(
            (model.hash, workspace.device),
            lambda: trained_classifier(workspace, spec, behaviour, load_weights(workspace.store, model)),
        )
        plain = at_operating_point(plain.limited_to(workspace.batch_size), behaviour.operating_point)
    return as_asked(with_defence(workspace, plain, spec.defence, dataset), dataset)


def _is_same_model(first: ModelSpec, second: ModelSpec) -> bool:
    # What a defence reads as it runs is not known of a spec that has only just been requested.
    first, second = (
        spec.model_copy(update={"defence": spec.defence.with_reads_hashes(lambda _: None)}) for spec in (first, second)
    )
    if first.origin and second.origin:
        # A user's own model is the same on any dataset.
        return model_hash(first) == model_hash(second)
    return first == second


def _difference(first: ModelSpec, second: ModelSpec) -> str:
    stored, requested = first.flat(), second.flat()
    for key in stored | requested:
        if stored.get(key) != requested.get(key) and not (key == "dataset" and first.origin):
            return f"{key}={stored.get(key, 'null')}, and this one has {key}={requested.get(key, 'null')}"
    if first.served:
        return "other answers from its URL, or another model.version"
    return "other files or weights, or one that an earlier version loaded differently"


def whole_model(workspace: Workspace, model: StoredModel, user_model: UserModel | None) -> StoredModel:
    """The model under this name, trained or copied in again if the store's files of it are damaged."""
    store = workspace.store
    for run_id in unreadable_model_runs(store, model.name):
        _delete(store, run_id)
    # An earlier job of the sweep may have replaced it.
    model = model_named(store, model.name) or model
    if workspace.session.has_whole_files.once(model.run_id, lambda: has_whole_files(store, model)):
        return model
    if model.spec.origin and not user_model:
        raise HarnessError(
            f"Only your own files can replace the damaged copy of {model.name}. "
            "Add the model.* settings with which it was stored, such as model.path."
        )
    dataset = workspace.dataset(model.data)
    trained_on = model.spec.train_data
    if dataset.name != model.spec.dataset or (trained_on and not dataset.train.hash.startswith(trained_on)):
        raise HarnessError(
            f"{model.data.path} has changed since {model.name} was stored, so that model cannot be made again. "
            "Restore the data, or give the model another name=."
        )
    request = RequestedModel(model.name, model.spec, dataset, model.tags, user_model)
    # Its name stays taken until the successor is stored, so that an interruption loses nothing.
    with store.hiding(model.run_id):
        successor, _ = ensure_model(workspace, request)
    _delete(store, model.run_id)
    if successor.hash != model.hash:
        logger.warning(
            f"{model.name} has other weights than before, so its earlier evaluations no longer count for it."
        )
    return successor


def delete_damaged_evaluations(store: Store, successor: Evaluation) -> None:
    """Delete those of the same model, data and attack. One that lacks only examples stays if it holds more units."""
    key = successor.units_key
    for run in find_evaluations(store, units_key=key):
        files = [*run.needed_files, EXAMPLES_FILE] if _covers(successor, run) else run.needed_files
        if run.run_id != successor.run_id and not store.has_whole(run.run_id, files):
            _delete(store, run.run_id)
    for run_id in store.damage.unreadable_with("harness.units_key", key):
        _delete(store, run_id)


def _covers(newer: Evaluation, older: Evaluation) -> bool:
    return (
        set(newer.stored_budgets) >= set(older.stored_budgets)
        and newer.positions >= older.positions
        and (newer.attack.deterministic or newer.protocol.repeats >= older.protocol.repeats)
    )


def _delete(store: Store, run_id: str) -> None:
    store.delete(run_id)
    logger.info("The damaged run is replaced, and is now among MLflow's deleted runs.")
