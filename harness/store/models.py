"""Trained models in the store."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.hashing import digest
from harness.models.recipe import ModelSpec
from harness.models.weights import Weights, weights_hash
from harness.store.client import OWN_TAG_PREFIXES, Run, Store

WEIGHTS_FILE = "model/weights.npz"
# Tags that the harness sets for people to filter by. Users' own tags may not take these keys.
RESERVED_TAGS = ("model_name", "attack", "sweep", "deterministic")
NPZ_DAMAGE = (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True, eq=False)
class StoredModel:
    run_id: str
    name: str
    spec: ModelSpec
    # Of framework, architecture, weights and defence. Two names with one hash are one model.
    hash: str
    initial_hash: str
    facts: dict[str, Any]
    tags: dict[str, str]
    params: dict[str, str]

    @property
    def settings(self) -> dict[str, str]:
        """What models can be selected and grouped by."""
        return {"name": self.name, **self.params, **{f"tags.{key}": tag for key, tag in self.tags.items()}}


def model_hash(spec: ModelSpec, weights: Weights) -> str:
    return digest(spec.framework, spec.model, weights_hash(weights), spec.defence.model_dump(exclude_none=True))


def all_models(store: Store) -> list[StoredModel]:
    by_name: dict[str, StoredModel] = {}
    for run in store.runs("model"):
        by_name.setdefault(run.record["name"], _model(run))
    return list(by_name.values())


def model_named(store: Store, name: str) -> StoredModel | None:
    return next(map(_model, store.runs("model", name_hash=digest(name))), None)


def model_trained_as(store: Store, spec: ModelSpec) -> StoredModel | None:
    return next(map(_model, store.runs("model", spec_hash=spec.training_key)), None)


def save_model(
    store: Store,
    *,
    name: str,
    spec: ModelSpec,
    weights: Weights,
    initial_hash: str,
    facts: Mapping[str, Any],
    tags: Mapping[str, str],
    params: Mapping[str, str],
    curves: Mapping[str, list[float]],
    config: bytes,
    started: float,
) -> StoredModel:
    arrays: dict[str, Any] = dict(weights)
    np.savez(file := io.BytesIO(), **arrays)
    identity = model_hash(spec, weights)
    record = {
        "name": name,
        "spec": spec.model_dump(),
        "hash": identity,
        "initial_hash": initial_hash,
        "facts": dict(facts),
    }
    params = {**spec.flat(), **params, "model_hash": identity}
    run_id = store.write(
        kind="model",
        name=f"{name} · train",
        record=record,
        files={WEIGHTS_FILE: file.getvalue(), "config.yaml": config},
        started=started,
        hashes={"name_hash": digest(name), "spec_hash": spec.training_key},
        tags={**tags, "model_name": name},
        params=params,
        metrics={**curves, **{key: [value] for key, value in facts.items()}},
    )
    return _model(Run(run_id, record, dict(tags), params))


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
    return key not in RESERVED_TAGS and not key.startswith(OWN_TAG_PREFIXES)


def _model(run: Run) -> StoredModel:
    return StoredModel(
        run_id=run.id,
        **{**run.record, "spec": ModelSpec(**run.record["spec"])},
        tags={key: value for key, value in run.tags.items() if is_users_tag(key)},
        params=run.params,
    )
