"""When a user's model is one that the store holds already, and so shares its results.

A model in files is known by those files. One that Python code makes has a first key from its weights and a few
outputs, as in stores of format 1. That proves nothing, so the hash of the whole object decides. It becomes part of
the key, as `Origin.distinction`, wherever the first key could stand for another model too.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple
from functools import cache, partial

import numpy as np
from torch import Tensor

from harness.core.behaviour import CHECKS_VERSION
from harness.core.console import activity
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.hashing import digest
from harness.core.origin import UNHASHABLE, Origin
from harness.domains.registry import domain_on
from harness.models.adapt import Adapted, unchecked_classifier
from harness.models.alone import differ
from harness.models.classifier import TILE, Classifier
from harness.models.glance import PAIR, fitted_on_a_pair
from harness.models.identity.object_hash import Unhashable, hashes_of
from harness.models.inputs import Adapter
from harness.models.network import Network, Samples
from harness.models.scores import STRIPPED_NOTE
from harness.models.seeding import seeded
from harness.protocol.clean import clean_predictions
from harness.protocol.order import blocks
from harness.runner.models.defences import with_defence
from harness.runner.models.diagnosis import require_one_label
from harness.runner.models.loading import adapt_to
from harness.runner.workspace import Workspace
from harness.store.records.evaluations import find_evaluations, load_outcomes, usable
from harness.store.records.models import StoredModel, all_models

# Other hardware rounds differently.
CONFIDENCE_TOLERANCE = 0.01
# These formats hold only the names of their code.
PICKLES = ("pickle", "joblib")


@activity("Identifying the model")
def identified(workspace: Workspace, origin: Origin, network: Callable[[], Network], dataset: Dataset) -> Origin:
    """The origin with the hashes under which the model is stored. Files alone are not loaded for this."""
    if origin.format in ("python", "memory") or (origin.format in PICKLES and origin.runs_code):
        origin = _with_object_hash(workspace, origin, network(), dataset)
    if any(origin.differs_in_code(model.spec.origin or origin) for model in _stored_under(workspace, origin)):
        origin = origin.model_copy(update={"distinction": origin.object_hash})
    for model in _stored_under(workspace, origin):
        if model.behaviour.checks_version < CHECKS_VERSION:
            adapted = adapt_to(dataset, network(), origin.interface, workspace.batch_size, model.behaviour)
            require_one_label(model.name, adapted.classifier, dataset, network(), origin.interface)
            if was_misread(workspace, model, adapted, dataset):
                distinction = digest(origin.object_hash, CHECKS_VERSION)
                return origin.model_copy(update={"distinction": distinction})
    return origin


def identity_notes(origin: Origin) -> tuple[str, ...]:
    if origin.object_hash != UNHASHABLE:
        return ()
    if origin.served:
        return (
            "its answers are too coarse or too random to tell it from other weights, so another command reuses or "
            f"resumes its results only with model.version={origin.interface.version}",
        )
    return ("its state cannot be hashed, so no other command reuses its results; model.version=LABEL allows that",)


def require_unchanged(
    workspace: Workspace, adapter: Adapter, model: StoredModel, origin: Origin, network: Network
) -> None:
    """Refuse a model that the store's copy of its code no longer builds as it was stored."""
    if not (origin.state_hash or origin.object_hash):
        return
    if origin.object_hash == UNHASHABLE:
        raise HarnessError(
            f"The state of {model.name} cannot be hashed, so nothing shows that it is still the model that was stored. "
            "Evaluate it from its code with model.version=LABEL, and change that label whenever the model changes."
        )
    behaviour = model.behaviour
    noise = Samples(adapter.fixed_noise(TILE, behaviour.shape), [], behaviour.outputs - 1, behaviour.class_names)
    rebuilt, _ = _hashed(workspace, adapter, origin, network, noise)
    differs = origin.differs_in_code(rebuilt)
    if origin.distinction and origin.distinction == origin.object_hash:
        # Nothing else identifies it, so a hash that cannot be compared will not do.
        differs = origin.object_hash != rebuilt.object_hash
    differs |= origin.packages_hash not in (None, rebuilt.packages_hash)
    if differs or origin.state_hash not in (None, rebuilt.state_hash):
        raise HarnessError(
            f"{origin.factory or 'Its code'} no longer builds the model that was stored as {model.name}: something "
            "that it reads or imports has changed. Restore that, or evaluate the new model under another name."
        )


