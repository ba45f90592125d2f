"""Fit a network to [0, 1] NCHW inputs and to logits, and find out what kind of model it is."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from harness.core.behaviour import CHECKS_VERSION, Access, Behaviour
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.memory import OutOfMemory, memory_errors_explained
from harness.core.origin import Interface
from harness.domains.image.inputs import Inputs, find_inputs
from harness.models.answers import are_labels, as_texts, one_hot_answers, returns_names
from harness.models.classifier import DEFAULT_BATCH_SIZE, TILE, Classifier
from harness.models.failures import ModelFailure, cause_of
from harness.models.network import Function, Network
from harness.models.scores import MASKED, Logits, class_column, find_logits
from harness.models.seeding import seeded
from harness.protocol.order import sample_order

VALUES_PER_BATCH = 200_000
# Half of them are real samples, and the rest noise.
PROBES = 2 * TILE
BLACK_BOX_NOTE = "it is a black box, because"


@dataclass(frozen=True)
class Samples:
    """A few images to try a model on, and what a model that returns labels may call their classes."""

    images: Tensor
    labels: list[int]
    classes: int
    class_names: tuple[str, ...] = ()
    # What the store has recorded of such a model, which other data must not change.
    known: Behaviour | None = None

    @classmethod
    def of(cls, dataset: Dataset, known: Behaviour | None = None) -> Self:
        ids = sample_order(len(dataset.test), 0)[:TILE]
        images = torch.from_numpy(dataset.test.inputs(ids))
        return cls(images, dataset.test.labels[ids].tolist(), dataset.classes, dataset.class_names, known)


@dataclass(frozen=True)
class Adapted:
    classifier: Classifier
    behaviour: Behaviour


def adapt(network: Network, asked: Interface, samples: Samples, batch_size: int | None = None) -> Adapted:
    """No call exceeds `batch_size`. Where the memory runs out, smaller batches are tried."""
    while True:
        try:
            with seeded(0, network.device):
                return _adapt(network, asked, samples, batch_size)
        except OutOfMemory:
            batch_size = min(batch_size or PROBES, PROBES) // 2
            if not batch_size:
                raise


def _adapt(network: Network, asked: Interface, samples: Samples, batch_size: int | None) -> Adapted:
    channels, height, width = samples.images.shape[1:]
    noise = torch.rand(PROBES - len(samples.images), channels, height, width)
    probes = torch.cat([samples.images, noise]).to(network.device)
    inputs = find_inputs(network, asked, probes[: min(batch_size or TILE, TILE)])
    batch_size = batch_size or _usual_batch_size(inputs, probes)
    batches = probes.split(batch_size)

    @torch.no_grad()
    def probe(function: Function) -> Tensor:
        return torch.cat([function(batch) for batch in batches])

    access: Access
    if spellings := _label_spellings(inputs, batches, samples):
        logits, access = Logits(one_hot_answers(inputs, spellings)), "labels"
        class_names = () if spellings == _numbers(len(spellings)) else spellings
        gradient_notes: list[str] = []
    else:
        logits = find_logits(inputs, probe)
        has_gradients, gradient_notes = _try_gradient(logits.function, batches[0])
        if not (has_gradients or gradient_notes) and network.framework == "torch":
            gradient_notes = [
                f"{BLACK_BOX_NOTE} no gradient reaches its input, as with torch.no_grad(), detach(), NumPy or "
                "quantised layers in its forward pass"
            ]
        access = "gradients" if has_gradients else "scores"
        class_names = _own_class_names(network, inputs.interface)
    first = probe(logits.function)
    random = any(_differ(first, probe(logits.function)) for _ in range(2))

    notes = []
    if inputs.interface.channels not in (None, channels):
        notes.append(f"it takes {'colour' if channels == 1 else 'grey'} images, so the data's are converted inside it")
    notes += [*logits.notes, *gradient_notes, *network.notes]
    if random:
        notes.append("its outputs are random even in inference mode, so it is judged over several draws")
    classifier = Classifier(
        logits.function, network.device, batch_size, network.has_own_threads, bounds_graph=True, random=random
    )
    behaviour = Behaviour(
        shape=(channels, height, width),
        outputs=first.shape[1],
        access=access,
        random=random,
        from_probabilities=logits.from_probabilities,
        batch_dependent=not random and _depends_on_batch(logits.function, batches[0]),
        notes=tuple(notes),
        class_names=class_names,
        checks_version=CHECKS_VERSION,
    )
    return Adapted(classifier, behaviour)


def _usual_batch_size(inputs: Inputs, probes: Tensor) -> int:
    values = inputs.prepare(probes[:1]).numel()
    size = min(DEFAULT_BATCH_SIZE, max(1, VALUES_PER_BATCH // (TILE * values)) * TILE)
    return size if probes.device.type == "cpu" else 4 * size


def _label_spellings(inputs: Inputs, batches: tuple[Tensor, ...], samples: Samples) -> tuple[str, ...]:
    """What a model that returns labels returns for each class. Empty for a model that returns scores."""
    if samples.known and samples.known.access == "labels":
        return samples.known.class_names or _numbers(samples.known.outputs - 1)
    returns, threshold = inputs.interface.returns, inputs.interface.threshold
    if returns == "labels" and threshold is not None:
        raise HarnessError("model.threshold applies to a score, and model.returns=labels. Leave one of them out.")
    if returns not in (None, "labels") or threshold is not None:
        return ()
    replies = []
    for batch in torch.cat(batches).split(inputs.network.fixed_batch_size or len(batches[0])):
        outputs, rows = inputs.raw_outputs(batch)
        if returns is None and math.prod(outputs.shape) != rows:
            return ()
        replies += outputs.reshape(-1)[: len(batch)].tolist()
    if returns is None and not are_labels(replies, samples.classes):
        return ()
    if returns_names(as_texts(replies), samples.labels, samples.class_names):
        return samples.class_names
    return _numbers(samples.classes)


def _numbers(classes: int) -> tuple[str, ...]:
    return tuple(map(str, range(classes)))


def _own_class_names(network: Network, interface: Interface) -> tuple[str, ...]:
    names = network.class_names
    if names and interface.classes:
        return tuple(names[class_column(name, names, len(names))] for name in interface.classes)
    return names


def _try_gradient(logits: Function, batch: Tensor) -> tuple[bool, list[str]]:
    """Whether the model has gradients, and a note if asking for them raised an error."""
    images = batch.clone().requires_grad_()
    try:
        with torch.enable_grad(), memory_errors_explained():
            scores = logits(images)
            if not scores.requires_grad:
                return False, []
            (gradient,) = torch.autograd.grad(scores[:, 0].sum(), images, allow_unused=True)
    except OutOfMemory:
        raise
    except Exception as error:
        cause = error.__cause__ if isinstance(error, ModelFailure) and error.__cause__ else error
        return False, [f"{BLACK_BOX_NOTE} its gradient fails with {cause_of(cause)}"]
    return gradient is not None, []


@torch.no_grad()
def _depends_on_batch(logits: Function, batch: Tensor) -> bool:
    other_company = batch.clone()
    other_company[1::2] = 1 - batch[1::2] / 4
    return _differ(logits(batch)[::2], logits(other_company)[::2])


def _differ(first: Tensor, second: Tensor) -> bool:
    first, second = first.nan_to_num(0, 0, 0), second.nan_to_num(0, 0, 0)
    # A masked class would set the scale, and hide any difference in the others.
    masked = (first <= MASKED) | ((first == first[0]).all(0) & (len(first) > 1))
    return bool((first - second).abs().max() > 1e-4 * first.masked_fill(masked, 0).abs().max())
