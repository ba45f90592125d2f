"""Find a model in the store, or train it once."""

import time
from collections.abc import Mapping
from dataclasses import replace

from harness.console import say
from harness.errors import HarnessError
from harness.frameworks import load_framework
from harness.frameworks.training import fit
from harness.jobs.workspace import Workspace, config_file, versions
from harness.models.architectures import Architecture, describe
from harness.models.classifier import Classifier
from harness.models.defences import defended
from harness.models.recipe import ModelSpec
from harness.models.weights import Weights, initial_weights, weights_hash
from harness.protocol.probe import probe
from harness.store.models import StoredModel, load_weights, model_named, model_trained_as, save_model


def architecture_of(workspace: Workspace, spec: ModelSpec) -> Architecture:
    dataset = workspace.dataset(spec)
    return describe(spec.model, dataset.shape, dataset.classes)


def build_classifier(workspace: Workspace, spec: ModelSpec, weights: Weights) -> Classifier:
    architecture = architecture_of(workspace, spec)
    model = load_framework(spec.framework).classifier(architecture, weights, workspace.device_for(spec))
    model.batch_size = workspace.batch_size or model.batch_size
    return defended(model, spec.defence)


def require_same_model(name: str, first: ModelSpec, second: ModelSpec) -> None:
    if first != second:
        ours, theirs = first.flat(), second.flat()
        key = next(key for key in ours if ours[key] != theirs.get(key))
        raise HarnessError(
            f"The name {name} stands for a model with {key}={ours[key]}, and this one has "
            f"{key}={theirs[key]}. Give it another name=, or leave name out."
        )


def ensure_model(workspace: Workspace, name: str, spec: ModelSpec, tags: Mapping[str, str]) -> StoredModel:
    store = workspace.store
    if model := model_named(store, name):
        require_same_model(name, model.spec, spec)
        store.set_tags(model.run_id, {key: tag for key, tag in tags.items() if model.tags.get(key) != tag})
        return replace(model, tags={**model.tags, **tags})

    started = time.time()
    dataset = workspace.dataset(spec)
    params = {"data_hash": dataset.test.hash, **versions(spec.framework)}
    if twin := model_trained_as(store, spec):
        say(f"{name}: same recipe as {twin.name}, so it gets those weights")
        weights, initial_hash, curves = load_weights(store, twin), twin.initial_hash, {}
        seconds = twin.facts["train_seconds"]
        params["copied_from"] = twin.run_id
    else:
        architecture, device = architecture_of(workspace, spec), workspace.device_for(spec)
        start = initial_weights(architecture, spec.seed)
        trainer = load_framework(spec.framework).trainer(architecture, start, spec.train, device)
        params |= {"train_data_hash": dataset.train.hash, "device": device}
        clock = time.perf_counter()
        curves = fit(trainer, dataset.train, spec.train, spec.seed, f"Training {name}")
        seconds = time.perf_counter() - clock
        weights, initial_hash = trainer.weights(), weights_hash(start)
        say(f"{name}: trained in {seconds:.0f} s on {device}")
    facts = {**probe(build_classifier(workspace, spec, weights), dataset.test), "train_seconds": seconds}
    say(f"{name}: test accuracy {facts['test_accuracy']:.2%}")
    return save_model(
        store,
        name=name,
        spec=spec,
        weights=weights,
        initial_hash=initial_hash,
        facts=facts,
        tags={**tags, "sweep": workspace.sweep},
        params=params,
        curves=curves,
        config=config_file({"name": name, **spec.model_dump(), "tags": dict(tags)}),
        started=started,
    )
