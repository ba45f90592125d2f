"""A user's model: identify it, check it, copy it into the store, and load it from there."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.attacks.probe import accuracy_text
from harness.core.console import activity
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.hashing import digest
from harness.core.model_spec import Defence, ModelSpec
from harness.core.origin import LOGGED_FUNCTION, Interface, Origin, SavedModel
from harness.domains.registry import domain_on
from harness.models.adapt import Adapted
from harness.models.classifier import Classifier
from harness.models.glance import NeedsFullChecks
from harness.models.loaders.bundle import Bundle, factory_model, folder_bundle, hub_model, saved_model
from harness.models.network import Network, untrusted
from harness.models.served.counted import counted
from harness.protocol.domain import Domain
from harness.protocol.false_positives import chosen_threshold, require_rate_met, threshold_ids
from harness.runner.models.consent import has_consent, remember_consent
from harness.runner.models.defences import with_defence
from harness.runner.models.diagnosis import require_fit
from harness.runner.models.findings import findings, replace_brief_findings, stored_as
from harness.runner.models.identity import identified, require_unchanged, was_misread
from harness.runner.models.label_checks import require_same_labels
from harness.runner.models.loading import adapt_to, framework_of, load_network, require_checkpoint_for_state
from harness.runner.models.served import stored_endpoint
from harness.runner.models.thresholds import as_asked, flagging
from harness.runner.resume import exclusively
from harness.runner.session import Slot
from harness.runner.workspace import Workspace, config_file, versions
from harness.store.mlflow.logged_models import fetched, is_logged_model, is_model_uri, native_file
from harness.store.records.models import (
    MODEL_FOLDER,
    ModelRecord,
    StoredModel,
    model_hash,
    model_named,
    save_model,
    user_files,
)
from harness.store.records.sources import ModelSource

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class UserModel:
    bundle: Bundle
    origin: Origin
    framework: str
    network: Callable[[], Network]
    # What its URI stood for, if it was fetched from MLflow.
    sources: tuple[ModelSource, ...] = ()
    # Where it has been checked already.
    adapted: Adapted | None = None


def in_files(workspace: Workspace, saved: SavedModel, dataset: Dataset) -> UserModel:
    """Find and identify a model's files. One that Python code makes is loaded, since no file tells what it is."""
    bundle, origin = _found(workspace, saved)
    network = partial(_network, workspace, bundle, origin, domain_on(dataset))
    framework = network().framework if origin.factory else framework_of(bundle)
    key = (origin.model_dump_json(), dataset.name, workspace.store)
    identity = workspace.session.origin_of_files.once(key, lambda: identified(workspace, origin, network, dataset))
    sources = workspace.resolved(saved.path).sources if saved.path and is_model_uri(saved.path) else ()
    return UserModel(bundle, identity, framework, network, sources)


def network_in_files(workspace: Workspace, saved: SavedModel, domain: Domain) -> Network:
    return _network(workspace, *_found(workspace, saved), domain)


def in_memory(
    workspace: Workspace, network: Callable[[], Network], interface: Interface, dataset: Dataset
) -> UserModel:
    """Identify a model that was handed over in Python. That may show a function to be metered from then on."""
    loaded = network()
    # A model with its tokeniser is named after the model.
    model = loaded.model[0] if isinstance(loaded.model, tuple) else loaded.model
    bundle = Bundle("memory", getattr(model, "__name__", type(model).__name__).strip("<>"), {})
    origin = Origin(format=bundle.format, files_hash=bundle.hash, interface=interface)
    require_checkpoint_for_state(bundle, origin)
    # Once, because a model whose state cannot be hashed gets a new identity each time.
    identity = workspace.session.origins_of_objects.once(
        (loaded.load_id, interface, dataset.name), lambda: identified(workspace, origin, lambda: loaded, dataset)
    )
    return UserModel(bundle, identity, loaded.framework, network)


