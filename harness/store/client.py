"""Reading and writing runs. A run is written whole once its work is done, and then never changes."""

import hashlib
import json
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from harness.errors import HarnessError, first_line
from harness.store.location import EXPERIMENT, locate, point_artifacts_at, sqlite_uri, without_credentials
from harness.store.view import EXPERIMENT_TAGS

FORMAT = 1
PAGE_SIZE = 1000
MAX_PARAM_LENGTH = 6000
# For a run that another machine left open. Should it still be uploading, it ends as finished all the same.
ABANDONED_AFTER_SECONDS = 600
OWN_TAG_PREFIXES = ("harness.", "mlflow.")


@dataclass(frozen=True)
class Run:
    id: str
    record: dict[str, Any]
    tags: dict[str, str]
    params: dict[str, str]
    name: str = ""
    started: float = 0
    ended: float = 0


@dataclass(frozen=True, kw_only=True)
class NewRun:
    """`record` is what the harness reads back, `hashes` what it searches by; the rest is for people."""

    kind: str
    name: str
    record: Mapping[str, Any]
    # Content gets a checksum here. A path is copied, and is for its owner to check.
    files: Mapping[str, bytes | Path]
    started: float
    ended: float | None = None
    hashes: Mapping[str, str] = field(default_factory=dict)
    tags: Mapping[str, str] = field(default_factory=dict)
    params: Mapping[str, str] = field(default_factory=dict)
    metrics: Mapping[str, Sequence[float]] = field(default_factory=dict)

    @property
    def checksums(self) -> dict[str, str]:
        return {name: _checksum(content) for name, content in self.files.items() if isinstance(content, bytes)}


