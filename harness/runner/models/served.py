"""When the model behind a URL is one that the store holds already, and so shares its results.

A URL says nothing of the weights, so a served model is stored as its fingerprint, which every command checks again.
It also checks those of its evaluations; see `runner.metering`. Where they could not show other weights,
only the user's `model.version` lets results be reused.
"""

import logging
import math
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import torch

from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.hashing import digest
from harness.core.origin import SERVED, UNHASHABLE, Interface, Origin, SavedModel
from harness.core.prompts import PLACEHOLDER
from harness.core.serving import Served
from harness.domains.registry import domain_on
from harness.models.adapt import Adapted
from harness.models.classifier import TILE
from harness.models.failures import ModelFailure
from harness.models.loaders.bundle import Bundle
from harness.models.seeding import seeded
from harness.models.served.fingerprint import Fingerprint
from harness.models.served.traffic import DEFAULT_MAX_QUERIES
from harness.runner.models.consent import has_consent, remember_consent
from harness.runner.models.loading import adapt_to, samples_of
from harness.runner.workspace import Workspace
from harness.store.base import Store
from harness.store.records.evaluations import find_evaluations
from harness.store.records.models import StoredModel, all_models, has_whole_files, user_files

if TYPE_CHECKING:
    from harness.models.served.endpoint import Endpoint

logger = logging.getLogger(__name__)

FINGERPRINT_FILE = "fingerprint.json.gz"
# On an evaluation that has that file: how many requests it holds.
FINGERPRINT_TAG = "harness.fingerprint"
MODEL_EXCHANGES = 2 * TILE
# See `core.behaviour.CHECKS_VERSION`.
SOUND_CHECKS_VERSION = 3
# A smaller difference from a fingerprint is mere rounding, and passes in silence.
NOTABLE_DRIFT = 0.001
PROMPT_WORDS_IN_NAME = 6
# With the checked model, where identifying it took the checks, so that those are not paid for twice.
Identified = tuple[Bundle, Origin, Adapted | None]


def named_endpoint(workspace: Workspace, saved: SavedModel, dataset: Dataset | None = None) -> "Endpoint":
    """Return the endpoint of a model whose URL the user has just typed. A chat model can be asked only on a dataset."""
    served = saved.served(workspace.batch_size)
    served = served.on(dataset) if dataset else served
    remember_consent(served.url, served.token_env)
    remember_consent(served.url, "version", saved.interface.version)
    return _endpoint(workspace, served, saved.interface)


def stored_endpoint(workspace: Workspace, model: StoredModel) -> "Endpoint":
    """Return the endpoint of a model that is called by its name. It must still be the one that was stored."""
    origin = model.spec.origin
    assert origin is not None and origin.served is not None
    served, version = origin.served, origin.interface.version
    if not (workspace.trust or has_consent(served.url, served.token_env)):
        token = f", with the token in your variable {served.token_env}" if served.token_env else ""
        raise HarnessError(
            f"{model.name} was stored by another user or machine, and your samples would go to {served.url}{token}. "
            "If you mean that, add trust=true."
        )
    is_vouched_for = version == workspace.session.servers.version or has_consent(served.url, "version", version)
    if origin.object_hash == UNHASHABLE and not is_vouched_for:
        raise HarnessError(
            f"Nothing shows that {served.url} still serves {model.name}. If it does, evaluate it with model.url and "
            f"model.version={version}."
        )
    endpoint = _endpoint(workspace, served, origin.interface)
    if not _still_matches(workspace, model, endpoint):
        raise HarnessError(
            f"{served.url} no longer answers as {model.name} did, so it serves other weights or filters its "
            "inputs otherwise. Evaluate it as a new model, with model.url."
        )
    return endpoint


def require_still_served(workspace: Workspace, model: StoredModel, dataset: Dataset) -> None:
    """Check a model that is called by its name. Even stored results must not pass for those of what answers now."""
    if not model.spec.served:
        return
    if _may_be_misread(model, dataset):
        raise HarnessError(
            f"An earlier version of the harness asked {model.name} differently, so its results may not hold. "
            "Evaluate it again with model.url, under another name."
        )
    stored_endpoint(workspace, model)


