"""Many searches of a store that is not being written to, for the price of a few."""

from collections import Counter
from collections.abc import Callable

from harness.store.runs import Run

# Listing every run of a team's store takes longer than a few searches, so a small command never does it.
SEARCHES_BEFORE_LISTING = 10


class Snapshot:
    def __init__(self, search: Callable[..., list[Run]]) -> None:
        self._search = search
        self._searches = Counter[str]()
        self._listed: dict[str, list[Run]] = {}

    def runs(self, kind: str, **hashes: str) -> list[Run]:
        self._searches[kind] += 1
        if self._searches[kind] <= SEARCHES_BEFORE_LISTING:
            return self._search(kind, **hashes)
        if kind not in self._listed:
            self._listed[kind] = self._search(kind)
        return [run for run in self._listed[kind] if run.has(**hashes)]