class Store:
    """Opening and reading change nothing. The first write creates the store."""

    def __init__(self, store: str | os.PathLike[str] | None = None) -> None:
        self.location = locate(store)
        self._checksums: dict[str, str] = {}

    @property
    def unfinished(self) -> Path | None:
        return self.location.unfinished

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
        runs = []
        for run in sorted(self._search("FINISHED", conditions), key=lambda run: run.info.end_time or 0):
            info, tags = run.info, run.data.tags
            if int(tags["harness.format"]) > FORMAT:
                raise HarnessError(
                    f"{self.location} holds runs from a newer harness (format {tags['harness.format']}; this one "
                    f"reads {FORMAT}). Upgrade to read them."
                )
            self._checksums[info.run_id] = tags["harness.checksums"]
            times = (info.start_time / 1000, (info.end_time or 0) / 1000)
            runs.append(
                Run(info.run_id, json.loads(tags["harness.record"]), tags, run.data.params, info.run_name, *times)
            )
        return runs

    def metrics(self, run_id: str) -> dict[str, list[float]]:
        with self._explained():
            histories = (
                self._client.get_metric_history(run_id, key) for key in self._client.get_run(run_id).data.metrics
            )
            return {
                each[0].key: [point.value for point in sorted(each, key=lambda point: point.step)] for each in histories
            }

    def read(self, run_id: str, name: str) -> bytes:
        with nullcontext("") if self.location.artifacts else tempfile.TemporaryDirectory() as scratch:
            return self.checked(run_id, name, self.fetch(run_id, name, Path(scratch)))

    def checked(self, run_id: str, name: str, path: Path) -> bytes:
        try:
            content = path.read_bytes()
            if json.loads(self._checksums.get(run_id, "{}")).get(name) not in (None, _checksum(content)):
                raise ValueError("its checksum has changed")
        except (OSError, ValueError) as error:
            raise self.damaged(run_id, name, error) from error
        return content

    def fetch(self, run_id: str, name: str, scratch: Path) -> Path:
        """An artifact or a folder of them: in place if the store is a folder, else downloaded into `scratch`."""
        if artifacts := self.location.artifacts:
            # Found from the folder, not from the recorded path, which is stale after a move.
            return artifacts / run_id / "artifacts" / name
        try:
            return Path(self._client.download_artifacts(run_id, name, str(scratch)))
        except (OSError, MlflowException) as error:
            # A server that went away is no damage, and says so here.
            self.experiment_id()
            raise self.damaged(run_id, name, error) from error

    def damaged(self, run_id: str, name: str, error: Exception) -> HarnessError:
        return HarnessError(
            f"{name} of run {run_id} in {self.location} is missing or damaged "
            f"({without_credentials(first_line(error))[:200]}). Restore it from a copy of the store, "
            "or delete that run in `harness ui` and run its command again."
        )

    def write(self, run: NewRun) -> str:
        now = int(time.time() * 1000)
        own = {"kind": run.kind, "format": FORMAT, "record": json.dumps(run.record), "opened": now, **run.hashes}
        own |= {"checksums": json.dumps(run.checksums), "writer": f"{_this_machine()}:{os.getpid()}"}
        tags = {**run.tags, **{f"harness.{key}": str(value) for key, value in own.items()}}
        points = ((key, *point) for key, values in run.metrics.items() for point in enumerate(values))
        with self._explained(), tempfile.TemporaryDirectory() as folder:
            for name, content in run.files.items():
                (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content) if isinstance(content, bytes) else shutil.copyfile(content, path)
            experiment = self._experiment_for_writing
            run_id = self._client.create_run(experiment, int(run.started * 1000), tags, run.name).info.run_id
            try:
                self._client.log_batch(
                    run_id,
                    [Metric(key, float(value), now, step) for key, step, value in points],
                    [Param(key, value[:MAX_PARAM_LENGTH]) for key, value in run.params.items()],
                    synchronous=True,
                )
                self._client.log_artifacts(run_id, folder)
                self._client.set_terminated(run_id, end_time=round(run.ended * 1000) if run.ended else None)
            except BaseException:
                with suppress(MlflowException, SQLAlchemyError):
                    self._client.set_terminated(run_id, "FAILED")
                raise
        return run_id

    def set_tags(self, run_id: str, tags: Mapping[str, str]) -> None:
        with self._explained():
            for key, value in tags.items():
                self._client.set_tag(run_id, key, value, synchronous=True)

    @cached_property
    def _client(self) -> MlflowClient:
        return MlflowClient(self.location.uri)

    @cached_property
    def _experiment_for_writing(self) -> str:
        database, artifacts = self.location.database, self.location.artifacts
        if database and artifacts:
            database.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{database}.lock"):
                if not self.exists:
                    _create_database(database)
                experiment = self._created_experiment(artifacts.as_uri())
                point_artifacts_at(database, artifacts)
        else:
            experiment = self._created_experiment(None)
        for run in self._search("RUNNING", []):
            if _abandoned(run.data.tags):
                self._client.set_terminated(run.info.run_id, "KILLED")
        return experiment

    def _created_experiment(self, artifacts: str | None) -> str:
        try:
            return self.experiment_id() or self._client.create_experiment(EXPERIMENT, artifacts, EXPERIMENT_TAGS)
        except MlflowException:
            # Another job may have been first.
            if experiment := self.experiment_id():
                return experiment
            raise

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
                f"The store {self.location} cannot be used ({cause}). Check it and its free space, then run the "
                "same command again; or set store to another."
            ) from error


def _create_database(database: Path) -> None:
    """MLflow takes seconds to make its tables, and cannot open a half-made file. So that gets its name last."""
    for leftover in database.parent.glob(".new-*"):
        shutil.rmtree(leftover)
    with tempfile.TemporaryDirectory(prefix=".new-", dir=database.parent, ignore_cleanup_errors=True) as folder:
        MlflowClient(sqlite_uri(Path(folder, "made.db"))).get_experiment_by_name(EXPERIMENT)
        # A copy, because MLflow keeps its file open.
        Path(shutil.copyfile(Path(folder, "made.db"), Path(folder, "whole.db"))).replace(database)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _this_machine() -> str:
    return _checksum(socket.gethostname().encode())[:12]


def _abandoned(tags: Mapping[str, str]) -> bool:
    if "harness.opened" not in tags:
        return False
    machine, _, process = tags["harness.writer"].partition(":")
    if machine == _this_machine() and os.name == "posix":
        try:
            os.kill(int(process), 0)
        except OSError:
            return True
    return time.time() - int(tags["harness.opened"]) / 1000 > ABANDONED_AFTER_SECONDS
