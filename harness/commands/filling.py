"""fill=true: run the evaluations that a comparison lacks. Only here do comparing commands import torch."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from harness.commands.arguments import parse_arguments
from harness.commands.composing import compose_sweep, single
from harness.commands.evaluate import result_text
from harness.commands.requests import request_of, with_sources
from harness.commands.schema import EvaluateConfig
from harness.comparison.evidence import Evidence
from harness.comparison.gaps import Gap, MissingEvidence
from harness.comparison.selection import Catalogue
from harness.console import say
from harness.errors import HarnessError
from harness.jobs.evaluate import evaluate, positions_needed
from harness.jobs.workspace import Workspace

# Missing attacks, then those that only older versions ran, then missing blocks and repeats.
MAX_ROUNDS = 4


def filled_evidence(workspace: Workspace, gather: Callable[[Catalogue], Evidence], *, common: bool) -> Evidence:
    """With `common`, until there are enough samples that all models get right; else a plain prefix."""
    for _ in range(MAX_ROUNDS):
        try:
            evidence = gather(Catalogue.of(workspace.store))
        except MissingEvidence as missing:
            _run(workspace, missing.gaps, positions=0)
            continue
        positions = evidence.reach if common else evidence.samples_wanted
        if common and evidence.short_of_samples:
            positions = positions_needed(workspace, evidence.models, evidence.samples_wanted, evidence.seed)
        if not (gaps := evidence.gaps(positions)):
            return evidence
        _run(workspace, gaps, positions)
    raise HarnessError(
        "Filling did not close the gaps: this installation's data or attacks differ from those of the stored "
        "runs. Evaluate every model again with `harness evaluate`."
    )


def _run(workspace: Workspace, gaps: Sequence[Gap], positions: int) -> None:
    """Each gap runs as the command that a user would have been told to type."""
    workspace.store.require_writable("Copy it to fill it, or leave fill out.")
    requests = []
    for gap in gaps:
        words = [*gap.arguments, f"dataset={gap.model.spec.dataset}"]
        job = single(compose_sweep("evaluate", parse_arguments(words)))
        config = job.settings(EvaluateConfig)
        requests += [(gap, each) for each in with_sources(request_of(config), config, workspace.store)]
    for number, (gap, request) in enumerate(requests, start=1):
        finished = evaluate(workspace, gap.model, replace(request, positions=positions))
        say(f"[fill {number}/{len(requests)}] {result_text(finished)}")
