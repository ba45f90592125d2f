"""A store that MLflow keeps, in a folder or on a server."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from harness.core.errors import HarnessError
from harness.store.base import CHOOSE_ANOTHER, Store
from harness.store.damage import Damaged
from harness.store.location import FILES_TAG, locate
from harness.store.mlflow.connection import Connection
from harness.store.mlflow.database import link_files, spare_of
from harness.store.mlflow.environment import no_active_model
from harness.store.mlflow.experiments import Experiments, writer_tags
from harness.store.runs import FORMAT, MetricPoint, NewRun, Run, checksum, format_of, json_tag


class MlflowStore(Store):
    persistent = True

    def __init__(self, location: str | os.PathLike[str] | None, experiment: str | None) -> None:
        super().__init__(locate(location, experiment))
        self._connection = Connection(self.location)
        self._experiments = Experiments(self._connection)
        # MLflow's accounts of the runs that were listed, by id.
        self._listed: dict[str, Any] = {}
        # Downloads that `has_whole` has checked, kept for the read that follows.
        self._downloaded: dict[tuple[str, str], bytes] = {}

    @property
    def exists(self) -> bool:
        return self._connection.exists

    @property
    def writable(self) -> bool:
        return self.location.writable

    def experiment_id(self) -> str | None:
        """Return the id of the experiment that runs are written to, if that exists."""
        experiment = self._experiments.chosen()
        return experiment.experiment_id if experiment and experiment.lifecycle_stage == "active" else None

    def experiment_ids(self) -> list[str]:
        """Return the ids of the experiments that hold runs of the harness."""
        return self._experiments.with_runs()

    def experiment_name(self, experiment_id: str) -> str:
        return self._experiments.get(experiment_id).name

    def experiment_of(self, run_id: str) -> str:
        return self._mlflow_run(run_id).info.experiment_id

    def require(self) -> None:
        super().require()
        if not self.experiment_ids():
            self._experiments.require_none_deleted()

    def require_writable(self, advice: str = CHOOSE_ANOTHER) -> None:
        super().require_writable(advice)
        self._experiments.require_writable()
        if not self.location.database:
            # Workers on several machines have no lock under which to do this.
            self._connection.create_tables()

    def require_reachable_files(self) -> None:
        """Refuse a store whose runs can be listed from here, but whose files cannot be read or written."""
        self._experiments.require_reachable_files()

    def runs(self, kind: str, **hashes: str) -> list[Run]:
        # MLflow's filters cannot escape quotes, which is why searches go by hashes and never by names.
        conditions = [f"tags.`harness.{key}` = '{value}'" for key, value in {"kind": kind, **hashes}.items()]
        runs = []
        for found in sorted(self._search(conditions), key=lambda found: found.info.end_time or 0):
            try:
                runs.append(self._decode(found))
            except ValueError as error:
                self._note_unreadable(found.info.run_id, str(error))
        return runs

    def name_runs_without_kind(self) -> None:
        # Older servers do not know IS NULL.
        with suppress(HarnessError):
            # Runs that others logged to the experiment have none of the harness's tags.
            for found in self._search(["tags.`harness.kind` IS NULL", "tags.`harness.format` != ''"]):
                self._note_unreadable(found.info.run_id, "its tag harness.kind is missing")

    def tags(self, run_id: str) -> Mapping[str, str]:
        return self._mlflow_run(run_id).data.tags

    def history(self, run_id: str, suffix: str = "") -> list[MetricPoint]:
        with self._connection.client() as client:
            keys = [key for key in client.get_run(run_id).data.metrics if key.endswith(suffix)]
            metrics = [metric for key in keys for metric in client.get_metric_history(run_id, key)]
        points = (MetricPoint(metric.key, metric.step, metric.value) for metric in metrics)
        return sorted(points, key=lambda point: point.step)

    def read(self, run_id: str, name: str) -> bytes:
        if (run_id, name) in self._downloaded:
            return self._downloaded.pop((run_id, name))
        if folder := self._local_folder(run_id):
            return self._read_checked(run_id, name, folder / name)
        with tempfile.TemporaryDirectory() as scratch:
            return self._read_checked(run_id, name, self.fetch(run_id, name, Path(scratch)))

    def has_whole(self, run_id: str, names: Iterable[str]) -> bool:
        try:
            for name in names:
                content = self.read(run_id, name)
                if not self._local_folder(run_id):
                    self._downloaded[run_id, name] = content
        except Damaged as damage:
            self.damage.warn(damage)
            return False
        return True

    def fetch(self, run_id: str, name: str, scratch: Path) -> Path:
        if folder := self._local_folder(run_id):
            return folder / name
        self.location.require_reachable(self._mlflow_run(run_id).info.artifact_uri)
        with self._connection.client() as client:
            try:
                return Path(client.download_artifacts(run_id, name, str(scratch)))
            except Exception as error:
                # A download can fail for reasons that pass. Only a file that the server does not list is lost.
                parent = "/".join(PurePosixPath(name).parts[:-1])
                listed = {file.path for file in client.list_artifacts(run_id, parent or None)}
                if name in listed or (listed and not name):
                    raise
                raise self.damaged(run_id, name, FileNotFoundError("it is not there")) from error

    def write(self, run: NewRun) -> str:
        experiment_id = self._experiments.for_writing
        with self._connection.client() as client, tempfile.TemporaryDirectory() as folder:
            _write_files(run.files, Path(folder))
            tags = run.logged_tags | writer_tags()
            created = client.create_run(experiment_id, int(run.started * 1000), tags, run.logged_name)
            run_id = created.info.run_id
            try:
                _log_batch(client, run_id, run.points, run.logged_params, timestamp=int(time.time() * 1000))
                client.log_artifacts(run_id, folder)
                if run.files and self.location.database and (logged := self._mlflows_folder(created)):
                    link_files(logged, spare_of(self.location.database, run_id))
                client.set_terminated(run_id, end_time=round(run.ended * 1000) if run.ended else None)
            except BaseException:
                with suppress(Exception):
                    client.set_terminated(run_id, "FAILED")
                raise
        return run_id

    def add_points(self, run_id: str, points: Sequence[MetricPoint]) -> None:
        # MLflow sorts a history by time first. With one time for all, it is in the order of steps however they came.
        timestamp = self._mlflow_run(run_id).info.start_time
        with self._connection.client() as client:
            _log_batch(client, run_id, points, {}, timestamp=timestamp)

    def set_tags(self, run_id: str, tags: Mapping[str, str]) -> None:
        with self._connection.client() as client:
            for key, value in tags.items():
                client.set_tag(run_id, key, value, synchronous=True)
        self._listed.pop(run_id, None)

    def delete(self, run_id: str) -> None:
        """Delete a run as the UI does, so that it and its files stay and can be restored."""
        with self._connection.client() as client:
            client.delete_run(run_id)
        self.damage.unreadable.pop(run_id, None)

    def _search(self, conditions: list[str]) -> list[Any]:
        found = [run for run in self._experiments.search("FINISHED", conditions) if run.info.run_id not in self._hidden]
        self._listed |= {run.info.run_id: run for run in found}
        return found

    def _mlflow_run(self, run_id: str) -> Any:
        if run_id not in self._listed:
            with self._connection.client() as client:
                self._listed[run_id] = client.get_run(run_id)
        return self._listed[run_id]

    def _decode(self, found: Any) -> Run:
        tags = found.data.tags
        if format_of(tags) > FORMAT:
            raise HarnessError(
                f"{self.location} holds runs from a newer harness (format {format_of(tags)}; this one "
                f"reads {FORMAT}). Upgrade to read them."
            )
        return Run(
            id=found.info.run_id,
            record=json_tag(tags, "harness.record"),
            tags=tags,
            params=found.data.params,
            name=found.info.run_name,
            started=found.info.start_time / 1000,
            ended=(found.info.end_time or 0) / 1000,
            checksums=json_tag(tags, "harness.checksums"),
        )

    def _local_folder(self, run_id: str) -> Path | None:
        folder = self._mlflows_folder(self._mlflow_run(run_id))
        if folder and self.location.database and not folder.is_dir():
            return spare_of(self.location.database, run_id)
        return folder

    def _mlflows_folder(self, found: Any) -> Path | None:
        place = self._experiments.get(found.info.experiment_id).tags.get(FILES_TAG)
        return self.location.run_folder(found.info.run_id, found.info.artifact_uri, place)

    def _read_checked(self, run_id: str, name: str, path: Path) -> bytes:
        try:
            content = path.read_bytes()
            if json_tag(self.tags(run_id), "harness.checksums").get(name) != checksum(content):
                raise ValueError("its checksum has changed")
        except (OSError, ValueError) as error:
            raise self.damaged(run_id, name, error) from error
        return content


def _log_batch(
    client: MlflowClient, run_id: str, points: Sequence[MetricPoint], params: Mapping[str, str], *, timestamp: int
) -> None:
    metrics = [Metric(point.key, point.value, timestamp, point.step) for point in points]
    with no_active_model():
        client.log_batch(run_id, metrics, [Param(key, value) for key, value in params.items()], synchronous=True)


def _write_files(files: Mapping[str, bytes | Path], folder: Path) -> None:
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            shutil.copyfile(content, path)
