"""A store that keeps its runs in memory, so that evaluating without a store takes the same path."""

from collections.abc import Iterable, Mapping

from harness.store.client import Store
from harness.store.runs import NewRun, Run


class MemoryStore(Store):
    def __init__(self) -> None:
        super().__init__("memory://")
        self._written: dict[str, NewRun] = {}

    @property
    def unfinished(self) -> None:
        return None

    def runs(self, kind: str, **hashes: str) -> list[Run]:
        return [
            Run(run_id, dict(run.record), run.logged_tags, dict(run.params))
            for run_id, run in self._written.items()
            if run.kind == kind and hashes.items() <= run.hashes.items()
        ]

    def require_reachable_files(self) -> None:
        """They are in memory."""

    def name_runs_without_kind(self) -> None:
        """Nothing can take a tag from these runs."""

    def has_whole(self, run_id: str, names: Iterable[str]) -> bool:
        return True

    def read(self, run_id: str, name: str) -> bytes:
        content = self._written[run_id].files[name]
        return content if isinstance(content, bytes) else content.read_bytes()

    def write(self, run: NewRun) -> str:
        self._written[run_id := str(len(self._written))] = run
        return run_id

    def set_tags(self, run_id: str, tags: Mapping[str, str]) -> None:
        """Nothing selects among these runs."""
