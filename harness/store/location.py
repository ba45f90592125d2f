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
EXPERIMENT = "harness"
DATABASE_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")


@dataclass(frozen=True)
class Location:
    # As the user gave it, for the commands that messages suggest. None for the default.
    typed: str | None
    uri: str
    # None for a server, which decides for itself where artifacts go.
    database: Path | None

    @property
    def artifacts(self) -> Path | None:
        return self.database.parent / "artifacts" if self.database else None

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
        """For checkpoints and locks. A server's are kept on this side, so that they outlast its absence."""
        if self.database:
            return self.database.parent / "unfinished"
        return cache_folder() / "unfinished" / digest(str(self))[:16]

    def stands_for(self, recorded: str) -> bool:
        """Whether `artifacts` is the folder that MLflow recorded under this URI, before any move or copy.

        A server's database records other places, which do not move with it.
        """
        if not (self.artifacts and recorded.startswith("file:")):
            return False
        folder = _path_of(recorded)
        # A database that was moved alone has left its files where they were.
        return folder.name == self.artifacts.name and (self.artifacts.is_dir() or not os.path.isdir(folder))  # noqa: PTH112 (never raises)

    def run_folder(self, run_id: str, recorded: str) -> Path | None:
        """A run's files, given the URI that MLflow recorded for them. None unless they are in `artifacts`."""
        root, separator, _ = recorded.rpartition(f"/{run_id}/artifacts")
        if self.artifacts and separator and self.stands_for(root):
            return self.artifacts / run_id / "artifacts"
        return None

    def require_reachable(self, recorded: str) -> None:
        is_database = self.uri.startswith(DATABASE_SCHEMES)
        if is_database and recorded.startswith("mlflow-artifacts:"):
            raise HarnessError(
                f"{self.database or self} is the database of an MLflow server, and only that server can reach the "
                "runs' files. Set store to its address, as in store=http://127.0.0.1:5000."
            )

    def __str__(self) -> str:
        return str(self.database.parent) if self.database else without_credentials(self.uri)


IN_MEMORY = Location(typed=None, uri="(in memory)", database=None)


def locate(store: str | os.PathLike[str] | None) -> Location:
    """Where a folder or a tracking URI points. Without either, MLFLOW_TRACKING_URI or the default folder counts."""
    typed = None if store is None else os.fspath(store)
    text = typed or os.environ.get("MLFLOW_TRACKING_URI") or DEFAULT_FOLDER
    if text.startswith("sqlite:///"):
        path = Path(unquote(text.removeprefix("sqlite:///").partition("?")[0]) or DATABASE)
    elif text.startswith("file:"):
        path = _path_of(text) / DATABASE
    elif "://" in text or text == "databricks":
        return Location(typed, text, None)
    else:
        path = Path(text) if Path(text).name == DATABASE else Path(text, DATABASE)
    database = path.expanduser().resolve()
    for folder in database.parents:
        if folder.is_file():
            raise HarnessError(f"{folder} is a file. Set store to a folder or an MLflow tracking URI.")
    return Location(typed, sqlite_uri(database), database)


def sqlite_uri(database: Path) -> str:
    """The path is quoted as SQLAlchemy does it."""
    return "sqlite:///" + quote(str(database), safe=" +/")


def without_credentials(text: str) -> str:
    """Hide the user, password and query of every URI in `text`."""
    text = re.sub(r"://[^\s]*@", "://***@", text)
    return re.sub(r"(://[^\s?]*)\?\S+", r"\1?***", text)


def _path_of(file_uri: str) -> Path:
    return Path(url2pathname(urlsplit(file_uri).path))
