"""Filling: run the evaluations that a comparison lacks. Only here do comparing commands import torch."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from harness.analysis.attack_versions import is_present
from harness.analysis.equal_access import unequal_columns
from harness.analysis.evidence import Column, Evidence
from harness.analysis.gaps import Gap, MissingEvidence
from harness.analysis.selection import Catalogue
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.specs import DEFAULT_ATTACK, AttackSpec, Protocol, Spec
from harness.runner.equal_terms import Attacked, adapts_to_access, put_on_equal_terms
from harness.runner.evaluate import evaluate, positions_needed, require_access
from harness.runner.job import plan_job
from harness.runner.models.stored import classifier_of
from harness.runner.plan import check, plan
from harness.runner.result_text import result_text
from harness.runner.workspace import Workspace
from harness.store.attacks import AttackRecord

logger = logging.getLogger(__name__)

# Missing attacks, then those that only older versions ran, then missing blocks and repeats.
MAX_ROUNDS = 4


def filled_evidence(
    workspace: Workspace,
    gather: Callable[[Catalogue], Evidence],
    *,
    common: bool,
    from_config: Callable[[AttackSpec], AttackSpec] | None = None,
) -> Evidence:
    """The evidence, once all that it lacks has run.

    Args:
        workspace: Where to run.
        gather: Chooses the evidence from the store's runs.
        common: Go on until there are enough samples that all models get right, and not only a plain prefix.
        from_config: Completes an attack that the user's config folder defines, if the user has named one.
    """
    workspace = replace(workspace, sweep="filled")
    ran: list[AttackRecord] = []
    for _ in range(MAX_ROUNDS):
        try:
            evidence = gather(_without_older_versions(Catalogue.of(workspace.store), ran))
        except MissingEvidence as missing:
            ran += _run(workspace, from_config, missing.gaps, positions=0)
            continue
        positions = evidence.reach if common else evidence.samples_wanted
        if common and evidence.short_of_samples:
            dataset = workspace.dataset(evidence.data.source)
            classifiers = [classifier_of(workspace, model, dataset) for model in evidence.models]
            positions = positions_needed(classifiers, dataset, evidence.samples_wanted, evidence.seed)
        gaps = evidence.gaps(positions)
        if not gaps:
            attacked = list(_attacked(workspace, evidence))
            for line in put_on_equal_terms(attacked):
                logger.info(line)
            return gather(_without_older_versions(Catalogue.of(workspace.store), ran)) if attacked else evidence
        ran += _run(workspace, from_config, gaps, positions)
    raise HarnessError(
        "Filling did not close the gaps: this installation's data or attacks differ from those of the stored "
        "runs. Evaluate every model again with `harness evaluate`."
    )


def _attacked(workspace: Workspace, evidence: Evidence) -> Iterator[Attacked]:
    """The runs of each attack that adapts to what a model shows, where a command can run it on all the models."""
    for column in evidence.columns if len(evidence.models) > 1 else ():
        choice = column.choice
        if not (adapts_to_access(choice.attack) and is_present(choice.attack)):
            continue
        if choice.attack.kind != DEFAULT_ATTACK and column not in unequal_columns(evidence):
            continue
        protocol = Protocol(samples=evidence.samples_wanted, repeats=column.repeats_wanted, seed=evidence.seed)
        for curve in _shared_curves(column):
            attack = choice.spec.model_copy(update={"curve": curve})
            gaps = [evidence.data.gap(model, attack, protocol) for model in evidence.models]
            if any(gap.needs_python for gap in gaps):
                continue
            for gap, runs in zip(gaps, column.runs, strict=True):
                job = plan_job(gap.spec, workspace)
                assert job.request is not None
                _require_same_data(gap, job.request.dataset)
                request = replace(job.request, positions=evidence.reach)
                yield Attacked.in_longest(job.with_request(request), gap.model, runs)


def _shared_curves(column: Column) -> list[tuple[float, ...]]:
    """Each `attack.curve` that ran with the column's budget, and that one run of every model answers."""
    budget = column.choice.budget
    curves = dict.fromkeys(run.curve for runs in column.runs for run in runs if run.eps == budget)
    shared = [
        curve
        for curve in curves
        if all(any(all(map(run.answers, (budget, *curve))) for run in runs) for runs in column.runs)
    ]
    return shared or [()]


def _require_same_data(gap: Gap, dataset: Dataset) -> None:
    if gap.dataset not in (None, dataset.name):
        raise HarnessError(
            f"{dataset.source.path} is no longer {gap.dataset}, which the stored runs used. "
            "Restore it, or evaluate every model on the new data."
        )


def _without_older_versions(catalogue: Catalogue, ran: Sequence[AttackRecord]) -> Catalogue:
    """Only the present version of an attack can be filled, so once it has run, every model needs it."""
    present = {attack.full_label: attack.version for attack in ran}
    runs = catalogue.evaluations
    kept = [run for run in runs if present.get(run.attack.full_label, run.attack.version) == run.attack.version]
    return Catalogue(catalogue.store, catalogue.models, kept)


def _run(
    workspace: Workspace, from_config: Callable[[AttackSpec], AttackSpec] | None, gaps: Sequence[Gap], positions: int
) -> list[AttackRecord]:
    """Returns the attacks that ran."""
    workspace.store.require_writable("Copy it to fill it, or leave fill out.")
    planned = [plan([(_runnable(gap.spec, from_config), workspace)]).jobs for gap in gaps]
    check([job for jobs in planned for job in jobs])
    requests = []
    for gap, jobs in zip(gaps, planned, strict=True):
        for job in jobs:
            assert job.request is not None
            _require_same_data(gap, job.request.dataset)
            requests.append((gap.model, replace(job.request, positions=positions)))
    # A refusal must come before any model is attacked.
    for model, request in requests:
        require_access(model, request)
    attacks = []
    for number, (model, request) in enumerate(requests, start=1):
        finished = evaluate(workspace, model, request)
        logger.info(f"[fill {number}/{len(requests)}] {result_text(finished)}")
        attacks.append(finished.evaluation.attack)
    return attacks


def _runnable(spec: Spec, from_config: Callable[[AttackSpec], AttackSpec] | None) -> Spec:
    """A stored folder path does not authorise running its code, so only the folder that the user names is read."""
    assert spec.attack is not None
    if from_config:
        return spec.model_copy(update={"attack": from_config(spec.attack)})
    if spec.attack.config_dir:
        raise HarnessError(f"An attack of your own is missing. Add --config-dir={spec.attack.config_dir} to fill it.")
    return spec
