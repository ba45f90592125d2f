"""Evaluate one stored model under one attack, reusing every unit that the store or a checkpoint already holds."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from harness.core.dataset import Dataset
from harness.core.errors import HarnessError, Incompatible
from harness.core.hashing import digest
from harness.core.outcomes import Outcomes
from harness.core.specs import DEFAULT_ATTACK
from harness.domains.registry import domain_on
from harness.models.classifier import Classifier
from harness.models.failures import ModelChanged
from harness.protocol.calls import Observer
from harness.protocol.clean import clean_predictions
from harness.protocol.order import blocks, require_within_limits, sample_limit, sample_order
from harness.protocol.run import Result, budgets_to_run, run_protocol
from harness.runner.metering import Meter, is_metered
from harness.runner.models.diagnosis import require_fit
from harness.runner.models.served import may_be_misread, stored_endpoint
from harness.runner.models.stored import classifier_of, delete_damaged_evaluations, whole_model
from harness.runner.models.user import UserModel
from harness.runner.record import Finished, recorded
from harness.runner.request import Request, describe_attack, key_of
from harness.runner.resume import Unfinished, exclusively
from harness.runner.workspace import Workspace
from harness.store.evaluations import Evaluation, find_evaluations, load_outcomes, usable
from harness.store.models import StoredModel

logger = logging.getLogger(__name__)


class _WouldCompute(Exception):
    pass


def evaluate(
    workspace: Workspace,
    model: StoredModel,
    request: Request,
    user_model: UserModel | None = None,
    *,
    observe: Observer | None = None,
) -> Finished:
    """`own` is a user's model that is at hand, and `observe` sees each proposal once it is verified."""
    require_manageable(request)
    require_access(model, request)
    if model.spec.served and not user_model:
        if may_be_misread(model, request.dataset):
            raise HarnessError(
                f"An earlier version of the harness asked {model.name} differently, so its results may not hold. "
                "Evaluate it again with model.url, under another name."
            )
        # Even stored results must not pass for those of whatever answers there now.
        stored_endpoint(workspace, model)
    if request.force:
        model = whole_model(workspace, model, user_model)
    started = time.time()
    attack = describe_attack(request, model)
    key = key_of(request, model, attack)
    title = f"{model.name} {attack.label}"
    with exclusively(workspace.store, digest(key, request.force), title) as checkpoint:
        unfinished = Unfinished(checkpoint, attack, request.examples_kept)
        classifier = _loader(workspace, model, request, user_model)
        meter = Meter(workspace, model, request, user_model, unfinished)
        earlier = meter.reusable(_earlier_runs(workspace, request, key), classifier)
        known = load_outcomes(workspace.store, earlier) if earlier else None
        if resumed := unfinished.resumed:
            logger.info(f"{title}: resuming after {resumed.units_computed} units")
            known = known.updated(resumed.outcomes) if known else resumed.outcomes
        try:
            with meter.running():
                new = _run(
                    workspace,
                    request,
                    model,
                    known,
                    meter.watching(classifier),
                    _source_loader(workspace, request),
                    title=title,
                    checkpoint=meter.save,
                    observe=meter.observing(observe),
                )
            finished = recorded(
                workspace,
                model,
                request,
                attack,
                unfinished.credited(new),
                earlier,
                started,
                computed_now=new.units_computed > 0,
                classifier=classifier,
                queries_sent=meter.sent.queries,
                more_files=meter.files,
                more_tags=meter.tags,
            )
        except (ModelChanged, Incompatible):
            checkpoint.discard()
            raise
        checkpoint.discard()
        if request.force:
            delete_damaged_evaluations(workspace.store, finished.evaluation)
    return meter.with_count(finished)


def attack_again(
    workspace: Workspace, model: StoredModel, request: Request, user_model: UserModel | None, observe: Observer
) -> None:
    """Compute every unit anew, only for `observe` to see. Nothing is stored."""
    loaders = _loader(workspace, model, request, user_model), _source_loader(workspace, request)
    _run(workspace, request, model, None, *loaders, title=f"{model.name} {request.attack.label}", observe=observe)


