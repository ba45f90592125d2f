"""harness list"""

from harness.analysis.gaps import filling_commands
from harness.analysis.inventory import inventory
from harness.analysis.query import Selection
from harness.analysis.selection import Catalogue
from harness.cli.composing import single
from harness.cli.configs import Job
from harness.report.text import plain_table
from harness.store import open_store

SAVED_COMPARISONS_SHOWN = 10


class ListConfig(Selection):
    store: str | None


def run(sweep: list[Job]) -> None:
    config = single(sweep).settings(ListConfig)
    store = open_store(config.store)
    catalogue = Catalogue.of(store)
    listing = inventory(catalogue, config.chosen_from(catalogue))
    print(plain_table(listing.table))
    if listing.gaps:
        print("\nTo compute what is missing, run:", *filling_commands(listing.gaps, store.location), sep="\n  ")
    if saved := store.runs("comparison"):
        newest = saved[::-1][:SAVED_COMPARISONS_SHOWN]
        print(f"\nSaved comparisons, newest first: {', '.join(run.id[:8] for run in newest)}")
