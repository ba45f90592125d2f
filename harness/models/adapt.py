"""Make a classifier of a user's network, and find out what kind of model it is."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from harness.core.behaviour import BRIEF_NOTE, CHECKS_VERSION, Access, Behaviour
from harness.core.origin import Interface
from harness.models.alone import ALONE_NOTE, AsAlone, differ
from harness.models.classifier import TILE, Classifier
from harness.models.devices import rows_that_fit
from harness.models.failures import ModelFailure, OutOfMemory, cause_of, memory_errors_explained
from harness.models.fitting import Fitted, fit
from harness.models.glance import SameAnswers, fitted_at_a_glance, was_found_ordinary
from harness.models.inputs import Adapter
from harness.models.network import Function, Network, Samples
from harness.models.odds import LogOdds
from harness.models.remembered import remembering
from harness.models.seeding import seeded
from harness.models.twin.twinned import Twinned

# Half of them are real samples, and the rest noise.
PROBES = 2 * TILE
NO_GRADIENT = (
    "no gradient reaches its input, as with torch.no_grad(), detach(), NumPy, integers or quantised layers in it"
)
RANDOM_NOTE = "its outputs are random even in inference mode, so it is judged over several draws"
Made = TypeVar("Made")


@dataclass(frozen=True)
class Adapted:
    classifier: Classifier
    behaviour: Behaviour
    # The logits of the samples that it was tried on, if they are just what the classifier would compute again.
    sample_logits: Tensor | None = None


def adapt(
    adapter: Adapter,
    network: Network,
    interface: Interface,
    samples: Samples,
    batch_size: int | None = None,
    *,
    briefly: bool = False,
) -> Adapted:
    """Make a classifier of a network, by trying it on some samples.

    Args:
        adapter: Prepares the samples of their domain.
        network: The model as it was loaded.
        interface: The user's settings for it.
        samples: Up to TILE samples to try it on.
        batch_size: No call exceeds it. Where the memory runs out, smaller batches are tried.
        briefly: Whether a glance will do for a model that has not had the full checks.
    """
    checked = samples.known if samples.known and not samples.known.checked_briefly else None
    may_glance = was_found_ordinary(checked) if checked else briefly

    def attempt(size: int | None) -> Adapted:
        if may_glance and (fitted := fitted_at_a_glance(adapter, network, interface, samples, size)):
            return _ordinary(adapter, fitted, samples, size, is_brief=not checked)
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
    """Fit the network on all the probes, and see whether it is random."""
    if network.metered:
        probes, tried = samples.batch, 1
    else:
        noise = adapter.noise(PROBES - len(samples.batch), tuple(samples.batch.shape[1:]))
        probes, tried = torch.cat([samples.batch, noise]).to(network.device), min(batch_size or TILE, TILE)
    with remembering(network) as network:
        fitted = fit(adapter, network, interface, samples, batch_size, first=probes[:tried], probes=[probes])
    classifier = fitted.classifier
    with torch.no_grad():
        repeats = (torch.cat(list(map(classifier.function, probes.split(classifier.batch_size)))) for _ in range(2))
        random = any(differ(fitted.probe_logits, repeat) for repeat in repeats)
    # Noise that is rare need not show again.
    if (known := samples.known) and known.checks_version == CHECKS_VERSION:
        random |= RANDOM_NOTE in known.notes
    return replace(fitted, classifier=replace(classifier, random=random))


def _ordinary(
    adapter: Adapter, fitted: Fitted, samples: Samples, batch_limit: int | None, *, is_brief: bool
) -> Adapted:
    """Return a model that has passed the glance. If that is all the check it has had, its later passes are watched."""
    classifier, count = fitted.classifier, len(samples.batch)
    as_alone = AsAlone(classifier.function, checked_size=min(count, classifier.batch_size))
    adapted = _described(adapter, fitted, samples, batch_limit, as_alone, "gradients", None)
    if is_brief:
        watch, notes = SameAnswers(), (*adapted.behaviour.notes, BRIEF_NOTE)
        watch(fitted.probes[:count], fitted.probe_logits[:count])
        adapted = Adapted(
            replace(adapted.classifier, watch=watch), adapted.behaviour.model_copy(update={"notes": notes})
        )
    return adapted if count % classifier.tile else replace(adapted, sample_logits=fitted.probe_logits[:count])


def _checked(adapter: Adapter, fitted: Fitted, samples: Samples, batch_limit: int | None) -> Adapted:
    """Find out what the model shows, and whether a sample scores in a batch as it does alone."""
    network, classifier = fitted.inputs.network, fitted.classifier
    batch = fitted.probes[: classifier.batch_size]
    access: Access = "labels"
    black_box_cause = network.black_box_cause
    if not (fitted.spellings or fitted.logits.are_answers):
        has_gradients, failure = (False, None) if network.metered else _try_gradient(classifier.function, batch)
        if failure:
            black_box_cause = f"its gradient fails with {failure}"
        elif not has_gradients and network.framework == "torch":
            black_box_cause = NO_GRADIENT
        access = "gradients" if has_gradients else "scores"
    # Each query of a metered model counts, so it is checked on the probes alone.
    as_alone = AsAlone(classifier.function, checked_size=math.inf if network.metered else 1)
    if not classifier.random and len(batch) > 1:
        as_alone.check(batch, fitted.probe_logits[: len(batch)], range(0, len(batch), 2))
    return _described(adapter, fitted, samples, batch_limit, as_alone, access, black_box_cause)


def _described(
    adapter: Adapter,
    fitted: Fitted,
    samples: Samples,
    batch_limit: int | None,
    as_alone: AsAlone,
    access: Access,
    black_box_cause: str | None,
) -> Adapted:
    """Return the classifier and the behaviour that follow from what the checks have found."""
    network, classifier = fitted.inputs.network, fitted.classifier
    function, batch = classifier.function, fitted.probes[: classifier.batch_size]
    shape = tuple(batch.shape[1:])
    notes = [*fitted.inputs.notes(shape), *fitted.logits.notes]
    if black_box_cause:
        notes.append(f"it gives no gradients, because {black_box_cause}")
    notes += network.notes
    if classifier.random:
        notes.append(RANDOM_NOTE)
    if not classifier.random and len(batch) > 1:
        classifier = replace(classifier, function=as_alone)
    if network.when_deterministic and not classifier.random:
        network.when_deterministic(as_alone.one_at_a_time)
        classifier = replace(classifier, function=function)
    if as_alone.one_at_a_time:
        notes.append(ALONE_NOTE)
        classifier = replace(classifier, padded=False, log_odds=classifier.log_odds and _by_row(classifier.log_odds))
    behaviour = Behaviour(
        shape=shape,
        outputs=fitted.probe_logits.shape[1],
        access=access,
        black_box_cause=black_box_cause,
        random=classifier.random,
        from_probabilities=fitted.logits.from_probabilities,
        notes=tuple(notes),
        class_names=fitted.class_names(samples),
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
