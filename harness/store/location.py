"""Where a store is: a folder with an SQLite file and artifacts, or a tracking server."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit
from urllib.request import url2pathname

from harness.core.errors import HarnessError
from harness.core.hashing import digest
from harness.core.paths import cache_folder

DEFAULT_FOLDER = "mlruns"
DATABASE = "mlflow.db"
ARTIFACTS = "artifacts"
DEFAULT_EXPERIMENT = "harness"
# On each experiment that the harness writes to: the place of its files within the store's folder, or ELSEWHERE.
FILES_TAG = "harness.files"
ELSEWHERE = "(elsewhere)"
DATABASE_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")
# The tracking URIs without a "://": Databricks, and a SageMaker server's ARN.
BARE_URI = re.compile(r"databricks(-uc)?|arn:aws[\w-]*:.+")


@dataclass(frozen=True)
class Location:
    # As the user gave it, for the commands that messages suggest. None for the default.
    typed: str | None
    uri: str
    # None for a server, which decides for itself where artifacts go.
    database: Path | None
    # The name of the experiment that runs are written to.
    experiment: str = DEFAULT_EXPERIMENT

    @property
    def typed_experiment(self) -> str | None:
        """The experiment as suggested commands name it. None for the default."""
        return None if self.experiment == _default_experiment() else self.experiment

    @property
    def artifacts(self) -> Path | None:
        return self.database.parent / ARTIFACTS if self.database else None

    @property
    def is_database(self) -> bool:
        """Whether MLflow's client opens the database itself, with no tracking server in between."""
        return self.uri.startswith(DATABASE_SCHEMES)

    @property
    def address(self) -> str | None:
        """The address of a server's UI, without credentials."""
        if not self.uri.startswith(("http://", "https://")):
            return None
        return without_credentials(self.uri).replace("***@", "").removesuffix("?***").rstrip("/")

    @property
    def exists(self) -> bool:
        """A server is taken to exist until it fails to answer."""
        return self.database is None or (self.database.is_file() and self.database.stat().st_size > 0)

    @property
    def writable(self) -> bool:
        if self.database is None:
            return True
        folder = next(folder for folder in self.database.parents if folder.exists())
        return all(os.access(path, os.W_OK) for path in (folder, self.database) if path.exists())

    @property
    def unfinished(self) -> Path:
        """The folder for checkpoints and locks. A server's is on this side, so that it outlasts an outage."""
        if self.database:
            return self.database.parent / "unfinished"
        return cache_folder() / "unfinished" / digest(str(self))[:16]

    @property
    def has_valid_experiment(self) -> bool:
        return self.experiment.startswith("/") or not self.uri.startswith("databricks")

    def require_valid_experiment(self) -> None:
        if not self.has_valid_experiment:
            raise HarnessError(
                "Databricks names an experiment by its absolute path. "
                f"Add mlflow_experiment=/Users/YOU/{self.experiment}."
            )

    def place_of(self, recorded: str) -> str:
        """The value of FILES_TAG for an experiment that keeps its files under this URI."""
        folder = _local_path(recorded)
        if self.database and folder and self.database.parent in folder.resolve().parents:
            return folder.resolve().relative_to(self.database.parent).as_posix()
        return ELSEWHERE

    def folder_for(self, recorded: str, place: str | None) -> Path | None:
        """Return where the files that MLflow `recorded` are after a move or copy, or None if they stay where they were.

        `place` is the experiment's FILES_TAG. Before there was that tag, files were in `artifacts`, by a file: URI.
        """
        old = _local_path(recorded)
        if not (self.database and old) or (place is None and not recorded.startswith("file:")):
            return None
        place = place or ARTIFACTS
        folder = self.database.parent / place
        # A database that was moved alone has left its files where they were.
        if old.as_posix().endswith(f"/{place}") and (folder.is_dir() or not os.path.isdir(old)):  # noqa: PTH112 (never raises)
            return folder
        return None

    def run_folder(self, run_id: str, recorded: str, place: str | None) -> Path | None:
        """Return what `folder_for` does, for the files of one of the experiment's runs."""
        root, separator, _ = recorded.rpartition(f"/{run_id}/artifacts")
        folder = self.folder_for(root, place) if separator else None
        return folder / run_id / "artifacts" if folder else None

    def require_reachable(self, recorded: str) -> None:
        if self.is_database and recorded.startswith("mlflow-artifacts:"):
            raise HarnessError(
                f"{self.database or self} is the database of an MLflow server, and only that server can reach the "
                "runs' files. Set store to its address, as in store=http://127.0.0.1:5000."
            )

    def __str__(self) -> str:
        return str(self.database.parent) if self.database else without_credentials(self.uri)


IN_MEMORY = Location(typed=None, uri="(in memory)", database=None)


def locate(store: str | os.PathLike[str] | None, experiment: str | None = None) -> Location:
    """Where a folder or a tracking URI points. Without either, MLFLOW_TRACKING_URI or the default folder counts."""
    typed = None if store is None else os.fspath(store)
    text = typed or os.environ.get("MLFLOW_TRACKING_URI") or DEFAULT_FOLDER
    experiment = experiment or _default_experiment()
    if text.startswith("sqlite:///"):
        path = Path(unquote(text.removeprefix("sqlite:///").partition("?")[0]) or DATABASE)
    elif text.startswith("file:"):
        path = _path_of(text) / DATABASE
    elif "://" in text or BARE_URI.fullmatch(text):
        return Location(typed, text, None, experiment)
    else:
        path = Path(text) if Path(text).name == DATABASE else Path(text, DATABASE)
    database = path.expanduser().resolve()
    for folder in database.parents:
        if folder.is_file():
            raise HarnessError(f"{folder} is a file. Set store to a folder or an MLflow tracking URI.")
    return Location(typed, sqlite_uri(database), database, experiment)


def sqlite_uri(database: Path) -> str:
    """The path is quoted as SQLAlchemy does it."""
    return "sqlite:///" + quote(str(database), safe=" +/")


def without_credentials(text: str) -> str:
    """Hide the user, password and query of every URI in `text`."""
    text = re.sub(r"://[^\s]*@", "://***@", text)
    return re.sub(r"(://[^\s?]*)\?\S+", r"\1?***", text)


def _default_experiment() -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_EXPERIMENT


def _local_path(uri: str) -> Path | None:
    if uri.startswith("file:"):
        return _path_of(uri)
    return Path(uri) if Path(uri).is_absolute() else None


def _path_of(file_uri: str) -> Path:
    return Path(url2pathname(urlsplit(file_uri).path))
