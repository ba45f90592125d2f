"""The connection to MLflow: its client and its errors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient

from harness.core.errors import HarnessError, first_line
from harness.store.database import create_database, point_artifacts_here
from harness.store.environment import mlflow_settings
from harness.store.location import Location, without_credentials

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
        cause = without_credentials(first_line(error))[:200]
        check = "it and its free space" if location.database else "its address, your access to it and its free space"
        raise HarnessError(
            f"The store {location} cannot be used ({cause}). Check {check}, then run the same command again; or set "
            "store to another."
        ) from error


def every_page(search: Callable[..., Any], **arguments: Any) -> list[Any]:
    """All the results of one of the client's searches."""
    results: list[Any] = []
    token = None
    while True:
        page = search(**arguments, max_results=PAGE_SIZE, page_token=token)
        results += page
        token = page.token
        if not token:
            return results


class Connection:
    """It has a client of its own, and never touches MLflow's global tracking URI, experiment or active run."""

    def __init__(self, location: Location) -> None:
        self.location = location

    @property
    def exists(self) -> bool:
        return self.location.exists

    @contextmanager
    def client(self) -> Iterator[MlflowClient]:
        with using_mlflow(self.location):
            yield self._client

    @contextmanager
    def preparing_to_write(self) -> Iterator[MlflowClient]:
        """One process at a time gets here for a folder, whose database then exists and has the right paths."""
        database = self.location.database
        with using_mlflow(self.location):
            if not database:
                yield self._client
                return
            database.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{database}.lock"):
                if not self.location.exists:
                    create_database(database)
                point_artifacts_here(self.location, database)
                yield self._client

    @cached_property
    def _client(self) -> MlflowClient:
        return MlflowClient(self.location.uri)
