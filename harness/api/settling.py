"""`settle=True` for the functions that run models themselves."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from harness.analysis.evidence import Evidence
from harness.analysis.settling import Judged, settled
from harness.api.grid import Grid
from harness.core.errors import HarnessError
from harness.models.served.traffic import Counts
from harness.stats.looks import ONE_LOOK, Looks
from harness.store.base import Store


def judged(
    grid: Grid, store: Store, judge: Callable[[Evidence, Looks], Judged], *, common: bool, settle: bool
) -> Judged:
    """Run the grid and judge it: once, or with `settle` on ever more samples."""
    if not settle:
        return judge(grid.evidence(store, common=common), ONE_LOOK)
    if isinstance(grid.x, Iterator):
        raise HarnessError("settle reads the data several times, and an iterator gives it once. Pass list(x).")
    counts = Counts()
    return settled(
        lambda samples: replace(grid, samples=samples).evidence(store, common=common, counts=counts),
        judge,
        grid.scope.samples,
    )