def work_left(workspace: Workspace, model: StoredModel, request: Request) -> str | None:
    """In a few words, without loading the model or writing anything. None if the store holds it all."""
    require_access(model, request)
    key = key_of(request, model, describe_attack(request, model))
    earlier = _earlier_runs(workspace, request, key)
    if not earlier:
        return "all of it"

    def refuse() -> Classifier:
        raise _WouldCompute

    try:
        _run(workspace, request, model, load_outcomes(workspace.store, earlier), refuse, refuse)
    except _WouldCompute:
        return "the samples, repeats or budgets that the store lacks"
    return None


def require_manageable(request: Request) -> None:
    protocol = request.protocol
    require_within_limits(sample_limit(protocol.samples, len(request.dataset.test)), protocol.repeats)


def positions_needed(classifiers: Sequence[Classifier], dataset: Dataset, samples: int, seed: int) -> int:
    """How much of the order holds `samples` that every model classifies correctly; all of it if none does."""
    split, domain = dataset.test, domain_on(dataset)
    order = sample_order(len(split), seed)
    any_metered = any(model.metered for model in classifiers)
    block_ends = (block.stop for block in blocks(len(split)))
    common = stop = 0
    while common < samples and stop < len(split):
        start = stop
        stop = min(len(split), start + samples - common) if any_metered else next(block_ends)
        ids = order[start:stop]
        predictions = [clean_predictions(domain, model, split, ids)["prediction"] for model in classifiers]
        common += int((np.array(predictions) == split.labels[ids]).all(0).sum())
    return stop


def _earlier_runs(workspace: Workspace, request: Request, key: str) -> list[Evaluation]:
    """Without those on other models' examples, so that an attack's own outcomes never depend on what else has run."""
    runs = [] if request.force else find_evaluations(workspace.store, units_key=key)
    return usable(workspace.store, [run for run in runs if not run.lenders])


def require_access(model: StoredModel, request: Request) -> None:
    attack, offered = request.attack, model.behaviour.access
    needed = attack.traits.least_access or attack.traits.access
    if request.source and request.source.behaviour.access != "gradients":
        raise Incompatible(f"{request.source.name} has no gradients, so it cannot be a source. Choose another.")
    if offered == "gradients" or needed == offered or needed not in ("gradients", "scores"):
        return
    cause = f", because {model.behaviour.black_box_cause}" if model.behaviour.black_box_cause else ""
    usable_attacks = ", ".join(dict.fromkeys([DEFAULT_ATTACK, *domain_on(request.dataset).black_box_attacks[offered]]))
    raise Incompatible(
        f"{attack.label} needs {needed}, and {model.name} is a black box that gives only {offered}{cause}. "
        f"These attacks work on it: {usable_attacks}."
    )


def _run(
    workspace: Workspace,
    request: Request,
    model: StoredModel,
    known: Outcomes | None,
    classifier: Callable[[], Classifier],
    source: Callable[[], Classifier] | None,
    *,
    title: str = "",
    checkpoint: Callable[[Result], None] = lambda so_far: None,
    observe: Observer | None = None,
) -> Result:
    return run_protocol(
        domain_on(request.dataset),
        classifier,
        request.attack,
        request.dataset.test,
        request.protocol,
        budgets_to_run(request.attack, [request.eps, *request.curve], stop_early=request.stop_early),
        known=known,
        positions=request.positions,
        random=model.behaviour.random,
        metered=is_metered(workspace, model),
        source=source,
        title=title,
        checkpoint=checkpoint,
        observe=observe,
    )


def _loader(
    workspace: Workspace, model: StoredModel, request: Request, user_model: UserModel | None
) -> Callable[[], Classifier]:
    dataset = request.dataset

    @cache
    def load() -> Classifier:
        classifier = classifier_of(workspace, model, dataset, user_model)
        if dataset.name != model.spec.dataset and request.attack.traits.role.has_labels:
            # A corruption may rightly take the model down to chance.
            least = 0 if dataset.source.corruption else workspace.min_accuracy
            require_fit(model.name, classifier, model.behaviour, dataset, least)
        return classifier

    return load


def _source_loader(workspace: Workspace, request: Request) -> Callable[[], Classifier] | None:
    source = request.source
    return cache(lambda: classifier_of(workspace, source, request.dataset, slot="source")) if source else None
