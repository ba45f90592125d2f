"""Models in the store: trained ones as their weights, and users' as copies of their files."""

import io
import tempfile
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, JsonValue

from harness.core.behaviour import Behaviour
from harness.core.errors import HarnessError, suggest
from harness.core.fields import Settings
from harness.core.hashing import digest
from harness.core.model_spec import ModelSpec
from harness.domains.settings import StoredSource, StoredSpec
from harness.models.loaders.bundle import Bundle
from harness.store.base import Store
from harness.store.damage import NPZ_DAMAGE, Damaged
from harness.store.records.evaluations import Evaluation
from harness.store.records.older_formats import upgraded_behaviour
from harness.store.records.sources import ModelSource, sources_in
from harness.store.runs import RESERVED_TAG_PREFIXES, MetricPoint, NewRun, Run
from harness.training.weights import Weights, weights_hash

MODEL_FOLDER = "model"
WEIGHTS_FILE = f"{MODEL_FOLDER}/weights.npz"
# Tags that the harness sets for people to filter by. Users' own tags may not take these keys.
RESERVED_TAGS = ("model_name", "attack", "sweep", "deterministic")
SHORTEST_ID_PREFIX = 8
REVISION_TAG = "harness.revision"


class ModelRecord(Settings):
    name: str
    spec: StoredSpec
    data: StoredSource
    behaviour: Annotated[Behaviour, AfterValidator(upgraded_behaviour)]
    # Of framework, architecture, weights, preprocessing and defence. Two names with one hash are one model.
    hash: str
    # Models that share it are near twins: they began from the same weights, or come from the same files.
    initial_hash: str
    facts: dict[str, float]


class _Revision(Settings):
    """What was found after the record was written. It is one short tag, so that it is set whole or not at all."""

    # Only the fields that differ from the record's.
    behaviour: dict[str, JsonValue]
    facts: dict[str, float]


class StoredModel(ModelRecord):
    run_id: str
    tags: dict[str, str]
    params: dict[str, str]
    # What it was fetched as, if it came from MLflow.
    sources: tuple[ModelSource, ...] = ()

    def __hash__(self) -> int:
        return hash(self.run_id)

    @property
    def settings(self) -> dict[str, str]:
        """What models can be selected and grouped by."""
        return {"name": self.name, **self.params, **{f"tags.{key}": tag for key, tag in self.tags.items()}}


def model_hash(spec: ModelSpec, weights: Weights | None = None) -> str:
    """A user's own model needs no weights here, since its origin holds their hash."""
    defence = spec.defence.identity
    if spec.origin:
        return digest(spec.origin.content_hash, spec.origin.interface.given, defence)
    reading = [spec.reading.given] if spec.reading.given else []
    return digest(spec.framework, spec.model, spec.init, weights_hash(weights or {}), defence, *reading)


def all_models(store: Store) -> list[StoredModel]:
    by_name: dict[str, StoredModel] = {}
    for model in store.records("model", _findable_model):
        by_name.setdefault(model.name, model)
    return list(by_name.values())


def model_named(store: Store, name: str) -> StoredModel | None:
    return next(iter(store.records("model", _findable_model, name_hash=digest(name))), None)


def model_trained_as(store: Store, spec: ModelSpec) -> StoredModel | None:
    """A model whose weights can stand in for training this one."""
    twins = store.records("model", _findable_model, spec_hash=spec.training_key)
    return next((twin for twin in twins if has_whole_files(store, twin)), None)


def unreadable_model_runs(store: Store, name: str) -> list[str]:
    """The ids of the runs that held a model of this name, and whose record cannot be read."""
    store.name_runs_without_kind()
    all_models(store)
    return [
        run_id
        for run_id, tags in store.damage.unreadable.items()
        if tags.get("harness.name_hash") == digest(name)
        or (tags.get("harness.kind"), tags.get("model_name")) == ("model", name)
    ]


def has_whole_files(store: Store, model: StoredModel) -> bool:
    """Whether the model can be loaded from the store as it was stored. If not, its run is named."""
    if not model.spec.origin:
        return store.has_whole(model.run_id, [WEIGHTS_FILE])
    try:
        with tempfile.TemporaryDirectory() as scratch:
            user_files(store, model, Path(scratch))
    except Damaged as damage:
        store.damage.warn(damage)
        return False
    return True


