"""A user's own model: identify it, check it, copy it into the store, and load it from there."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness.console import say
from harness.data.dataset import Dataset, Shape
from harness.errors import HarnessError
from harness.hashing import digest
from harness.jobs.workspace import Workspace, config_file, versions
from harness.loading.adapt import adapt, probe_images
from harness.loading.bundle import Bundle, factory_model, folder_bundle, hub_model, saved_model
from harness.loading.diagnosis import require_fit
from harness.loading.load import from_object, load_network
from harness.loading.network import Network, untrusted
from harness.models.behaviour import Behaviour
from harness.models.classifier import TILE, Classifier
from harness.models.defences import defended
from harness.models.origin import FORMATS, Interface, Origin, SavedModel
from harness.models.recipe import ModelSpec
from harness.paths import cache_folder
from harness.protocol.probe import first_predictions, probe
from harness.protocol.verify import seeded
from harness.store.logged_models import fetched, is_logged_model, native_file
from harness.store.models import MODEL_FOLDER, ModelRecord, StoredModel, model_hash, save_model


@dataclass(frozen=True)
class Own:
    bundle: Bundle
    origin: Origin
    framework: str
    network: Callable[[], Network]


def locate(workspace: Workspace, saved: SavedModel, dataset: Dataset) -> Own:
    """Only a factory is loaded for this, since no file tells what it builds."""
    bundle = _bundle(workspace, saved)
    origin = Origin(
        format=bundle.format,
        entry=bundle.entry,
        files_hash=bundle.hash,
        factory=bundle.factory,
        options=saved.options,
        runs_code=workspace.trust,
        interface=saved.interface,
    )
    network = partial(_network, workspace, bundle, origin)
    if origin.factory or origin.runs_code:
        _remember_consent(origin)
    if not origin.factory:
        return Own(bundle, origin, FORMATS[bundle.format], network)
    state = _state_hash(network(), origin.interface, dataset.shape, dataset.classes)
    return Own(bundle, origin.model_copy(update={"state_hash": state}), network().framework, network)


def in_memory(workspace: Workspace, model: Any, interface: Interface, dataset: Dataset) -> Own:
    network = from_object(model, interface.output, workspace.device)
    bundle = Bundle("memory", getattr(model, "__name__", type(model).__name__).strip("<>"), {})
    state = _state_hash(network, interface, dataset.shape, dataset.classes)
    origin = Origin(format=bundle.format, files_hash=bundle.hash, state_hash=state, interface=interface)
    return Own(bundle, origin, network.framework, lambda: network)


def store_own(
    workspace: Workspace, name: str, spec: ModelSpec, own: Own, dataset: Dataset, tags: Mapping[str, str]
) -> StoredModel:
    """Nothing is stored unless the model passes its checks."""
    started, network, interface = time.time(), own.network(), own.origin.interface
    adapted = adapt(network, interface, probe_images(dataset), dataset.classes)
    require_fit(name, adapted.classifier, adapted.outputs, dataset, workspace.min_accuracy, (network, interface))
    workspace.opened.latest("model", (model_hash(spec), workspace.device, dataset.shape), lambda: adapted.classifier)
    classifier = defended(adapted.classifier, spec.defence)
    facts = probe(classifier, dataset, first_predictions(classifier, dataset), gradients=adapted.access == "gradients")
    for line in (f"test accuracy {facts['test_accuracy']:.2%} on {facts['test_samples']:,} samples", *adapted.notes):
        say(f"{name}: {line}")
    behaviour = Behaviour(
        shape=dataset.shape,
        outputs=adapted.outputs,
        access=adapted.access,
        random=classifier.random,
        from_probabilities=adapted.from_probabilities,
        batch_dependent=adapted.batch_dependent,
        notes=tuple(adapted.notes),
    )
    record = ModelRecord(
        name=name,
        spec=spec,
        data=dataset.source,
        behaviour=behaviour,
        hash=model_hash(spec),
        initial_hash=own.origin.content_hash,
        facts=facts,
    )
    config = config_file({"name": name, **spec.model_dump(mode="json", exclude_none=True), "tags": dict(tags)})
    if own.bundle.hash != own.origin.files_hash:
        raise HarnessError(f"The files of {name} changed while it was checked. Run the command again.")
    return save_model(
        workspace.store,
        record,
        files={**{f"{MODEL_FOLDER}/{place}": path for place, path in own.bundle.files.items()}, "config.yaml": config},
        tags={**tags, "sweep": workspace.sweep},
        params={
            "data_hash": dataset.test.hash,
            "format": own.origin.format,
            "device": str(classifier.device),
            **versions(spec.framework),
        },
        curves={},
        started=started,
    )


def own_classifier(workspace: Workspace, model: StoredModel, dataset: Dataset, own: Own | None) -> Classifier:
    """From the files that the user has just named, or else from the store's copy."""
    assert model.spec.origin is not None
    network = own.network() if own else _stored_network(workspace, model, model.spec.origin)
    return adapt(network, model.spec.origin.interface, probe_images(dataset), _label_count(model)).classifier


