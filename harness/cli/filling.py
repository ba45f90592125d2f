"""fill=true: run the evaluations that a comparison lacks. Only here do comparing commands import torch."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from harness.analysis.evidence import Evidence
from harness.analysis.gaps import Gap, MissingEvidence
from harness.analysis.selection import Catalogue
from harness.cli.arguments import parse_arguments
from harness.cli.composing import compose_sweep
from harness.core.errors import HarnessError
from harness.core.fields import text_argument
from harness.runner.evaluate import evaluate, positions_needed
from harness.runner.planning import plan
from harness.runner.running import result_text
from harness.runner.workspace import Workspace
from harness.store.attacks import AttackRecord

logger = logging.getLogger(__name__)

# Missing attacks, then those that only older versions ran, then missing blocks and repeats.
MAX_ROUNDS = 4


def filled_evidence(
    workspace: Workspace, config_dir: Path | None, gather: Callable[[Catalogue], Evidence], *, common: bool
) -> Evidence:
    """With `common`, until there are enough samples that all models get right; else a plain prefix."""
    ran: list[AttackRecord] = []
    for _ in range(MAX_ROUNDS):
        try:
            evidence = gather(_without_older_versions(Catalogue.of(workspace.store), ran))
        except MissingEvidence as missing:
            ran += _run(workspace, config_dir, missing.gaps, positions=0)
            continue
        positions = evidence.reach if common else evidence.samples_wanted
        if common and evidence.short_of_samples:
            positions = positions_needed(
                workspace,
                evidence.models,
                workspace.dataset(evidence.data.source),
                evidence.samples_wanted,
                evidence.seed,
            )
        if not (gaps := evidence.gaps(positions)):
            return evidence
        ran += _run(workspace, config_dir, gaps, positions)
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


def _run(workspace: Workspace, config_dir: Path | None, gaps: Sequence[Gap], positions: int) -> list[AttackRecord]:
    """Each gap runs as the command that a user would have been told to type. Returns the attacks that ran."""
    workspace.store.require_writable("Copy it to fill it, or leave fill out.")
    requests = []
    for gap in gaps:
        # A stored folder path does not authorise running its code.
        words = [word for word in gap.arguments if not word.startswith("--config-dir")]
        if len(words) < len(gap.arguments) and not config_dir:
            raise HarnessError(f"An attack of your own is missing. Add {gap.attack[-1]} to fill it.")
        arguments = replace(parse_arguments([f"name={text_argument(gap.model.name)}", *words]), config_dir=config_dir)
        planned, _ = plan(compose_sweep("evaluate", arguments), lambda config: workspace)
        for each in planned:
            assert each.request is not None
            if gap.dataset not in (None, each.request.dataset.name):
                raise HarnessError(
                    f"{each.request.dataset.source.path} is no longer {gap.dataset}, which the stored runs used. "
                    "Restore it, or evaluate every model on the new data."
                )
            requests.append((gap, each.request))
    attacks = []
    for number, (gap, request) in enumerate(requests, start=1):
        finished = evaluate(workspace, gap.model, replace(request, positions=positions))
        logger.info(f"[fill {number}/{len(requests)}] {result_text(finished)}")
        attacks.append(finished.evaluation.attack)
    return attacks