def identified_by_answers(workspace: Workspace, saved: SavedModel, dataset: Dataset) -> Identified:
    endpoint = named_endpoint(workspace, saved, dataset)
    served, interface = endpoint.served, saved.interface
    candidates = _stored_at(workspace.store, served, interface)
    for model in candidates:
        if _may_be_misread(model, dataset):
            continue
        if has_whole_files(workspace.store, model) and _still_matches(workspace, model, endpoint):
            bundle = _bundle(served, _fingerprint_file(workspace, model))
            return bundle, _origin_of(model).model_copy(update={"served": served}), None
    bundle, origin, adapted = _new(workspace, endpoint, interface, dataset)
    # It may answer clean samples as another does, and differ only under attack.
    while any(_origin_of(model).content_hash == origin.content_hash for model in candidates):
        origin = origin.model_copy(update={"distinction": digest(origin.content_hash)})
    return bundle, origin, adapted


def _may_be_misread(model: StoredModel, dataset: Dataset) -> bool:
    """Whether the version of the harness that stored it may have sent it other values, or misread its answers."""
    then = model.behaviour
    if then.checks_version >= SOUND_CHECKS_VERSION:
        return False
    may_have_several_labels = any("do not add up to 1" in note for note in then.notes)
    has_threshold = _origin_of(model).interface.threshold is not None
    return then.batch_dependent or may_have_several_labels or has_threshold or has_gaps(dataset)


def has_gaps(dataset: Dataset) -> bool:
    rows = domain_on(dataset).adapter.with_and_without_gaps()
    return rows is not None and bool(rows.isnan().any())


def still_answers(workspace: Workspace, origin: Origin, fingerprint: Fingerprint) -> bool:
    """Whether the server, asked with the settings of `origin`, still gives the answers of this fingerprint."""
    assert origin.served is not None
    return _drift(fingerprint, _endpoint(workspace, origin.served, origin.interface)) is not None


def require_same_answers(workspace: Workspace, model: StoredModel, origin: Origin, of_run: Fingerprint) -> None:
    """Check both fingerprints after an evaluation, since a deployment may have come in between."""
    assert origin.served is not None
    endpoint = _endpoint(workspace, origin.served, origin.interface)
    if fingerprint_of(workspace, model).drift(endpoint) is None or _drift(of_run, endpoint) is None:
        raise endpoint.changed()


def requests_to_identify(store: Store, served: Served, interface: Interface) -> int:
    """The most that it takes to tell which of the stored models answers at this address."""
    models = _stored_at(store, served, interface)
    return len(models) * MODEL_EXCHANGES + sum(size for _, size in _fingerprinted_runs(store, models))


def fingerprint_of(workspace: Workspace, model: StoredModel) -> Fingerprint:
    return Fingerprint.from_bytes(_fingerprint_file(workspace, model).read_bytes())


def has_fingerprint(store: Store, run_id: str) -> bool:
    return FINGERPRINT_TAG in store.tags(run_id) and store.has_whole(run_id, [FINGERPRINT_FILE])


def _new(workspace: Workspace, endpoint: "Endpoint", interface: Interface, dataset: Dataset) -> Identified:
    adapter = domain_on(dataset).adapter
    adapted = adapt_to(dataset, endpoint.network(adapter), interface, workspace.batch_size)
    probes = samples_of(dataset).batch
    # Where the noise is real samples too, the store gets no more of those.
    if adapter.has_fixed_noise:
        with seeded(0, probes.device):
            probes = torch.cat([probes, adapter.noise(TILE, tuple(probes.shape[1:]))])
    fingerprint = Fingerprint.of(endpoint, adapted.classifier, probes)
    file = workspace.session.scratch() / FINGERPRINT_FILE
    file.write_bytes(fingerprint.to_bytes())
    bundle = _bundle(endpoint.served, file)
    origin = Origin(format=SERVED, files_hash=bundle.hash, interface=interface, served=endpoint.served)
    if not (interface.version or fingerprint.is_telling):
        label = workspace.session.servers.version
        labelled = interface.model_copy(update={"version": label})
        origin = origin.model_copy(update={"interface": labelled, "object_hash": UNHASHABLE})
        if workspace.store.persistent:
            endpoint.client.how_to_resume = f"With model.version={label}, the same command goes on from here."
    return bundle, origin, adapted


