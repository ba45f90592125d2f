"""`harness copy`: merge runs from one store into another."""

from harness.analysis.choices import Selector
from harness.analysis.query import Selection
from harness.analysis.selection import Catalogue
from harness.cli.composing import single
from harness.cli.configs import Job
from harness.core.console import show
from harness.core.errors import HarnessError, suggest
from harness.runner.workspace import Text
from harness.store import open_store
from harness.store.copying import KINDS, copy_runs
from harness.store.evaluations import Evaluation


class CopyConfig(Selection):
    source: str
    target: str
    mlflow_experiment: Text | None
    attacks: tuple[str, ...]


def run(sweep: list[Job]) -> None:
    config = single(sweep).settings(CopyConfig)
    source = open_store(config.source)
    target = open_store(config.target, config.mlflow_experiment)
    if source.location.uri == target.location.uri:
        raise HarnessError(f"source and target are both {source.location}. Set target to another store.")
    catalogue = Catalogue.of(source)
    target.require_writable("Choose another target.")
    models = config.chosen_from(catalogue)
    evaluations = [evaluation for model in models for evaluation in catalogue.evaluations_of(model)]
    if config.attacks:
        selectors = [Selector.parse(text) for text in config.attacks]
        evaluations = [evaluation for selector in selectors for evaluation in _matching(selector, evaluations)]
    counts = copy_runs(source, target, models, {evaluation.run_id for evaluation in evaluations})
    kinds = (*KINDS, "curve") if counts["curve"] else KINDS
    copied = ", ".join(f"1 {kind}" if counts[kind] == 1 else f"{counts[kind]} {kind}s" for kind in kinds)
    show(f"Copied {copied} to {target.location}. {counts['present']} runs were there already.")


def _matching(selector: Selector, evaluations: list[Evaluation]) -> list[Evaluation]:
    found = [evaluation for evaluation in evaluations if selector.matches(evaluation.attack)]
    if selector.budget is not None:
        found = [evaluation for evaluation in found if evaluation.answers(selector.budget)]
    if not found:
        hint = suggest(selector.name, (evaluation.attack.label for evaluation in evaluations))
        raise HarnessError(f"None of these models has been evaluated with {selector.text}. {hint}")
    return found