def was_misread(workspace: Workspace, model: StoredModel, adapted: Adapted, dataset: Dataset) -> bool:
    """Whether the version of the harness that stored the model made something else of it than this one does."""
    then = model.behaviour
    now = adapted.behaviour
    if then.checks_version == CHECKS_VERSION:
        return False
    classifier = with_defence(workspace, adapted.classifier, model.spec.defence, dataset)
    findings = ("outputs", "access", "from_probabilities")
    if then.random != classifier.random or any(getattr(then, name) != getattr(now, name) for name in findings):
        return True
    if then.batch_dependent or (STRIPPED_NOTE in then.notes) != (STRIPPED_NOTE in now.notes):
        return True
    runs = find_evaluations(workspace.store, model_hash=model.hash)
    runs = usable(workspace.store, [run for run in runs if run.data_hash == dataset.test.hash])
    if not runs or then.random:
        return False
    stored = load_outcomes(workspace.store, runs[:1]).samples[blocks(len(dataset.test))[0]]
    fresh = clean_predictions(domain_on(dataset), classifier, dataset.test, stored["id"])
    if (stored["prediction"] != fresh["prediction"]).any():
        return True
    return not np.allclose(stored["confidence"], fresh["confidence"], rtol=CONFIDENCE_TOLERANCE, equal_nan=True)


def _stored_under(workspace: Workspace, origin: Origin) -> list[StoredModel]:
    return [
        model
        for model in all_models(workspace.store)
        if model.spec.origin
        and model.spec.origin.content_hash == origin.content_hash
        and model.spec.origin.interface == origin.interface
    ]


def _with_object_hash(workspace: Workspace, origin: Origin, network: Network, dataset: Dataset) -> Origin:
    adapter = domain_on(dataset).adapter
    noise = Samples(adapter.fixed_noise(TILE, dataset.shape), [], dataset.classes, dataset.output_names)
    origin, random = _hashed(workspace, adapter, origin, network, noise)
    distinction: str | None
    if origin.object_hash == UNHASHABLE:
        distinction = network.load_id
    elif not network.weights() or (random and origin.format == "memory"):
        # The first key holds next to nothing of such a model.
        distinction = origin.object_hash
    else:
        distinction = None
    return origin.model_copy(update={"distinction": distinction})


def _hashed(
    workspace: Workspace, adapter: Adapter, origin: Origin, network: Network, noise: Samples
) -> tuple[Origin, bool]:
    """Return the origin with the network's hashes, and whether the model is random."""
    if fitted := fitted_on_a_pair(adapter, network, origin.interface, noise, workspace.batch_size):
        # Such as the memory running out, for which the full fit has a remedy.
        with suppress(HarnessError):
            hashed, logits = _with_hashes(adapter, origin, network, fitted.classifier, noise.batch)
            if not differ(fitted.probe_logits, logits[:PAIR]):
                return hashed, False
    classifier = unchecked_classifier(adapter, network, origin.interface, noise, workspace.batch_size)
    return _with_hashes(adapter, origin, network, classifier, noise.batch)[0], classifier.random


def _with_hashes(
    adapter: Adapter, origin: Origin, network: Network, classifier: Classifier, noise: Tensor
) -> tuple[Origin, Tensor]:
    """Return the origin with the network's hashes, and the logits of the noise.

    The state is the weights with a few outputs to three digits. With `model.version`, the user vouches for the object.
    The noise must be the last batch before the object is hashed, since a model may keep its activations.
    """
    logits = cache(partial(classifier.logits, noise.to(classifier.device)))
    whole = packages = None
    with seeded(0, classifier.device):
        try:
            if not origin.interface.version:
                whole, packages = astuple(hashes_of(network.model, logits))
        except Unhashable:
            whole = UNHASHABLE
        top = logits()[:4].topk(2)
    outputs = [top.indices[:, 0].tolist(), [f"{value:.3g}" for value in top.values.flatten()]]
    if classifier.random or not adapter.has_fixed_noise:
        outputs = []
    state = None if origin.format in PICKLES else digest(outputs, *network.weights())
    hashes = {"state_hash": state, "object_hash": whole, "packages_hash": packages}
    return origin.model_copy(update=hashes), logits()