@activity("Checking the model")
def store_user_model(
    workspace: Workspace, name: str, spec: ModelSpec, user_model: UserModel, dataset: Dataset, tags: Mapping[str, str]
) -> StoredModel:
    """Check a user's model, and copy it into the store. Nothing is stored unless it passes."""
    started = time.time()
    network = user_model.network()
    interface = user_model.origin.interface
    twins = stored_as(workspace.store, spec)
    briefly = workspace.session.checks_briefly and spec.defence == Defence()
    briefly &= all(twin.behaviour.checked_briefly for twin in twins)
    # Rare noise that has shown under another name need not show again.
    known = next(
        (twin.behaviour for twin in twins if twin.behaviour.random and twin.behaviour.access == "gradients"), None
    )
    adapted = user_model.adapted or adapt_to(dataset, network, interface, workspace.batch_size, known, briefly=briefly)
    facts: dict[str, float] = {}
    if rate := interface.false_positive_rate:
        if interface.multi_label:
            require_same_labels(name, adapted.behaviour, dataset)
        flagged = flagging(dataset, interface.flagged_classes)
        facts["threshold_samples"] = len(threshold_ids(flagged.test, rate))

        def deployed(plain: Adapted) -> Classifier:
            return as_asked(with_defence(workspace, plain.classifier, spec.defence, dataset), flagged)

        interface = interface.at_threshold(chosen_threshold(domain_on(dataset), deployed(adapted), flagged.test, rate))
        adapted = adapt_to(dataset, network, interface, workspace.batch_size, known)
        require_rate_met(domain_on(dataset), deployed(adapted), flagged.test, rate)
    require_fit(
        name,
        adapted.classifier,
        adapted.behaviour,
        dataset,
        workspace.min_accuracy,
        (network, interface),
        lacks_weights=bool(user_model.origin.factory and not user_model.origin.entry and network.weights()),
    )
    kept_loaded(workspace, spec, dataset, lambda: adapted.classifier)
    behaviour, found = findings(workspace, adapted, spec, dataset)
    facts |= found
    for line in (f"{accuracy_text(facts)} on {facts['test_samples']:,} samples", *behaviour.notes):
        logger.info(f"{name}: {line}")
    record = ModelRecord(
        name=name,
        spec=spec,
        data=dataset.source,
        behaviour=behaviour,
        hash=model_hash(spec),
        initial_hash=user_model.origin.content_hash,
        facts=facts,
    )
    config = config_file({"name": name, **spec.model_dump(mode="json", exclude_none=True), "tags": dict(tags)})
    if user_model.bundle.hash != user_model.origin.files_hash:
        raise HarnessError(f"The files of {name} changed while it was checked. Run the command again.")
    if not behaviour.checked_briefly:
        replace_brief_findings(workspace.store, twins, dataset, behaviour, facts)
    return save_model(
        workspace.store,
        record,
        files={
            **{f"{MODEL_FOLDER}/{place}": path for place, path in user_model.bundle.files.items()},
            "config.yaml": config,
        },
        tags={**tags, "sweep": workspace.sweep},
        params={
            "data_hash": dataset.test.hash,
            "format": user_model.origin.format,
            "device": str(adapted.classifier.device),
            **versions(spec.framework),
        },
        curves={},
        started=started,
    )


def checked_in_full(
    workspace: Workspace, model: StoredModel, dataset: Dataset, user_model: UserModel | None
) -> StoredModel:
    """Give a model that has had only the brief checks the full ones, unless there is nothing to load it from."""
    origin, store = model.spec.origin, workspace.store
    if not (origin and model.behaviour.checked_briefly) or (origin.format == "memory" and not user_model):
        return model
    with exclusively(store, model.hash, model.name), activity("Checking the model"):
        twins = stored_as(store, model.spec)
        # Another process may have checked it while this one waited.
        if any(twin.behaviour.checked_briefly for twin in twins):
            adapted = user_adapted(workspace, model, dataset, user_model)
            if dataset.name != model.spec.dataset:
                require_fit(model.name, adapted.classifier, adapted.behaviour, dataset, workspace.min_accuracy)
            kept_loaded(workspace, model.spec, dataset, lambda: adapted.classifier)
            behaviour, facts = findings(workspace, adapted, model.spec, dataset)
            for note in (note for note in behaviour.notes if note not in model.behaviour.notes):
                logger.info(f"{model.name}: {note}")
            replace_brief_findings(store, twins, dataset, behaviour, facts)
    return model_named(store, model.name) or model


