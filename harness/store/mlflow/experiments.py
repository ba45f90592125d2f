"""The experiments of an MLflow store, and the runs that dead writers have left open in them."""

import os
import shlex
import socket
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException

from harness.core.errors import HarnessError
from harness.store.location import ARTIFACTS, DEFAULT_EXPERIMENT, FILES_TAG, without_credentials
from harness.store.mlflow.connection import Connection, every_page
from harness.store.mlflow.view import EXPERIMENT_TAGS
from harness.store.runs import checksum

# Databricks searches no more experiments at once.
EXPERIMENTS_PER_SEARCH = 100
IS_TAGGED = f"tags.`{FILES_TAG}` != ''"
KIND_TAG = "mlflow.experimentKind"
# For a run that another machine left open. Should it still be uploading, it ends as finished all the same.
ABANDONED_AFTER_SECONDS = 600


class Experiments:
    """The first write to an experiment gives it FILES_TAG, so that searches can pass over a server's other ones."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._location = connection.location
        # MLflow's accounts of the experiments that were met, by id.
        self._known: dict[str, Any] = {}

    def get(self, experiment_id: str) -> Any:
        if experiment_id not in self._known:
            with self._connection.client() as client:
                self._known[experiment_id] = client.get_experiment(experiment_id)
        return self._known[experiment_id]

    def chosen(self) -> Any:
        """MLflow's account of the experiment that runs are written to, or None before the first write."""
        if not (self._location.has_valid_experiment and self._connection.exists):
            return None
        with self._connection.client() as client:
            return client.get_experiment_by_name(self._location.experiment)

    def with_runs(self) -> list[str]:
        """The ids of the active experiments that hold runs of the harness."""
        return self._holding_runs(self._to_search())

    def search(self, status: str, conditions: list[str]) -> list[Any]:
        """MLflow's accounts of the runs that have this status and meet the conditions, in any of the experiments."""
        return self._search(self._to_search(), status, conditions)

    def require_none_deleted(self) -> None:
        """Name a deleted experiment, which would explain why a store looks empty."""
        for experiment in (self.chosen(), *self._listed(IS_TAGGED, ViewType.DELETED_ONLY)):
            self._require_active(experiment)

    def require_writable(self) -> None:
        self._location.require_valid_experiment()
        if experiment := self.chosen():
            self._require_active(experiment)
            self._location.require_reachable(experiment.artifact_location)

    def require_reachable_files(self) -> None:
        for experiment_id in self.with_runs():
            self._location.require_reachable(self.get(experiment_id).artifact_location)

    @cached_property
    def for_writing(self) -> str:
        """The experiment's id. First this creates what is missing, and closes the runs of writers that have died."""
        self.require_writable()
        with self._connection.preparing_to_write() as client:
            experiment = self.chosen() or self._create()
            for key, value in self._tags_for(experiment).items():
                if experiment.tags.get(key) != value:
                    client.set_experiment_tag(experiment.experiment_id, key, value)
        self._known.pop(experiment.experiment_id, None)
        with self._connection.client() as client:
            for run in self._search([experiment.experiment_id], "RUNNING", ["tags.`harness.opened` != ''"]):
                if is_abandoned(run.data.tags):
                    client.set_terminated(run.info.run_id, "KILLED")
        return experiment.experiment_id

    def _create(self) -> Any:
        artifacts = self._location.artifacts.as_uri() if self._location.artifacts else None
        tags = {**EXPERIMENT_TAGS, FILES_TAG: self._location.place_of(artifacts or "")}
        with self._connection.client() as client:
            try:
                client.create_experiment(self._location.experiment, artifacts, tags)
            except MlflowException:
                # Another job may have been first.
                if not self.chosen():
                    raise
        return self.chosen()

    def _tags_for(self, experiment: Any) -> dict[str, str]:
        """An experiment keeps the kind that it has, since a team may have made it for other work too."""
        tags = {key: value for key, value in EXPERIMENT_TAGS.items() if key != KIND_TAG or key not in experiment.tags}
        if FILES_TAG not in experiment.tags:
            recorded = experiment.artifact_location
            is_ours = experiment.name == DEFAULT_EXPERIMENT or self._holding_runs([experiment.experiment_id])
            is_in_artifacts = is_ours and self._location.folder_for(recorded, None)
            tags[FILES_TAG] = ARTIFACTS if is_in_artifacts else self._location.place_of(recorded)
        return tags

    def _require_active(self, experiment: Any) -> None:
        if experiment and experiment.lifecycle_stage != "active":
            uri = shlex.quote(without_credentials(self._location.uri))
            raise HarnessError(
                f"The experiment '{experiment.name}' was deleted from {self._location}. Write to another with "
                "mlflow_experiment=NAME, or restore it: "
                f"MLFLOW_TRACKING_URI={uri} mlflow experiments restore --experiment-id {experiment.experiment_id}"
            )

    def _to_search(self) -> list[str]:
        """The tagged ones are listed each time, since another process may have begun to write to one."""
        if not self._connection.exists:
            return []
        tagged = [experiment.experiment_id for experiment in self._listed(IS_TAGGED)]
        return list(dict.fromkeys([*tagged, *self._untagged]))

    @cached_property
    def _untagged(self) -> list[str]:
        """The experiments that only an earlier release wrote to, or that have lost the tag."""
        return self._holding_runs([other.experiment_id for other in self._listed() if FILES_TAG not in other.tags])

    def _listed(self, condition: str | None = None, view: int = ViewType.ACTIVE_ONLY) -> list[Any]:
        if not self._connection.exists:
            return []
        with self._connection.client() as client:
            experiments = every_page(client.search_experiments, view_type=view, filter_string=condition)
        self._known |= {experiment.experiment_id: experiment for experiment in experiments}
        return experiments

    def _holding_runs(self, experiment_ids: Sequence[str]) -> list[str]:
        """Each search asks for a single run, and the next leaves out that run's experiment."""
        holding = []
        for batch in _batches(experiment_ids):
            with self._connection.client() as client:
                while batch and (runs := client.search_runs(batch, "tags.`harness.format` != ''", max_results=1)):
                    holding.append(runs[0].info.experiment_id)
                    batch.remove(runs[0].info.experiment_id)
        return holding

    def _search(self, experiment_ids: Sequence[str], status: str, conditions: list[str]) -> list[Any]:
        query = " AND ".join([f"attributes.status = '{status}'", *conditions])
        runs = []
        for batch in _batches(experiment_ids):
            with self._connection.client() as client:
                runs += every_page(client.search_runs, experiment_ids=batch, filter_string=query)
        return runs


def _batches(experiment_ids: Sequence[str]) -> list[list[str]]:
    starts = range(0, len(experiment_ids), EXPERIMENTS_PER_SEARCH)
    return [list(experiment_ids[start : start + EXPERIMENTS_PER_SEARCH]) for start in starts]


def writer_tags() -> dict[str, str]:
    """Tags that say when a run was opened, and by which process."""
    return {"harness.opened": str(int(time.time() * 1000)), "harness.writer": f"{_this_machine()}:{os.getpid()}"}


def is_abandoned(tags: Mapping[str, str]) -> bool:
    if not tags.get("harness.opened", "").isdecimal():
        return False
    machine, _, process = tags.get("harness.writer", "").partition(":")
    if machine == _this_machine() and process.isdecimal() and os.name == "posix":
        try:
            # Signal 0 only asks whether the process exists.
            os.kill(int(process), 0)
        except OSError:
            return True
    return time.time() - int(tags["harness.opened"]) / 1000 > ABANDONED_AFTER_SECONDS


def _this_machine() -> str:
    return checksum(socket.gethostname().encode())[:12]
