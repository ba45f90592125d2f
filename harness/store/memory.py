"""A store that keeps its runs in memory, so that evaluating without a store takes the same path."""

import json
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from harness.store.base import Store
from harness.store.location import IN_MEMORY
from harness.store.runs import MetricPoint, NewRun, Run


class MemoryStore(Store):
    """A store in memory. Files that are given by their paths stay where they are, so they must outlast it."""

    persistent = False

    def __init__(self) -> None:
        super().__init__(IN_MEMORY)
        self._runs: dict[str, Run] = {}
        self._files: dict[str, Mapping[str, bytes | Path]] = {}
        self._points: dict[str, list[MetricPoint]] = {}

    def runs(self, kind: str, **hashes: str) -> list[Run]:
        visible = (run for run in self._runs.values() if run.id not in self._hidden)
        return sorted((run for run in visible if run.has(kind=kind, **hashes)), key=lambda run: run.ended)

    def tags(self, run_id: str) -> Mapping[str, str]:
        return self._runs[run_id].tags

    def history(self, run_id: str, suffix: str = "") -> list[MetricPoint]:
        points = (point for point in self._points[run_id] if point.key.endswith(suffix))
        return sorted(points, key=lambda point: point.step)

    def read(self, run_id: str, name: str) -> bytes:
        if name not in self._files[run_id]:
            raise self.damaged(run_id, name, FileNotFoundError("it is not there"))
        content = self._files[run_id][name]
        return content if isinstance(content, bytes) else content.read_bytes()

    def has_whole(self, run_id: str, names: Iterable[str]) -> bool:
        return all(name in self._files[run_id] for name in names)

    def fetch(self, run_id: str, name: str, scratch: Path) -> Path:
        for place in self._files[run_id]:
            if Path(place).is_relative_to(name):
                path = scratch / place
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(self.read(run_id, place))
        return scratch / name

    def write(self, run: NewRun) -> str:
        run_id = uuid.uuid4().hex
        self._runs[run_id] = Run(
            id=run_id,
            # Through JSON, so that it is read back as from any other store.
            record=json.loads(json.dumps(run.record)),
            tags=run.logged_tags,
            params=run.logged_params,
            name=run.logged_name,
            started=run.started,
            ended=run.ended or time.time(),
            checksums=run.checksums,
        )
        self._files[run_id] = dict(run.files)
        self._points[run_id] = run.points
        return run_id

    def add_points(self, run_id: str, points: Sequence[MetricPoint]) -> None:
        self._points[run_id].extend(points)

    def set_tags(self, run_id: str, tags: Mapping[str, str]) -> None:
        run = self._runs[run_id]
        self._runs[run_id] = replace(run, tags={**run.tags, **tags})

    def delete(self, run_id: str) -> None:
        del self._runs[run_id], self._files[run_id], self._points[run_id]
        self.damage.unreadable.pop(run_id, None)
