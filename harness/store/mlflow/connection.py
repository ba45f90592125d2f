"""The connection to MLflow: its client and its errors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient

from harness.core.errors import HarnessError, first_line
from harness.store.location import Location, without_credentials
from harness.store.mlflow.database import create_database, tend_folder
from harness.store.mlflow.environment import mlflow_settings
from harness.store.mlflow.schema import Schema, mismatch, schema_of

PAGE_SIZE = 1000


@contextmanager
def using_mlflow(location: Location) -> Iterator[None]:
    """Every call to MLflow is made in this block. It applies the harness's settings, and explains a failure."""
    try:
        with mlflow_settings():
            yield
    except HarnessError:
        raise
    # MLflow lets through the errors of each database's and artifact store's own library.
    except Exception as error:
        if getattr(error, "error_code", None) == "UNAUTHENTICATED":
            raise HarnessError(
                f"The store {location} asks for a sign-in, and has not accepted any. Set MLFLOW_TRACKING_USERNAME and "
                "MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
            ) from error
        cause = without_credentials(first_line(error))[:200]
        raise HarnessError(
            f"The store {location} cannot be used ({cause}). Check it, your access to it and its free space, then run "
            "the same command again; or set store to another."
        ) from error


def every_page(search: Callable[..., Any], page_size: int | None = None, **arguments: Any) -> list[Any]:
    """Return all the results of one of the client's searches."""
    results: list[Any] = []
    token = None
    while True:
        page = search(**arguments, max_results=page_size or PAGE_SIZE, page_token=token)
        results += page
        token = page.token
        if not token:
            return results


def folder_lock(database: Path) -> FileLock:
    """Return the lock that is held while a folder's database is created, tended or upgraded."""
    return FileLock(f"{database}.lock")


class Connection:
    """A client of the harness's own, which never touches MLflow's global tracking URI, experiment or active run."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self._has_tables = not location.is_database

    @property
    def exists(self) -> bool:
        """Whether there are tables to read. Those of another version of MLflow are an error."""
        if not self._has_tables:
            with using_mlflow(self.location):
                schema = schema_of(self.location)
            if schema in (Schema.OLDER, Schema.NEWER):
                raise mismatch(self.location, schema)
            self._has_tables = schema is Schema.CURRENT
        return self._has_tables and self.location.exists

    @contextmanager
    def client(self) -> Iterator[MlflowClient]:
        if not self.exists:
            raise HarnessError(f"There is no store at {self.location}.")
        with using_mlflow(self.location):
            yield self._client

    def create_tables(self) -> None:
        """Create the tables of a database that has none. MLflow's client makes them as it connects."""
        if not self.exists:
            with using_mlflow(self.location):
                self._client.search_experiments(max_results=1)

    @contextmanager
    def preparing_to_write(self) -> Iterator[MlflowClient]:
        """One process at a time gets here for a folder, whose database then exists and has the right paths."""
        database = self.location.database
        with using_mlflow(self.location):
            if not database:
                self.create_tables()
                yield self._client
                return
            database.parent.mkdir(parents=True, exist_ok=True)
            with folder_lock(database):
                if not self.location.exists:
                    create_database(database)
                self.create_tables()
                tend_folder(self.location, database)
                yield self._client

    @cached_property
    def _client(self) -> MlflowClient:
        return MlflowClient(self.location.uri)
