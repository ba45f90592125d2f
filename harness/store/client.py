"""Reading and writing runs. A run is written whole once its work is done, and then never changes."""

import json
import os
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from harness.errors import HarnessError, first_line
from harness.store.location import EXPERIMENT, locate, point_artifacts_at, without_credentials
from harness.store.view import EXPERIMENT_TAGS

FORMAT = 1
PAGE_SIZE = 1000
MAX_PARAM_LENGTH = 6000
# Writing a run takes under a second, so one that is still open after this long was killed.
ABANDONED_AFTER_SECONDS = 600
OWN_TAG_PREFIXES = ("harness.", "mlflow.")


@dataclass(frozen=True)
class Run:
    id: str
    record: dict[str, Any]
    tags: dict[str, str]
    params: dict[str, str]


class Store:
    """Opening and reading change nothing. The first write creates the store."""

    def __init__(self, store: str | os.PathLike[str] | None = None) -> None:
        self.location = locate(store)

    @property
    def exists(self) -> bool:
        database = self.location.database
        return database is None or (database.is_file() and database.stat().st_size > 0)

    def require(self) -> None:
        if not self.exists:
            raise HarnessError(
                f"There is no store at {self.location}. Point store=FOLDER at one, or run: harness evaluate"
            )

    @property
    def writable(self) -> bool:
        if not (database := self.location.database):
            return True
        folder = next(folder for folder in database.parents if folder.exists())
        return all(os.access(path, os.W_OK) for path in (folder, database) if path.exists())

    def require_writable(self, advice: str = "Choose another with store=FOLDER.") -> None:
        if not self.writable:
            raise HarnessError(f"The store {self.location} is read-only. {advice}")

    def experiment_id(self) -> str | None:
        if not self.exists:
            return None
        with self._explained():
            experiment = self._client.get_experiment_by_name(EXPERIMENT)
        if experiment and experiment.lifecycle_stage != "active":
            raise HarnessError(
                f"The experiment '{EXPERIMENT}' was deleted from {self.location}. Use another store, or "
                f"restore it: mlflow experiments restore --experiment-id {experiment.experiment_id}"
            )
        return experiment.experiment_id if experiment else None

    def runs(self, kind: str, **hashes: str) -> list[Run]:
        """Finished runs, oldest first. Filters cannot escape quotes, so they hold hashes and never names."""
        tags = {"kind": kind, **hashes}
        conditions = [f"tags.`harness.{key}` = '{value}'" for key, value in tags.items()]
        found = sorted(self._search("FINISHED", conditions), key=lambda run: run.info.end_time or 0)
        if any(int(run.data.tags["harness.format"]) > FORMAT for run in found):
            raise HarnessError(f"{self.location} holds runs from a newer harness. Upgrade to read them.")
        return [
            Run(run.info.run_id, json.loads(run.data.tags["harness.record"]), run.data.tags, run.data.params)
            for run in found
        ]

    def read(self, run_id: str, name: str) -> bytes:
        try:
            if artifacts := self.location.artifacts:
                # Found from the folder, not from the recorded path, which is stale after a move.
                return (artifacts / run_id / "artifacts" / name).read_bytes()
            with tempfile.TemporaryDirectory() as folder:
                return Path(self._client.download_artifacts(run_id, name, folder)).read_bytes()
        except (OSError, MlflowException) as error:
            raise self.damaged(run_id, name, error) from error

    def damaged(self, run_id: str, name: str, error: Exception) -> HarnessError:
        return HarnessError(
            f"{name} of run {run_id} in {self.location} is missing or damaged "
            f"({without_credentials(first_line(error))}). Restore it from a copy of the store, "
            "or delete that run in `harness ui` and run its command again."
        )

    def write(
        self,
        *,
        kind: str,
        name: str,
        record: Mapping[str, Any],
        files: Mapping[str, bytes],
        started: float,
        hashes: Mapping[str, str],
        tags: Mapping[str, str],
        params: Mapping[str, str],
        metrics: Mapping[str, Sequence[float]],
    ) -> str:
        """`record` is what the harness reads back, `hashes` what it searches by; the rest is for people."""
        now = int(time.time() * 1000)
        own = {"kind": kind, "format": FORMAT, "record": json.dumps(record), "opened": now, **hashes}
        all_tags = {**tags, **{f"harness.{key}": str(value) for key, value in own.items()}}
        with self._explained(), tempfile.TemporaryDirectory() as folder:
            for file_name, content in files.items():
                Path(folder, file_name).parent.mkdir(exist_ok=True)
                Path(folder, file_name).write_bytes(content)
            experiment = self._experiment_for_writing
            run_id = self._client.create_run(experiment, int(started * 1000), all_tags, name).info.run_id
            try:
                self._client.log_batch(
                    run_id,
                    [
                        Metric(key, float(value), now, step)
                        for key, values in metrics.items()
                        for step, value in enumerate(values)
                    ],
                    [Param(key, value[:MAX_PARAM_LENGTH]) for key, value in params.items()],
                    synchronous=True,
                )
                self._client.log_artifacts(run_id, folder)
            except BaseException:
                with suppress(MlflowException, SQLAlchemyError):
                    self._client.set_terminated(run_id, "FAILED")
                raise
            self._client.set_terminated(run_id)
        return run_id

    def set_tags(self, run_id: str, tags: Mapping[str, str]) -> None:
        with self._explained():
            for key, value in tags.items():
                self._client.set_tag(run_id, key, value, synchronous=True)

    @cached_property
    def _client(self) -> MlflowClient:
        database = self.location.database
        # Another process may be creating the schema. Without a lock file there is none, or no way to write.
        wait = database and self._lock_file.exists() and os.access(self._lock_file, os.W_OK)
        with self._lock if wait else nullcontext():
            return MlflowClient(self.location.uri)

    @property
    def _lock_file(self) -> Path:
        return Path(f"{self.location.database}.lock")

    @cached_property
    def _lock(self) -> FileLock:
        return FileLock(self._lock_file)

    @cached_property
    def _experiment_for_writing(self) -> str:
        database, artifacts = self.location.database, self.location.artifacts
        if database:
            database.parent.mkdir(parents=True, exist_ok=True)
        with self._lock if database else nullcontext():
            client = self._client
            experiment = self.experiment_id() or client.create_experiment(
                EXPERIMENT, artifacts.as_uri() if artifacts else None, EXPERIMENT_TAGS
            )
            if database and artifacts:
                point_artifacts_at(database, artifacts)
        for run in self._search("RUNNING", []):
            opened = run.data.tags.get("harness.opened")
            if opened and time.time() - int(opened) / 1000 > ABANDONED_AFTER_SECONDS:
                client.set_terminated(run.info.run_id, "KILLED")
        return experiment

    def _search(self, status: str, conditions: list[str]) -> list[Any]:
        if (experiment := self.experiment_id()) is None:
            return []
        query = " AND ".join([f"attributes.status = '{status}'", *conditions])
        runs: list[Any] = []
        token = None
        with self._explained():
            while True:
                page = self._client.search_runs([experiment], query, max_results=PAGE_SIZE, page_token=token)
                runs += page
                if not (token := page.token):
                    return runs

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (MlflowException, SQLAlchemyError, OSError, ImportError) as error:
            cause = without_credentials(first_line(error))[:200]
            raise HarnessError(
                f"The store {self.location} cannot be used ({cause}). Check it, or set store to another."
            ) from error
