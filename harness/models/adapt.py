"""Fit a network to a domain's samples and to logits, and find out what kind of model it is."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from harness.core.behaviour import CHECKS_VERSION, Access, Behaviour
from harness.core.errors import HarnessError
from harness.core.origin import Interface
from harness.models.alone import ALONE_NOTE, AsAlone, differ
from harness.models.answers import are_labels, as_texts, one_hot_answers, returns_names
from harness.models.classifier import DEFAULT_BATCH_SIZE, TILE, Classifier
from harness.models.devices import gpu_batch_size, rows_that_fit
from harness.models.failures import ModelFailure, OutOfMemory, cause_of, memory_errors_explained
from harness.models.inputs import Adapter, Inputs
from harness.models.layer_reader import LayerReader
from harness.models.multi_label import label_logits
from harness.models.network import Function, Network, Samples
from harness.models.odds import LogOdds
from harness.models.outputs import NO_SCORES, Logits, as_rows, chosen_columns, class_column
from harness.models.scores import find_logits
from harness.models.seeding import seeded
from harness.models.twin.twinned import Twinned

VALUES_PER_BATCH = 200_000
# Half of them are real samples, and the rest noise.
PROBES = 2 * TILE
NO_GRADIENT = (
    "no gradient reaches its input, as with torch.no_grad(), detach(), NumPy, integers or quantised layers in it"
)
Made = TypeVar("Made")


@dataclass(frozen=True)
class Adapted:
    classifier: Classifier
    behaviour: Behaviour


@dataclass(frozen=True)
class Fitted:
    """A network as a function to logits, before the checks that do not change that function."""

    inputs: Inputs
    logits: Logits
    classifier: Classifier
    # What a model that returns labels returns for each class. Empty for a model that returns scores.
    spellings: tuple[str, ...]
    # The samples and then noise, and their logits.
    probes: Tensor
    probe_logits: Tensor


def adapt(
    adapter: Adapter, network: Network, interface: Interface, samples: Samples, batch_size: int | None = None
) -> Adapted:
    """Make a classifier of a network, by trying it on some samples.

    Args:
        adapter: Prepares the samples of their domain.
        network: The model as it was loaded.
        interface: The user's settings for it.
        samples: Up to TILE samples to try it on.
        batch_size: No call exceeds it. Where the memory runs out, smaller batches are tried.
    """

    def attempt(size: int | None) -> Adapted:
        return _checked(adapter, _fitted(adapter, network, interface, samples, size), samples, size)

    return _within_memory(attempt, network, batch_size)


def unchecked_classifier(
    adapter: Adapter, network: Network, interface: Interface, samples: Samples, batch_size: int | None
) -> Classifier:
    """Make the classifier that `adapt` does, without its checks and for predictions alone."""
    return _within_memory(partial(_fitted, adapter, network, interface, samples), network, batch_size).classifier


def _within_memory(attempt: Callable[[int | None], Made], network: Network, batch_size: int | None) -> Made:
    while True:
        try:
            with seeded(0, network.device):
                return attempt(batch_size)
        except OutOfMemory:
            batch_size = min(batch_size or PROBES, PROBES) // 2
            if not batch_size:
                raise


def _fitted(
    adapter: Adapter, network: Network, interface: Interface, samples: Samples, batch_size: int | None
) -> Fitted:
    if unused := interface.keys_beyond(adapter.settings):
        raise HarnessError(f"model.{min(unused)} does not apply to this kind of data. Leave it out.")
    known_point = samples.known.operating_point if samples.known else None
    interface = interface.at_threshold(known_point.threshold if known_point else None)
    if interface.thresholds and not interface.multi_label:
        raise HarnessError("A threshold for each label needs model.multi_label=true. Add that, or give one number.")
    if network.metered:
        probes, tried = samples.batch, 1
    else:
        noise = adapter.noise(PROBES - len(samples.batch), tuple(samples.batch.shape[1:]))
        probes, tried = torch.cat([samples.batch, noise]).to(network.device), min(batch_size or TILE, TILE)
    inputs = adapter.find_inputs(network, interface, probes[:tried])
    network = inputs.network
    batch_size = batch_size or network.batch_size or adapter.batch_size or _usual_batch_size(inputs, probes)
    batches = probes.split(batch_size)
    if network.for_data:
        network = network.for_data(inputs.prepare(samples.batch).split(batch_size), samples, interface)
        inputs = replace(inputs, network=network, interface=inputs.interface.over(network.interface))

    @torch.no_grad()
    def probe(function: Function) -> Tensor:
        return torch.cat([function(batch) for batch in batches])

    spellings = () if interface.multi_label else _label_spellings(inputs, batches, samples)
    if interface.multi_label:
        logits = label_logits(inputs, probe, samples, _label_names(inputs, samples))
    else:
        logits = Logits(one_hot_answers(inputs, spellings)) if spellings else find_logits(inputs, probe)
    first = probe(logits.function) if logits.on_probes is None else logits.on_probes
    random = any(differ(first, probe(logits.function)) for _ in range(2))
    classifier = Classifier(
        logits.function,
        network.device,
        batch_size,
        network.has_own_threads,
        reader=network.reader or _layer_reader(inputs, probes[:1]),
        padded=network.padded,
        metered=network.metered,
        concurrency=network.concurrency,
        bounds_graph=True,
        random=random,
        log_odds=logits.log_odds,
        operating_point=logits.operating_point,
        may_be_multi_label=logits.may_be_multi_label,
        multi_label=logits.multi_label,
    )
    return Fitted(inputs, logits, classifier, spellings, probes, first)


def _layer_reader(inputs: Inputs, sample: Tensor) -> LayerReader | None:
    network, graph = inputs.network, inputs.network.graph
    if graph is None:
        return None
    return LayerReader(
        network.framework,
        lambda: graph(inputs.one_batch(sample)),
        lambda function: inputs.for_prover.feeding(function, as_rows),
        partial(chosen_columns, inputs),
        network.device if network.framework == "torch" else torch.device("cpu"),
    )


def _checked(adapter: Adapter, fitted: Fitted, samples: Samples, batch_limit: int | None) -> Adapted:
    network, classifier, spellings = fitted.inputs.network, fitted.classifier, fitted.spellings
    function = fitted.logits.function
    batch = fitted.probes[: classifier.batch_size]
    shape = tuple(batch.shape[1:])
    access: Access
    black_box_cause = network.black_box_cause
    if spellings or fitted.logits.are_answers:
        access = "labels"
        class_names = () if spellings == _numbers(len(spellings)) else spellings
    else:
        has_gradients, failure = (False, None) if network.metered else _try_gradient(function, batch)
        if failure:
            black_box_cause = f"its gradient fails with {failure}"
        elif not has_gradients and network.framework == "torch":
            black_box_cause = NO_GRADIENT
        access = "gradients" if has_gradients else "scores"
        class_names = _class_names(network, fitted.inputs.interface)
    if classifier.multi_label:
        class_names = _label_names(fitted.inputs, samples)

    notes = [*fitted.inputs.notes(shape), *fitted.logits.notes]
    if black_box_cause:
        notes.append(f"it gives no gradients, because {black_box_cause}")
    notes += network.notes
    if classifier.random:
        notes.append("its outputs are random even in inference mode, so it is judged over several draws")
    batch_logits = fitted.probe_logits[: len(batch)]
    # Each query of a metered model counts, so it is checked on the probes alone.
    as_alone = AsAlone(function, checked_size=math.inf if network.metered else 1)
    if not classifier.random and len(batch) > 1:
        as_alone.check(batch, batch_logits, range(0, len(batch), 2))
        classifier = replace(classifier, function=as_alone)
    if network.when_deterministic and not classifier.random:
        network.when_deterministic(as_alone.one_at_a_time)
        classifier = replace(classifier, function=function)
    if as_alone.one_at_a_time:
        notes.append(ALONE_NOTE)
        classifier = replace(classifier, padded=False, log_odds=classifier.log_odds and _by_row(classifier.log_odds))
    behaviour = Behaviour(
        shape=shape,
        outputs=batch_logits.shape[1],
        access=access,
        black_box_cause=black_box_cause,
        random=classifier.random,
        from_probabilities=fitted.logits.from_probabilities,
        notes=tuple(notes),
        class_names=class_names,
        checks_version=CHECKS_VERSION,
        has_probabilities=network.has_probabilities and fitted.logits.has_probabilities,
        operating_point=classifier.operating_point,
        multi_label=classifier.multi_label,
    )
    classifier = replace(classifier, access=access)
    if network.framework != "torch" or access != "gradients" or not adapter.tunes_models:
        return Adapted(classifier, behaviour)
    if batch.is_cuda and not batch_limit:
        fitting = rows_that_fit(function, batch, torch.cuda.get_device_properties(batch.device).total_memory)
        classifier = replace(classifier, batch_size=min(classifier.batch_size, fitting))
    elif batch.is_cpu and not (behaviour.random or as_alone.one_at_a_time):
        noise = fitted.probes[len(samples.batch) :]
        classifier = replace(classifier, function=Twinned(classifier, function, samples.batch, noise))
    return Adapted(classifier, behaviour)


def _by_row(log_odds: LogOdds) -> LogOdds:
    return lambda batch, logits: torch.cat(list(map(log_odds, batch.split(1), logits.split(1))))


def _usual_batch_size(inputs: Inputs, probes: Tensor) -> int:
    values = inputs.prepare(probes[:1]).numel()
    size = min(DEFAULT_BATCH_SIZE, max(1, VALUES_PER_BATCH // (TILE * values)) * TILE)
    if probes.device.type == "cpu":
        return size
    # Only for torch on CUDA can the memory that a batch takes be measured.
    return gpu_batch_size(values) if probes.is_cuda and inputs.network.framework == "torch" else 4 * size


def _label_spellings(inputs: Inputs, batches: tuple[Tensor, ...], samples: Samples) -> tuple[str, ...]:
    """Find what a model that returns labels returns for each class. Empty for a model that returns scores."""
    if samples.known and samples.known.access == "labels":
        return samples.known.class_names or _numbers(samples.known.outputs - 1)
    returns = inputs.interface.returns
    has_threshold = inputs.interface.has_threshold
    if returns == "labels" and has_threshold:
        raise HarnessError(NO_SCORES)
    if returns not in (None, "labels"):
        return ()
    replies = []
    for batch in torch.cat(batches).split(inputs.network.fixed_batch_size or len(batches[0])):
        prepared = inputs.one_batch(batch)
        outputs = inputs.raw_outputs(prepared)
        if returns is None and math.prod(outputs.shape) != len(prepared):
            return ()
        replies += outputs.reshape(-1)[: len(batch)].tolist()
    if has_threshold and _are_scores(replies, samples.classes):
        return ()
    if has_threshold:
        raise HarnessError(NO_SCORES)
    if returns is None and not are_labels(replies, samples.classes):
        return ()
    if returns_names(as_texts(replies), samples.labels, samples.class_names):
        return samples.class_names
    return _numbers(samples.classes)


def _are_scores(replies: list[Any], classes: int) -> bool:
    """Whether a threshold can apply to these replies. Whole numbers are scores, as of points, unless all are labels."""
    if isinstance(replies[0], int):
        return not set(replies) <= set(range(classes))
    return isinstance(replies[0], float)


def _numbers(classes: int) -> tuple[str, ...]:
    return tuple(map(str, range(classes)))


def _class_names(network: Network, interface: Interface) -> tuple[str, ...]:
    names = network.class_names
    if names and interface.classes:
        return tuple(names[class_column(name, names, len(names))] for name in interface.classes)
    return names


def _label_names(inputs: Inputs, samples: Samples) -> tuple[str, ...]:
    """A multi-label model without names keeps its first data's, since its thresholds may have been set by those."""
    listed = () if samples.class_names == _numbers(len(samples.class_names)) else samples.class_names
    return _class_names(inputs.network, inputs.interface) or listed


def _try_gradient(logits: Function, batch: Tensor) -> tuple[bool, str | None]:
    """Whether the model has gradients, and the error if asking for them raised one."""
    batch = batch.clone().requires_grad_()
    try:
        with torch.enable_grad(), memory_errors_explained():
            scores = logits(batch)
            if not scores.requires_grad:
                return False, None
            (gradient,) = torch.autograd.grad(scores[:, 0].sum(), batch, allow_unused=True)
    except OutOfMemory:
        raise
    except Exception as error:
        cause = error.__cause__ if isinstance(error, ModelFailure) and error.__cause__ else error
        return False, cause_of(cause)
    return gradient is not None, None
