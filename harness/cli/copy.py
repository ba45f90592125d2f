"""harness copy"""

from harness.analysis.choices import Selector
from harness.analysis.query import Selection
from harness.analysis.selection import Catalogue
from harness.cli.composing import Job, single
from harness.core.errors import HarnessError, suggest
from harness.store import open_store
from harness.store.copying import KINDS, copy_runs


class CopyConfig(Selection):
    source: str
    target: str
    attacks: tuple[str, ...]


def run(sweep: list[Job]) -> None:
    config = single(sweep).settings(CopyConfig)
    source, target = open_store(config.source), open_store(config.target)
    if source.location.uri == target.location.uri:
        raise HarnessError(f"source and target are both {source.location}. Set target to another store.")
    catalogue = Catalogue.of(source)
    target.require_writable("Choose another target.")
    models = config.chosen_from(catalogue)
    runs = [run for model in models for run in catalogue.evaluations_of(model)]
    selectors = [Selector.parse(text) for text in config.attacks]
    picked = [
        [run for run in runs if each.matches(run.attack) and (each.budget is None or run.answers(each.budget))]
        for each in selectors
    ]
    for selector, found in zip(selectors, picked, strict=True):
        if not found:
            hint = suggest(selector.name, (run.attack.label for run in runs))
            raise HarnessError(f"None of these models has met {selector.text}. {hint}")
    counts = copy_runs(source, target, models, {run.run_id for found in picked or [runs] for run in found})
    copied = ", ".join(f"{counts[kind]} {kind}{'s' * (counts[kind] != 1)}" for kind in KINDS)
    print(f"Copied {copied} to {target.location}. {counts['present']} runs were there already.")