def user_adapted(workspace: Workspace, model: StoredModel, dataset: Dataset, user_model: UserModel | None) -> Adapted:
    """Load a user's model from the files that the user has just named, or else from the store's copy."""
    origin = model.spec.origin
    assert origin is not None
    network = user_model.network() if user_model else _stored_network(workspace, model, origin, domain_on(dataset))
    briefly = workspace.session.checks_briefly and model.behaviour.checked_briefly
    adapted = adapt_to(dataset, network, origin.interface, workspace.batch_size, model.behaviour, briefly=briefly)
    if briefly and not adapted.behaviour.checked_briefly:
        raise NeedsFullChecks
    if not user_model and was_misread(workspace, model, adapted, dataset):
        raise HarnessError(
            f"An earlier version of the harness loaded {model.name} differently, so its stored results do not hold. "
            "Evaluate it again from its files, under another name."
        )
    return adapted


def kept_loaded(
    workspace: Workspace, spec: ModelSpec, dataset: Dataset, load: Callable[[], Classifier], slot: Slot = "model"
) -> Classifier:
    """Load a classifier once for the jobs that can share it."""
    samples = dataset.shape, dataset.source.is_cropped, domain_on(dataset).adapter.key
    session = workspace.session
    key = (
        model_hash(spec),
        workspace.device,
        workspace.batch_size,
        workspace.max_queries,
        samples,
        session.checks_briefly,
    )
    return (session.servers.classifiers if spec.served else session.classifiers[slot]).once(key, load)


def _found(workspace: Workspace, saved: SavedModel) -> tuple[Bundle, Origin]:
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
    if origin.factory or origin.runs_code:
        remember_consent(*_code_of(origin))
    return bundle, origin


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
    folder = _logged_folder(workspace, saved.path)
    file = native_file(folder)
    bundle = saved_model(file) if file else folder_bundle(LOGGED_FUNCTION, folder, ("MLmodel", "*.*", "*/**/*.*"))
    place, _, rest = saved.path.rstrip("/").partition(":/")
    stem = "-".join(rest.split("/")) if place == "models" else Path(saved.path).name
    return Bundle(bundle.format, stem, bundle.files, bundle.entry)


def _logged_folder(workspace: Workspace, path: str) -> Path:
    if not is_model_uri(path):
        return Path(path).expanduser().absolute()
    model = workspace.resolved(path)
    return workspace.session.downloads.once(model, lambda: fetched(model, workspace.store, workspace.session.scratch()))


def _network(workspace: Workspace, bundle: Bundle, origin: Origin, domain: Domain) -> Network:
    settings = origin.model_dump(mode="json", exclude={"state_hash", "object_hash", "distinction"})
    key = digest(settings, workspace.device, domain.adapter.key)
    load = partial(load_network, bundle, origin, workspace.device, domain)
    network = workspace.session.network_from_files.once(key, load)
    return counted(network, workspace.counts, workspace.max_queries)


def _stored_network(workspace: Workspace, model: StoredModel, origin: Origin, domain: Domain) -> Network:
    if origin.served:
        return stored_endpoint(workspace, model).network(domain.adapter)
    if origin.format == "memory":
        raise HarnessError(
            f"{model.name} was evaluated from memory, so the store has its outcomes but no copy of it. "
            "Call harness.evaluate on it again for what is missing."
        )
    if (origin.factory or origin.runs_code) and not (workspace.trust or has_consent(*_code_of(origin))):
        raise untrusted(f"{model.name} was stored with Python code, by another user or machine")
    files = user_files(workspace.store, model, workspace.session.scratch())
    bundle = Bundle(origin.format, model.name, files, origin.entry, origin.factory)
    network = _network(workspace, bundle, origin, domain)
    require_unchanged(workspace, domain.adapter, model, origin, network)
    return network


def _code_of(origin: Origin) -> tuple[object, ...]:
    """Return all that decides which code runs when the model is loaded."""
    return origin.files_hash, origin.factory, origin.options