def _endpoint(workspace: Workspace, served: Served, interface: Interface) -> "Endpoint":
    # Other models do without the HTTP library.
    from harness.models.served.client import Client
    from harness.models.served.endpoint import Endpoint

    limit = workspace.max_queries or DEFAULT_MAX_QUERIES
    servers = workspace.session.servers
    client = servers.clients.once((served.connection, limit), lambda: Client(served, workspace.traffic, limit))
    if not workspace.store.persistent:
        client.how_to_resume = "With a store, the same call would go on from here."
    asked = served.model_copy(update={"batch_size": workspace.batch_size or served.batch_size})
    key = (client, asked, interface.output, interface.returns, interface.multi_label)
    return servers.endpoints.once(key, lambda: Endpoint(asked, client, interface, servers.answers))


def _still_matches(workspace: Workspace, model: StoredModel, endpoint: "Endpoint") -> bool:
    store, origin = workspace.store, _origin_of(model)

    def check() -> bool:
        assert origin.served is not None
        # Under other names or behind the harness's defences, the same server has answered.
        kin = [
            other
            for other in _stored_at(store, origin.served, origin.interface)
            if _origin_of(other).content_hash == origin.content_hash
        ]
        of_runs = (
            Fingerprint.from_bytes(store.read(run_id, FINGERPRINT_FILE))
            for run_id, _ in _fingerprinted_runs(store, kin)
            if has_fingerprint(store, run_id)
        )
        largest = 0.0
        for fingerprint in chain([fingerprint_of(workspace, model)], of_runs):
            if (drift := _drift(fingerprint, endpoint)) is None:
                return False
            largest = max(largest, drift)
        if largest > NOTABLE_DRIFT:
            change = "in a label or two" if math.isinf(largest) else f"by up to {largest:.2g} in a log-probability"
            logger.info(
                f"{model.name}: its answers differ from the stored ones {change}, as a server's rounding may make "
                "them. If its weights have changed, give it a new model.version."
            )
        return True

    return workspace.session.servers.still_serves.once((endpoint, store, origin.content_hash, origin.interface), check)


def _drift(fingerprint: Fingerprint, endpoint: "Endpoint") -> float | None:
    try:
        return fingerprint.drift(endpoint)
    except ModelFailure:
        # The present model takes other inputs.
        return None


def _stored_at(store: Store, served: Served, interface: Interface) -> list[StoredModel]:
    return [
        model
        for model in all_models(store)
        if model.spec.served and (model.spec.served.address, _origin_of(model).interface) == (served.address, interface)
    ]


def _fingerprinted_runs(store: Store, models: list[StoredModel]) -> Iterator[tuple[str, int]]:
    """The id of each evaluation that has a fingerprint, and the number of its requests."""
    for model_hash in dict.fromkeys(model.hash for model in models):
        for run in find_evaluations(store, model_hash=model_hash):
            if size := store.tags(run.run_id).get(FINGERPRINT_TAG):
                yield run.run_id, int(size)


def _origin_of(model: StoredModel) -> Origin:
    assert model.spec.origin is not None
    return model.spec.origin


def _fingerprint_file(workspace: Workspace, model: StoredModel) -> Path:
    return user_files(workspace.store, model, workspace.session.scratch())[FINGERPRINT_FILE]


def _bundle(served: Served, fingerprint: Path) -> Bundle:
    return Bundle(SERVED, default_stem(served), {FINGERPRINT_FILE: fingerprint})


def default_stem(served: Served) -> str:
    """Name a model after its id and its prompt's first words, after the model in the URL's path, or after the host."""
    if served.id and served.prompt:
        opening = re.findall(r"\w+", PLACEHOLDER.sub(" ", served.prompt).lower())[:PROMPT_WORDS_IN_NAME]
        return "-".join([*re.findall(r"[\w.]+", served.id.rpartition("/")[2]), *opening])[:80]
    parts = urlsplit(served.url)
    words = [word for word in parts.path.split("/") if word not in ("", "invocations", "infer")]
    stem = "-".join(words[words.index("models") + 1 :] if "models" in words else words[-1:])
    return stem or str(parts.hostname)