def _label_count(model: StoredModel) -> int:
    """A model that returns labels was given one output more than its data has classes."""
    return model.behaviour.outputs - 1


def _bundle(workspace: Workspace, saved: SavedModel) -> Bundle:
    if saved.name == "python":
        if not saved.factory:
            raise HarnessError("model=python needs the model's code. Add model.factory=FILE.py:NAME.")
        return factory_model(saved.factory, saved.weights)
    if not saved.path:
        raise HarnessError(f"model={saved.name} needs the model. Add model.path=...; see --help.")
    if saved.name == "huggingface":
        return hub_model(saved.path)
    if not is_logged_model(saved.path):
        return saved_model(Path(saved.path).expanduser())
    folder = fetched(saved.path, workspace.store, workspace.opened.scratch())
    file = native_file(folder)
    bundle = saved_model(file) if file else folder_bundle("pyfunc", folder, ("MLmodel", "*.*", "*/**/*.*"))
    place, _, rest = saved.path.rstrip("/").partition(":/")
    stem = "-".join(rest.split("/")) if place == "models" else Path(saved.path).name
    return Bundle(bundle.format, stem, bundle.files, bundle.entry)


def _network(workspace: Workspace, bundle: Bundle, origin: Origin) -> Network:
    key = digest(origin.model_dump(mode="json", exclude={"state_hash"}), workspace.device)
    return workspace.opened.latest("network", key, lambda: load_network(bundle, origin, workspace.device))


def _stored_network(workspace: Workspace, model: StoredModel, origin: Origin) -> Network:
    if origin.format == "memory":
        raise HarnessError(
            f"{model.name} was evaluated from memory, so the store has its outcomes but no copy of it. "
            "Call harness.evaluate on it again for what is missing."
        )
    if (origin.factory or origin.runs_code) and not (workspace.trust or _consent_file(origin).exists()):
        raise untrusted(f"{model.name} was stored with Python code, by another user or machine")
    files = {}
    if origin.files_hash != Bundle("", "", {}).hash:
        folder = workspace.store.fetch(model.run_id, MODEL_FOLDER, workspace.opened.scratch())
        files = {
            each.relative_to(folder).as_posix(): each
            for each in folder.rglob("*")
            if each.is_file() and "__pycache__" not in each.parts
        }
    bundle = Bundle(origin.format, model.name, files, origin.entry, origin.factory)
    if bundle.hash != origin.files_hash:
        raise workspace.store.damaged(model.run_id, f"{MODEL_FOLDER}/", ValueError("its hash has changed"))
    network = _network(workspace, bundle, origin)
    shape, classes = model.behaviour.shape, _label_count(model)
    if origin.state_hash and _state_hash(network, origin.interface, shape, classes) != origin.state_hash:
        raise HarnessError(
            f"{origin.factory} no longer builds the model that was stored as {model.name}: something that it "
            "reads or imports has changed. Restore that, or evaluate the new model under another name."
        )
    return network


def _state_hash(network: Network, interface: Interface, shape: Shape, classes: int) -> str:
    """The weights, and a few outputs to three digits, which is all that a black box shows of itself."""
    noise = torch.from_numpy(np.random.default_rng(0).random((TILE, *shape), dtype=np.float32))
    classifier = adapt(network, interface, noise, classes).classifier
    with seeded(0, classifier.device):
        top = classifier.logits(noise.to(classifier.device))[:4].topk(2)
    shown = [] if classifier.random else [top.indices[:, 0].tolist(), [f"{each:.3g}" for each in top.values.flatten()]]
    return digest(shown, *network.state())


def _consent_file(origin: Origin) -> Path:
    return cache_folder() / "trusted" / digest(origin.files_hash, origin.factory, origin.options)


def _remember_consent(origin: Origin) -> None:
    """Code that this user has named once may run again from a store. Anyone else's needs trust=true."""
    with suppress(OSError):
        _consent_file(origin).parent.mkdir(parents=True, exist_ok=True)
        _consent_file(origin).touch()
