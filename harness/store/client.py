"""Reading and writing runs. A run is written whole once its work is done, and then never changes."""

import os
import shutil
import socket
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException
from pydantic import ValidationError
from sqlalchemy.exc import SQLAlchemyError

from harness.core.errors import HarnessError, first_line
from harness.store.damage import Damaged, DamageLog
from harness.store.location import EXPERIMENT, locate, point_artifacts_here, sqlite_uri, without_credentials
from harness.store.runs import FORMAT, NewRun, Run, checksum, format_of, json_tag
from harness.store.view import EXPERIMENT_TAGS

PAGE_SIZE = 1000
# For a run that another machine left open. Should it still be uploading, it ends as finished all the same.
ABANDONED_AFTER_SECONDS = 600

Parsed = TypeVar("Parsed")


class Store:
    """Opening and reading change nothing. The first write creates the store."""

    def __init__(self, store: str | os.PathLike[str] | None = None) -> None:
        self.location = locate(store)
        self.damage = DamageLog()
        # MLflow's own account of the runs that were listed, by id.
        self._listed: dict[str, Any] = {}
        self._hidden: set[str] = set()
        # Downloads that `has_whole` has checked, kept for the read that follows.
        self._downloaded: dict[tuple[str, str], bytes] = {}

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
        self.require_reachable_files()

    def require_reachable_files(self) -> None:
        if experiment := self._experiment():
            self.location.require_reachable(experiment.artifact_location)

    def experiment_id(self) -> str | None:
        experiment = self._experiment()
        return experiment.experiment_id if experiment else None

    def _experiment(self) -> Any:
        if not self.exists:
            return None
        with self.explained():
            experiment = self._client.get_experiment_by_name(EXPERIMENT)
        if experiment and experiment.lifecycle_stage != "active":
            raise HarnessError(
                f"The experiment '{EXPERIMENT}' was deleted from {self.location}. Use another store, or "
                f"restore it: mlflow experiments restore --experiment-id {experiment.experiment_id}"
            )
        return experiment

    def runs(self, kind: str, **hashes: str) -> list[Run]:
        """Finished runs, oldest first. Filters cannot escape quotes, so they hold hashes and never names.

        A run whose tags cannot be read is named and left out.
        """
        tags = {"kind": kind, **hashes}
        conditions = [f"tags.`harness.{key}` = '{value}'" for key, value in tags.items()]
        runs = []
        for run in sorted(self._search("FINISHED", conditions), key=lambda run: run.info.end_time or 0):
            self._listed[run.info.run_id] = run
            try:
                runs.append(self._decoded(run))
            except ValueError as error:
                self._pass_over(run.info.run_id, str(error))
        return runs

    def records(self, kind: str, parse: Callable[[Run], Parsed], **hashes: str) -> list[Parsed]:
        """The runs as `parse` reads them. One for which it raises a ValueError is named and left out."""
        records = []
        for run in self.runs(kind, **hashes):
            try:
                records.append(parse(run))
            except ValidationError as error:
                field = ".".join(map(str, error.errors()[0]["loc"]))
                self._pass_over(run.id, f"its tag harness.record cannot be read at {field}")
            except ValueError as error:
                self._pass_over(run.id, str(error))
        return records

    def name_runs_without_kind(self) -> None:
        """No other search finds them. Runs that others logged to the experiment have none of the harness's tags."""
        # Older servers do not know IS NULL.
        with suppress(HarnessError):
            for run in self._search("FINISHED", ["tags.`harness.kind` IS NULL"]):
                if any(key.startswith("harness.") for key in run.data.tags):
                    self._listed[run.info.run_id] = run
                    self._pass_over(run.info.run_id, "its tag harness.kind is missing")

    def metrics(self, run_id: str) -> dict[str, list[float]]:
        with self.explained():
            histories = (
                self._client.get_metric_history(run_id, key) for key in self._client.get_run(run_id).data.metrics
            )
            return {
                each[0].key: [point.value for point in sorted(each, key=lambda point: point.step)] for each in histories
            }

    def read(self, run_id: str, name: str) -> bytes:
        if (run_id, name) in self._downloaded:
            return self._downloaded.pop((run_id, name))
        if folder := self._local_folder(run_id):
            return self.checked(run_id, name, folder / name)
        with tempfile.TemporaryDirectory() as scratch:
            return self.checked(run_id, name, self.fetch(run_id, name, Path(scratch)))

    def has_whole(self, run_id: str, names: Iterable[str]) -> bool:
        """Whether these files of the run are as they were written. If not, the run is named."""
        try:
            for name in names:
                content = self.read(run_id, name)
                if not self._local_folder(run_id):
                    self._downloaded[run_id, name] = content
        except Damaged as damage:
            self.damage.warn(damage)
            return False
        return True

    def checked(self, run_id: str, name: str, path: Path) -> bytes:
        try:
            content = path.read_bytes()
            if json_tag(self._run(run_id).data.tags, "harness.checksums").get(name) != checksum(content):
                raise ValueError("its checksum has changed")
        except (OSError, ValueError) as error:
            raise self.damaged(run_id, name, error) from error
        return content

    def fetch(self, run_id: str, name: str, scratch: Path) -> Path:
        """An artifact or a folder of them: in place if the store is a folder, else downloaded into `scratch`."""
        if folder := self._local_folder(run_id):
            return folder / name
        self.location.require_reachable(self._run(run_id).info.artifact_uri)
        with self.explained():
            try:
                return Path(self._client.download_artifacts(run_id, name, str(scratch)))
            except (OSError, MlflowException) as error:
                # A download can fail for reasons that pass. Only a file that the server does not list is lost.
                folder_name = "/".join(PurePosixPath(name).parts[:-1])
                listed = {file.path for file in self._client.list_artifacts(run_id, folder_name or None)}
                if name in listed or (listed and not name):
                    raise
                raise self.damaged(run_id, name, FileNotFoundError("it is not there")) from error

    def damaged(self, run_id: str, name: str, error: Exception) -> Damaged:
        cause = getattr(error, "strerror", None) or without_credentials(first_line(error))[:200]
        problem = f"{name or 'its folder'} cannot be used ({cause})"
        return Damaged(self.location, run_id, self._run(run_id).data.tags, problem)

    def write(self, run: NewRun) -> str:
        now = int(time.time() * 1000)
        tags = run.logged_tags | {"harness.opened": str(now), "harness.writer": f"{_this_machine()}:{os.getpid()}"}
        points = ((key, *point) for key, values in run.metrics.items() for point in enumerate(values))
        with self.explained(), tempfile.TemporaryDirectory() as folder:
            for name, content in run.files.items():
                (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content) if isinstance(content, bytes) else shutil.copyfile(content, path)
            experiment = self._experiment_for_writing
            run_id = self._client.create_run(experiment, int(run.started * 1000), tags, run.logged_name).info.run_id
            try:
                self._client.log_batch(
                    run_id,
                    [Metric(key, float(value), now, step) for key, step, value in points],
                    [Param(key, value) for key, value in run.logged_params.items()],
                    synchronous=True,
                )
                self._client.log_artifacts(run_id, folder)
                self._client.set_terminated(run_id, end_time=round(run.ended * 1000) if run.ended else None)
            except BaseException:
                with suppress(MlflowException, SQLAlchemyError):
                    self._client.set_terminated(run_id, "FAILED")
                raise
        return run_id

    def delete(self, run_id: str) -> None:
        """As the UI does it: the run and its files stay, and can be restored."""
        with self.explained():
            self._client.delete_run(run_id)
        self.damage.unreadable.pop(run_id, None)

    @contextmanager
    def hiding(self, run_id: str) -> Iterator[None]:
        """Within the block, this process's searches do not find the run."""
        self._hidden.add(run_id)
        try:
            yield
        finally:
            self._hidden.remove(run_id)

    def set_tags(self, run_id: str, tags: Mapping[str, str]) -> None:
        with self.explained():
            for key, value in tags.items():
                self._client.set_tag(run_id, key, value, synchronous=True)

    def _decoded(self, run: Any) -> Run:
        info, tags = run.info, run.data.tags
        if format_of(tags) > FORMAT:
            raise HarnessError(
                f"{self.location} holds runs from a newer harness (format {format_of(tags)}; this one "
                f"reads {FORMAT}). Upgrade to read them."
            )
        record, checksums = json_tag(tags, "harness.record"), json_tag(tags, "harness.checksums")
        times = (info.start_time / 1000, (info.end_time or 0) / 1000)
        return Run(info.run_id, record, tags, run.data.params, info.run_name, *times, checksums)

    def _pass_over(self, run_id: str, problem: str) -> None:
        tags = self.damage.unreadable[run_id] = self._run(run_id).data.tags
        self.damage.warn(Damaged(self.location, run_id, tags, problem))

    def _run(self, run_id: str) -> Any:
        if run_id not in self._listed:
            with self.explained():
                self._listed[run_id] = self._client.get_run(run_id)
        return self._listed[run_id]

    def _local_folder(self, run_id: str) -> Path | None:
        return self.location.run_folder(run_id, self._run(run_id).info.artifact_uri)

    @cached_property
    def _client(self) -> MlflowClient:
        return MlflowClient(self.location.uri)

    @cached_property
    def _experiment_for_writing(self) -> str:
        self.require_reachable_files()
        database, artifacts = self.location.database, self.location.artifacts
        if database and artifacts:
            database.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{database}.lock"):
                if not self.exists:
                    _create_database(database)
                experiment = self._created_experiment(artifacts.as_uri())
                point_artifacts_here(self.location, database)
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
        with self.explained():
            while True:
                page = self._client.search_runs([experiment], query, max_results=PAGE_SIZE, page_token=token)
                runs += [run for run in page if run.info.run_id not in self._hidden]
                if not (token := page.token):
                    return runs

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (MlflowException, SQLAlchemyError, sqlite3.Error, OSError, ImportError) as error:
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


def _this_machine() -> str:
    return checksum(socket.gethostname().encode())[:12]


def _abandoned(tags: Mapping[str, str]) -> bool:
    if not tags.get("harness.opened", "").isdecimal():
        return False
    machine, _, process = tags.get("harness.writer", "").partition(":")
    if machine == _this_machine() and process.isdecimal() and os.name == "posix":
        try:
            os.kill(int(process), 0)
        except OSError:
            return True
    return time.time() - int(tags["harness.opened"]) / 1000 > ABANDONED_AFTER_SECONDS
