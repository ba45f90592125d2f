"""The connection to MLflow: its client, its errors, and the experiment that holds the harness's runs."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from harness.core.errors import HarnessError, first_line
from harness.store.database import create_database, point_artifacts_here
from harness.store.environment import mlflow_settings
from harness.store.location import EXPERIMENT, Location, without_credentials
from harness.store.open_runs import is_abandoned
from harness.store.view import EXPERIMENT_TAGS

PAGE_SIZE = 1000


@contextmanager
def using_mlflow(location: Location) -> Iterator[None]:
    """Every call to MLflow is made in this block. It applies the harness's settings, and explains a failure."""
    try:
        with mlflow_settings():
            yield
    except (MlflowException, SQLAlchemyError, sqlite3.Error, OSError, ImportError) as error:
        cause = without_credentials(first_line(error))[:200]
        raise HarnessError(
            f"The store {location} cannot be used ({cause}). Check it and its free space, then run the "
            "same command again; or set store to another."
        ) from error


class Connection:
    """It has a client of its own, and never touches MLflow's global tracking URI, experiment or active run."""

    def __init__(self, location: Location) -> None:
        self.location = location

    @contextmanager
    def client(self) -> Iterator[MlflowClient]:
        with using_mlflow(self.location):
            yield self._client

    def experiment(self) -> Any:
        """MLflow's account of the experiment, or None before the first write."""
        if not self.location.exists:
            return None
        with self.client() as client:
            experiment = client.get_experiment_by_name(EXPERIMENT)
        if experiment and experiment.lifecycle_stage != "active":
            raise HarnessError(
                f"The experiment '{EXPERIMENT}' was deleted from {self.location}. Use another store, or "
                f"restore it: mlflow experiments restore --experiment-id {experiment.experiment_id}"
            )
        return experiment

    def experiment_id(self) -> str | None:
        experiment = self.experiment()
        return experiment.experiment_id if experiment else None

    def require_reachable_files(self) -> None:
        if experiment := self.experiment():
            self.location.require_reachable(experiment.artifact_location)

    def search(self, status: str, conditions: list[str]) -> list[Any]:
        """MLflow's accounts of all the runs that have this status and meet the conditions."""
        experiment_id = self.experiment_id()
        if experiment_id is None:
            return []
        query = " AND ".join([f"attributes.status = '{status}'", *conditions])
        runs: list[Any] = []
        token = None
        with self.client() as client:
            while True:
                page = client.search_runs([experiment_id], query, max_results=PAGE_SIZE, page_token=token)
                runs += page
                token = page.token
                if not token:
                    return runs

    @cached_property
    def experiment_for_writing(self) -> str:
        """The experiment's id. First this creates what is missing, and closes the runs of writers that have died."""
        self.require_reachable_files()
        with using_mlflow(self.location):
            experiment_id = self._create_missing()
            for run in self.search("RUNNING", []):
                if is_abandoned(run.data.tags):
                    self._client.set_terminated(run.info.run_id, "KILLED")
        return experiment_id

    @cached_property
    def _client(self) -> MlflowClient:
        return MlflowClient(self.location.uri)

    def _create_missing(self) -> str:
        database = self.location.database
        artifacts = self.location.artifacts
        if not (database and artifacts):
            return self._find_or_create_experiment(None)
        database.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{database}.lock"):
            if not self.location.exists:
                create_database(database)
            experiment_id = self._find_or_create_experiment(artifacts.as_uri())
            point_artifacts_here(self.location, database)
        return experiment_id

    def _find_or_create_experiment(self, artifacts: str | None) -> str:
        try:
            return self.experiment_id() or self._client.create_experiment(EXPERIMENT, artifacts, EXPERIMENT_TAGS)
        except MlflowException:
            # Another job may have been first.
            if experiment_id := self.experiment_id():
                return experiment_id
            raise