def user_files(store: Store, model: StoredModel, scratch: Path) -> dict[str, Path]:
    """The store's copy of a user's model, each file by its place. A server's are downloaded into `scratch`."""
    assert model.spec.origin is not None
    expected = model.spec.origin.files_hash
    if expected == Bundle("", "", {}).hash:
        return {}
    folder = store.fetch(model.run_id, MODEL_FOLDER, scratch)
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    files = {path.relative_to(folder).as_posix(): path for path in paths}
    try:
        if Bundle("", model.name, files).hash != expected:
            raise ValueError("its hash has changed")
    except (OSError, ValueError) as error:
        raise store.damaged(model.run_id, f"{MODEL_FOLDER}/", error) from error
    return files


def weights_file(weights: Weights) -> dict[str, bytes]:
    arrays: dict[str, Any] = dict(weights)
    file = io.BytesIO()
    np.savez(file, **arrays)
    return {WEIGHTS_FILE: file.getvalue()}


def save_model(
    store: Store,
    model: ModelRecord,
    *,
    files: Mapping[str, bytes | Path],
    tags: Mapping[str, str],
    params: Mapping[str, str],
    curves: Mapping[str, list[float]],
    started: float,
) -> StoredModel:
    """Write a model as a new run. `curves` are the metrics of its training, with one value an epoch."""
    run = NewRun(
        kind="model",
        name=f"{model.name} · {'model' if model.spec.origin else 'train'}",
        record=model.model_dump(mode="json"),
        files=files,
        started=started,
        hashes={"name_hash": digest(model.name), "spec_hash": model.spec.training_key},
        tags={**tags, "model_name": model.name},
        params={**model.spec.flat(), **params, "model_hash": model.hash},
        metrics={**curves, **{key: [value] for key, value in model.facts.items()}},
    )
    return _model(Run(store.write(run), dict(run.record), dict(tags), run.logged_params))


def revise_model(store: Store, model: StoredModel, behaviour: Behaviour, facts: Mapping[str, float]) -> None:
    """Replace the findings on a model that has had only the brief checks. Its run keeps its id and its files."""
    assert model.behaviour.checked_briefly
    changed = {key for key, value in behaviour if value != getattr(model.behaviour, key)}
    revision = _Revision(behaviour=behaviour.model_dump(mode="json", include=changed), facts=dict(facts))
    store.set_tags(model.run_id, {REVISION_TAG: revision.model_dump_json()})
    new = {key: value for key, value in facts.items() if value != model.facts.get(key)}
    points = [MetricPoint(key, len(store.history(model.run_id, key)), value) for key, value in new.items()]
    store.add_points(model.run_id, points)


def load_weights(store: Store, model: StoredModel) -> Weights:
    try:
        with np.load(io.BytesIO(store.read(model.run_id, WEIGHTS_FILE))) as arrays:
            weights = dict(arrays)
        if model_hash(model.spec, weights) != model.hash:
            raise ValueError("its hash has changed")
    except NPZ_DAMAGE as error:
        raise store.damaged(model.run_id, WEIGHTS_FILE, error) from error
    return weights


def is_users_tag(key: str) -> bool:
    return key not in RESERVED_TAGS and not key.startswith(RESERVED_TAG_PREFIXES)


def _model(run: Run) -> StoredModel:
    tags = {key: value for key, value in run.tags.items() if is_users_tag(key)}
    of_the_run = {"run_id": run.id, "tags": tags, "params": run.params, "sources": sources_in(run.tags)}
    model = StoredModel.model_validate(run.record | of_the_run)
    if REVISION_TAG not in run.tags:
        return model
    revision = _Revision.model_validate_json(run.tags[REVISION_TAG])
    behaviour = Behaviour.model_validate(dict(model.behaviour) | revision.behaviour)
    return model.model_copy(update={"behaviour": behaviour, "facts": revision.facts})


def _findable_model(run: Run) -> StoredModel:
    """A model that is listed, but not found by its name, would be trained again under that name."""
    model = _model(run)
    if run.tags.get("harness.name_hash") != digest(model.name):
        raise ValueError("its tag harness.name_hash is missing or has changed")
    return model


def models_matching(
    pattern: str, models: Sequence[StoredModel], evaluations: Sequence[Evaluation] = ()
) -> list[StoredModel]:
    """An exact name wins, so a name with `*` or `[` stays itself. An evaluation's id stands for its model."""
    found = [model for model in models if model.name == pattern]
    if not found and len(pattern) >= SHORTEST_ID_PREFIX:
        evaluated = {run.model_name for run in evaluations if run.run_id.startswith(pattern)}
        found = [model for model in models if model.run_id.startswith(pattern) or model.name in evaluated]
    if not found:
        found = [model for model in models if fnmatchcase(model.name, pattern)]
    if not found:
        hint = suggest(pattern, (model.name for model in models))
        raise HarnessError(f"No stored model matches {pattern}. {hint} `harness list` shows them all.")
    return found
