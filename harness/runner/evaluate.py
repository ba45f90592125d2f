"""Evaluate one stored model under one attack, reusing every unit that the store or a checkpoint already holds."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from harness.core.dataset import Dataset
from harness.core.errors import Incompatible
from harness.core.hashing import digest
from harness.core.outcomes import Outcomes
from harness.core.specs import DEFAULT_ATTACK
from harness.domains.registry import domain_on
from harness.models.classifier import Classifier
from harness.models.failures import ModelChanged
from harness.protocol.calls import Observer
from harness.protocol.clean import clean_predictions
from harness.protocol.false_positives import harmless_predictions, measured_ids
from harness.protocol.order import attack_order, blocks, require_within_limits, sample_limit
from harness.protocol.run import Result, budgets_to_run, run_protocol
from harness.runner.brief_checks import conclude_brief_checks
from harness.runner.metering import Meter, is_metered
from harness.runner.models.served import require_still_served
from harness.runner.models.stored import delete_damaged_evaluations
from harness.runner.models.thresholds import spent_ids
from harness.runner.record import Finished, recorded
from harness.runner.request import Case, Request
from harness.runner.resume import Unfinished, exclusively
from harness.store.records.evaluations import Evaluation, find_evaluations, load_outcomes, usable
from harness.store.records.models import StoredModel

logger = logging.getLogger(__name__)

# What one try is taken to cost, where its attack has no limit on queries.
USUAL_PASSES = 1000


class _WouldCompute(Exception):
    pass


def evaluate(case: Case, observe: Observer | None = None) -> Finished:
    """Compute the units that the store lacks, and store the run. `observe` sees each proposal once it is verified."""
    workspace, request = case.workspace, case.request
    require_manageable(request)
    require_access(case.model, request)
    if not case.user_model:
        require_still_served(workspace, case.model, request.dataset)
    started = time.time()
    with exclusively(workspace.store, digest(case.key, request.force), case.title) as checkpoint:
        unfinished = Unfinished(checkpoint, case.attack, request.examples_kept)
        meter = Meter(case, unfinished)
        earlier = meter.reusable(_earlier_runs(case))
        known = load_outcomes(workspace.store, earlier) if earlier else None
        if resumed := unfinished.resumed:
            logger.info(f"{case.title}: resuming after {resumed.units_computed} finished batches")
            known = known.updated(resumed.outcomes) if known else resumed.outcomes
        is_brief = workspace.session.checks_briefly and case.model.behaviour.checked_briefly
        # The full checks may yet overturn such work, so none of it is left to be resumed.
        save = (lambda so_far: None) if is_brief else meter.save
        try:
            with meter.running():
                new = _run(case, known, lambda: meter.classifier, meter.observing(observe), save)
            if is_brief and new.units_computed:
                conclude_brief_checks(case, new.outcomes)
            finished = recorded(case, unfinished.credited(new), earlier, meter, started, is_new=new.units_computed > 0)
        except (ModelChanged, Incompatible):
            checkpoint.discard()
            raise
        checkpoint.discard()
        if request.force:
            delete_damaged_evaluations(workspace.store, finished.evaluation)
    return finished


def attack_again(case: Case, observe: Observer) -> None:
    """Compute every unit anew, only for `observe` to see. Nothing is stored."""
    _run(case, None, lambda: case.classifier, observe)


def work_left(case: Case) -> str | None:
    """Say in a few words what the store lacks, or return None. This loads no model and writes nothing."""
    require_access(case.model, case.request)
    if not (earlier := _earlier_runs(case)):
        return "all of it"

    def refuse() -> Classifier:
        raise _WouldCompute

    try:
        _run(case, load_outcomes(case.workspace.store, earlier), refuse, source=refuse)
    except _WouldCompute:
        return "the samples, repeats or budgets that the store lacks"
    return None


def seconds_per_try(case: Case) -> float:
    """Guess how long the attack takes on one sample, from the model's latency and a solver's time limit."""
    request = case.request
    passes = request.attack.most_queries(request.eps, 1) or USUAL_PASSES
    seconds = passes * case.model.facts.get("latency_ms", 0) / 1000 + getattr(request.attack, "seconds", 0)
    return max(1, len(request.budgets)) * float(seconds)


def require_manageable(request: Request) -> None:
    protocol = request.protocol
    require_within_limits(sample_limit(protocol.samples, request.dataset.test.attackable), protocol.repeats)


def positions_needed(classifiers: Sequence[Classifier], dataset: Dataset, samples: int, seed: int) -> int:
    """How much of the order holds `samples` that every model classifies correctly; all of it if none does."""
    split, domain = dataset.test, domain_on(dataset)
    order = attack_order(split, seed)
    any_metered = any(model.metered for model in classifiers)
    block_ends = (block.stop for block in blocks(len(order)))
    common = stop = 0
    while common < samples and stop < len(order):
        start = stop
        stop = min(len(order), start + samples - common) if any_metered else next(block_ends)
        ids = order[start:stop]
        predictions = [clean_predictions(domain, model, split, ids)["prediction"] for model in classifiers]
        common += int((np.array(predictions) == split.labels[ids]).all(0).sum())
    return stop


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
        f"{attack.label} needs {needed}, and {model.name} gives only {offered}{cause}. "
        f"These attacks work on it: {usable_attacks}."
    )


def _earlier_runs(case: Case) -> list[Evaluation]:
    """Return the reusable runs. Borrowed examples stay out, so that an attack's outcomes are its own."""
    store = case.workspace.store
    runs = [] if case.request.force else find_evaluations(store, units_key=case.key)
    return usable(store, [run for run in runs if not run.lenders])


def _run(
    case: Case,
    known: Outcomes | None,
    classifier: Callable[[], Classifier],
    observe: Observer | None = None,
    checkpoint: Callable[[Result], None] = lambda so_far: None,
    source: Callable[[], Classifier] | None = None,
) -> Result:
    request = case.request
    domain, split, metered = domain_on(request.dataset), request.dataset.test, is_metered(case.workspace, case.model)
    spent = spent_ids(case.model, request.dataset, request.whole)
    result = run_protocol(
        domain,
        classifier,
        request.attack,
        split,
        request.protocol,
        budgets_to_run(request.attack, [request.eps, *request.curve], stop_early=request.stop_early),
        known=known,
        positions=request.positions,
        seconds_per_try=seconds_per_try(case) if case.workspace.session.in_steps else None,
        random=case.model.behaviour.random,
        metered=metered,
        source=source or ((lambda: case.source) if request.source else None),
        title=case.title,
        checkpoint=checkpoint,
        observe=observe,
    )
    if not split.evasion:
        return result
    ids = measured_ids(split, request.protocol, spent, metered=metered)
    harmless = harmless_predictions(domain, classifier, split, ids, result.outcomes.harmless)
    return replace(result, outcomes=replace(result.outcomes, harmless=harmless))
