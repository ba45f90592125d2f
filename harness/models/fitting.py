"""Fit a network to a domain's samples, and its outputs to logits, by trying it on a few probes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from harness.core.errors import HarnessError
from harness.core.origin import Interface
from harness.models.answers import are_labels, as_texts, one_hot_answers, returns_names
from harness.models.classifier import DEFAULT_BATCH_SIZE, TILE, Classifier
from harness.models.devices import gpu_batch_size
from harness.models.inputs import Adapter, Inputs
from harness.models.layer_reader import LayerReader
from harness.models.multi_label import label_logits
from harness.models.network import Function, Network, Samples
from harness.models.outputs import NO_SCORES, Logits, as_rows, chosen_columns, class_column
from harness.models.scores import find_logits

VALUES_PER_BATCH = 200_000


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

    def class_names(self, samples: Samples) -> tuple[str, ...]:
        """Return what the model calls its outputs, or nothing if it numbers them."""
        if self.classifier.multi_label:
            return _label_names(self.inputs, samples)
        if self.spellings or self.logits.are_answers:
            return () if self.spellings == _numbers(len(self.spellings)) else self.spellings
        return _class_names(self.inputs.network, self.inputs.interface)


def fit(
    adapter: Adapter,
    network: Network,
    interface: Interface,
    samples: Samples,
    batch_size: int | None,
    *,
    first: Tensor,
    probes: Sequence[Tensor],
) -> Fitted:
    """Return the network as a function to logits. Its classifier is taken to be deterministic.

    Args:
        adapter, network, interface, samples, batch_size: See `adapt`.
        first: The batch on which each way to prepare the inputs is tried.
        probes: The batches whose outputs show what the network returns. They begin with the samples.
    """
    if unused := interface.keys_beyond(adapter.settings):
        raise HarnessError(f"model.{min(unused)} does not apply to this kind of data. Leave it out.")
    known_point = samples.known.operating_point if samples.known else None
    interface = interface.at_threshold(known_point.threshold if known_point else None)
    if interface.thresholds and not interface.multi_label:
        raise HarnessError("A threshold for each label needs model.multi_label=true. Add that, or give one number.")
    inputs = adapter.find_inputs(network, interface, first)
    network = inputs.network
    batch_size = batch_size or network.batch_size or adapter.batch_size or _usual_batch_size(inputs, first)
    batches = tuple(batch for part in probes for batch in part.split(batch_size))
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
    probe_logits = probe(logits.function) if logits.on_probes is None else logits.on_probes
    classifier = Classifier(
        logits.function,
        network.device,
        batch_size,
        network.has_own_threads,
        reader=network.reader or _layer_reader(inputs, batches[0][:1]),
        padded=network.padded,
        metered=network.metered,
        concurrency=network.concurrency,
        bounds_graph=True,
        log_odds=logits.log_odds,
        operating_point=logits.operating_point,
        may_be_multi_label=logits.may_be_multi_label,
        multi_label=logits.multi_label,
    )
    return Fitted(inputs, logits, classifier, spellings, torch.cat(batches), probe_logits)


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
