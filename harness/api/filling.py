"""Filling: run the evaluations that a comparison lacks. Only here do comparing commands import torch."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from harness.analysis.evidence import Evidence
from harness.analysis.gaps import Gap, MissingEvidence
from harness.analysis.selection import Catalogue
from harness.core.errors import HarnessError
from harness.core.specs import AttackSpec, Spec
from harness.runner.evaluate import evaluate, positions_needed, require_access
from harness.runner.models import classifier_of
from harness.runner.planning import check, plan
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
            return evidence
        ran += _run(workspace, from_config, gaps, positions)
    raise HarnessError(
        "Filling did not close the gaps: this installation's data or attacks differ from those of the stored "
        "runs. Evaluate every model again with `harness evaluate`."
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
            dataset = job.request.dataset
            if gap.dataset not in (None, dataset.name):
                raise HarnessError(
                    f"{dataset.source.path} is no longer {gap.dataset}, which the stored runs used. "
                    "Restore it, or evaluate every model on the new data."
                )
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
