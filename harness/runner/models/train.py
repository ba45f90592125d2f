"""Train a model, once however many jobs need it."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import torch

from harness.attacks.probe import first_predictions, probe
from harness.core.behaviour import Behaviour, OperatingPoint
from harness.core.dataset import Dataset, Shape
from harness.core.model_spec import ModelSpec
from harness.domains.registry import class_names_of, domain_on
from harness.models.classifier import Classifier
from harness.models.layer_reader import LayerReader
from harness.runner.models.defences import defended_behaviour, with_defence
from harness.runner.models.thresholds import at_operating_point, trained_point
from harness.runner.resume import Checkpoint
from harness.runner.workspace import Workspace, config_file, versions
from harness.store.records.models import (
    ModelRecord,
    StoredModel,
    load_weights,
    model_hash,
    model_trained_as,
    save_model,
    weights_file,
)
from harness.training.architectures import Architecture, describe
from harness.training.frameworks import load_framework
from harness.training.frameworks.torch import build
from harness.training.loop import Progress, fit
from harness.training.weights import Weights, fold_batch_norm, initial_weights, weights_hash

logger = logging.getLogger(__name__)

# Below this many weights, more threads hardly help.
SMALL_MODEL = 100_000


def architecture_of(spec: ModelSpec, shape: Shape, classes: int) -> Architecture:
    architecture = describe(spec.model, shape, classes)
    if spec.init == "native":
        return replace(architecture, numerics=load_framework(spec.framework).NATIVE_NUMERICS)
    return architecture


def trained_classifier(workspace: Workspace, spec: ModelSpec, behaviour: Behaviour, weights: Weights) -> Classifier:
    architecture = architecture_of(spec, behaviour.shape, behaviour.outputs)
    classifier = load_framework(spec.framework).classifier(architecture, weights, workspace.device_for(spec))
    # Every framework runs these very layers, with batch norm folded alike.
    return replace(classifier, reader=LayerReader("torch", lambda: build(*fold_batch_norm(architecture, weights))))


def train(
    workspace: Workspace, name: str, spec: ModelSpec, dataset: Dataset, tags: Mapping[str, str], checkpoint: Checkpoint
) -> StoredModel:
    """Train and store a model. One that differs from a stored one only in defence or threshold gets those weights."""
    store = workspace.store
    started = time.time()
    params = {"data_hash": dataset.test.hash, "device": workspace.device_for(spec), **versions(spec.framework)}
    curves: dict[str, list[float]] = {}
    twin = model_trained_as(store, spec)
    if twin:
        logger.info(f"{name}: same recipe as {twin.name}, so it gets those weights")
        weights = load_weights(store, twin)
        initial_hash = twin.initial_hash
        seconds = twin.facts["train_seconds"]
        params["copied_from"] = twin.run_id
    else:
        weights, initial_hash, progress = _fitted(workspace, name, spec, dataset, checkpoint)
        curves = progress.curves
        seconds = progress.seconds
        params["train_data_hash"] = dataset.train.hash
        logger.info(f"{name}: trained in {seconds:.0f} s on {params['device']}")
    behaviour = Behaviour(shape=dataset.shape, outputs=dataset.classes)
    identity = model_hash(spec, weights)
    plain = workspace.session.classifiers["model"].once(
        (identity, workspace.device), lambda: trained_classifier(workspace, spec, behaviour, weights)
    )

    def deployed(point: OperatingPoint | None) -> Classifier:
        cut = at_operating_point(plain.limited_to(workspace.batch_size), point)
        return with_defence(workspace, cut, spec.defence, dataset)

    point, of_threshold = trained_point(spec.reading, dataset, deployed)
    if point:
        notes = (point.text(class_names_of(dataset, behaviour)),)
        behaviour = behaviour.model_copy(update={"operating_point": point, "notes": notes})
    classifier = deployed(point)
    behaviour = defended_behaviour(workspace, behaviour, spec.defence, dataset, classifier.device)
    domain = domain_on(dataset)
    facts = probe(domain, classifier, dataset, first_predictions(domain, classifier, dataset))
    facts |= {"train_seconds": seconds, **of_threshold}
    for line in (f"test accuracy {facts['test_accuracy']:.2%}", *behaviour.notes):
        logger.info(f"{name}: {line}")
    record = ModelRecord(
        name=name,
        spec=spec,
        data=dataset.source,
        behaviour=behaviour,
        hash=identity,
        initial_hash=initial_hash,
        facts=facts,
    )
    config = config_file({"name": name, **spec.model_dump(mode="json", exclude_none=True), "tags": dict(tags)})
    return save_model(
        store,
        record,
        files={**weights_file(weights), "config.yaml": config},
        tags={**tags, "sweep": workspace.sweep},
        params=params,
        curves=curves,
        started=started,
    )


def _fitted(
    workspace: Workspace, name: str, spec: ModelSpec, dataset: Dataset, checkpoint: Checkpoint
) -> tuple[Weights, str, Progress]:
    assert spec.train is not None and spec.seed is not None
    framework = load_framework(spec.framework)
    architecture = architecture_of(spec, dataset.shape, dataset.classes)
    initialise = framework.native_weights if spec.init == "native" else initial_weights
    start = initialise(architecture, spec.seed)
    trainer = framework.trainer(architecture, start, spec.train, workspace.device_for(spec))
    earlier = None
    saved = checkpoint.load()
    if saved:
        notes, arrays = saved
        earlier = Progress(**notes, trainer_state=list(arrays.values()))
        logger.info(f"{name}: resuming after epoch {len(earlier.curves['train_loss'])}")

    def save(progress: Progress) -> None:
        notes = {"curves": progress.curves, "generator_state": progress.generator_state, "seconds": progress.seconds}
        checkpoint.save(notes, {str(index): values for index, values in enumerate(progress.trainer_state)})

    small = sum(values.size for values in start.values()) < SMALL_MODEL
    with _threads(1 if small else workspace.session.training_threads):
        progress = fit(trainer, dataset.train, spec.train, spec.seed, f"Training {name}", earlier, save)
    return trainer.weights(), weights_hash(start), progress


@contextmanager
def _threads(count: int | None) -> Iterator[None]:
    """torch sums gradients in another order with other threads, so a parallel sweep must train as a serial one."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
