"""Filling: run the evaluations that a comparison of stored models lacks."""

import logging
from collections.abc import Iterator, Sequence

from harness.analysis.checks.equal_access import unequal_columns
from harness.analysis.select.attacks import is_present
from harness.analysis.select.catalogue import Catalogue
from harness.analysis.select.evidence import Column, Evidence
from harness.analysis.select.gaps import Gap, MissingEvidence
from harness.analysis.select.gather import Gather
from harness.core.errors import HarnessError
from harness.core.specs import Protocol, Spec
from harness.protocol.registry import lends_examples
from harness.runner.equal_terms import Attacked, adapts_to_access, put_on_equal_terms
from harness.runner.evaluate import positions_needed
from harness.runner.job import plan_job
from harness.runner.models.stored import classifier_of
from harness.runner.run import run_specs
from harness.runner.workspace import Workspace
from harness.store.records.attacks import AttackRecord

logger = logging.getLogger(__name__)

# Missing attacks, then those that only older versions ran, then missing blocks and repeats.
MAX_ROUNDS = 4


def filled_evidence(workspace: Workspace, gather: Gather, *, common: bool) -> Evidence:
    """Return the evidence that `gather` chooses, once all that it lacks has run. See `Fill` for `common`."""
    workspace.session.sweep = "filled"
    ran: list[AttackRecord] = []
    for _ in range(MAX_ROUNDS):
        try:
            evidence = gather(_without_older_versions(Catalogue.of(workspace.store), ran))
        except MissingEvidence as missing:
            ran += _run(workspace, missing.gaps, positions=0)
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
        ran += _run(workspace, gaps, positions)
    raise HarnessError(
        "Filling did not close the gaps: this installation's data or attacks differ from those of the stored "
        "runs. Evaluate every model again with `harness evaluate`."
    )


def _attacked(workspace: Workspace, evidence: Evidence) -> Iterator[Attacked]:
    """Yield the runs of each attack that adapts to what a model shows, where a command can run it on all."""
    for column in evidence.columns if len(evidence.models) > 1 else ():
        choice = column.choice
        if not (adapts_to_access(choice.attack) and is_present(choice.attack)):
            continue
        if not lends_examples(choice.attack.kind) and column not in unequal_columns(evidence):
            continue
        protocol = Protocol(samples=evidence.samples_wanted, repeats=column.repeats_wanted, seed=evidence.seed)
        for curve in _shared_curves(column):
            attack = choice.spec.model_copy(update={"curve": curve})
            gaps = [evidence.data.gap(model, attack, protocol) for model in evidence.models]
            if any(gap.needs_python for gap in gaps):
                continue
            for gap, runs in zip(gaps, column.runs, strict=True):
                yield Attacked.in_longest(plan_job(_spec_of(gap, evidence.reach), workspace), gap.model, runs)


def _shared_curves(column: Column) -> list[tuple[float, ...]]:
    """Return each `attack.curve` that ran with the column's budget, and that one run of every model answers."""
    budget = column.choice.budget
    curves = dict.fromkeys(run.curve for runs in column.runs for run in runs if run.eps == budget)
    shared = [
        curve
        for curve in curves
        if all(any(all(map(run.answers, (budget, *curve))) for run in runs) for runs in column.runs)
    ]
    return shared or [()]


def _without_older_versions(catalogue: Catalogue, ran: Sequence[AttackRecord]) -> Catalogue:
    """Only the present version of an attack can be filled, so once it has run, every model needs it."""
    present = {attack.full_label: attack.version for attack in ran}
    runs = catalogue.evaluations
    kept = [run for run in runs if present.get(run.attack.full_label, run.attack.version) == run.attack.version]
    return Catalogue(catalogue.store, catalogue.models, kept)


def _run(workspace: Workspace, gaps: Sequence[Gap], positions: int) -> list[AttackRecord]:
    """Fill the gaps, and return the attacks that ran."""
    workspace.store.require_writable("Copy it to fill it, or leave fill out.")
    ended = run_specs([(_spec_of(gap, positions), workspace) for gap in gaps], "filling")
    return [result.evaluation.attack for _, result in ended if result.evaluation]


def _spec_of(gap: Gap, positions: int) -> Spec:
    return gap.spec.model_copy(update={"data_name": gap.dataset, "positions": positions})
