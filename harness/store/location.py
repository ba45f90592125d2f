"""Where a store is: a folder with an SQLite file and artifacts, or a tracking server."""

import os
import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from sqlalchemy import URL, make_url

from harness.errors import HarnessError
from harness.hashing import digest
from harness.paths import cache_folder

DEFAULT_FOLDER = "mlruns"
DATABASE = "mlflow.db"
EXPERIMENT = "harness"


@dataclass(frozen=True)
class Location:
    typed: str | None
    uri: str
    # None for a server, which decides for itself where artifacts go.
    database: Path | None

    @property
    def artifacts(self) -> Path | None:
        return self.database.parent / "artifacts" if self.database else None

    @property
    def unfinished(self) -> Path:
        """For checkpoints and locks. A server's are kept on this side, so that they outlast its absence."""
        return (
            self.database.parent / "unfinished"
            if self.database
            else cache_folder() / "unfinished" / digest(str(self))[:16]
        )

    def __str__(self) -> str:
        return str(self.database.parent) if self.database else without_credentials(self.uri)


def locate(store: str | os.PathLike[str] | None) -> Location:
    typed = None if store is None else os.fspath(store)
    text = typed or os.environ.get("MLFLOW_TRACKING_URI") or DEFAULT_FOLDER
    if text.startswith("sqlite:///"):
        path = Path(make_url(text).database or DATABASE)
    elif text.startswith("file:"):
        path = Path(url2pathname(urlsplit(text).path), DATABASE)
    elif "://" in text or text == "databricks":
        return Location(typed, text, None)
    else:
        path = Path(text) if Path(text).name == DATABASE else Path(text, DATABASE)
    database = path.expanduser().resolve()
    if blocking := next((folder for folder in database.parents if folder.is_file()), None):
        raise HarnessError(f"{blocking} is a file. Set store to a folder or an MLflow tracking URI.")
    return Location(typed, sqlite_uri(database), database)


def sqlite_uri(database: Path) -> str:
    return URL.create("sqlite", database=str(database)).render_as_string()


def without_credentials(text: str) -> str:
    """Hide the user, password and query of every URI in `text`."""
    return re.sub(r"(://[^\s?]*)\?\S+", r"\1?***", re.sub(r"://[^\s]*@", "://***@", text))


def point_artifacts_at(database: Path, artifacts: Path) -> None:
    """MLflow records absolute artifact paths. Rewrite them if the folder was moved or copied."""
    root = artifacts.as_uri()
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        query = "SELECT experiment_id FROM experiments WHERE name = ? AND artifact_location != ?"
        for (experiment,) in connection.execute(query, (EXPERIMENT, root)).fetchall():
            connection.execute(
                "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", (root, experiment)
            )
            connection.execute(
                "UPDATE runs SET artifact_uri = ? || '/' || run_uuid || '/artifacts' WHERE experiment_id = ?",
                (root, experiment),
            )
