"""harness list"""

from harness.analysis.gaps import filling_commands
from harness.analysis.inventory import inventory
from harness.analysis.query import Selection
from harness.analysis.selection import Catalogue
from harness.cli.composing import single
from harness.cli.configs import Job
from harness.core.console import show
from harness.report.text import plain_table
from harness.runner.workspace import Text
from harness.store import open_store

SAVED_COMPARISONS_SHOWN = 10


class ListConfig(Selection):
    store: str | None
    mlflow_experiment: Text | None


def run(sweep: list[Job]) -> None:
    config = single(sweep).settings(ListConfig)
    store = open_store(config.store, config.mlflow_experiment)
    catalogue = Catalogue.of(store)
    listing = inventory(catalogue, config.chosen_from(catalogue))
    show(plain_table(listing.table))
    experiments = sorted(map(store.experiment_name, store.experiment_ids()))
    if config.mlflow_experiment or experiments != [store.location.experiment]:
        names = ", ".join(f"'{name}'" for name in experiments)
        show(f"\nExperiments with runs: {names}. New runs go to '{store.location.experiment}'.")
    if listing.gaps:
        show("\n  ".join(["\nTo compute what is missing, run:", *filling_commands(listing.gaps, store.location)]))
    if saved := store.runs("comparison"):
        newest = saved[::-1][:SAVED_COMPARISONS_SHOWN]
        show(f"\nSaved comparisons, newest first: {', '.join(run.id[:8] for run in newest)}")
