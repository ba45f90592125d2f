"""Bringing a folder's database up to the installed MLflow, after a backup."""

import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from mlflow.db import commands as mlflow_db

from harness.core.errors import HarnessError, described
from harness.store.connection import folder_lock, using_mlflow
from harness.store.location import Location
from harness.store.schema import Schema, mismatch, schema_of


def upgrade(location: Location) -> Path | None:
    """Returns the backup, or None if the store is up to date."""
    if not location.is_database:
        raise HarnessError(f"{location} is a server, which is upgraded where it runs. The harness can use it as it is.")
    with using_mlflow(location):
        schema = schema_of(location)
        if schema is Schema.NONE:
            raise HarnessError(f"There is no store at {location}. Point store=FOLDER at one.")
        if schema is Schema.CURRENT:
            return None
        if schema is Schema.NEWER or location.database is None:
            raise mismatch(location, schema)
        if not location.writable:
            raise HarnessError(f"The store {location} is read-only. Copy the folder, and upgrade the copy.")
        with folder_lock(location.database):
            backup = _backup_of(location.database)
            _migrate(location.uri, location.database, backup)
    return backup


def _backup_of(database: Path) -> Path:
    backup = database.with_name(f"{database.name}.{time.strftime('%Y%m%d-%H%M%S')}.backup")
    backup.touch(exist_ok=False)
    try:
        shutil.copymode(database, backup)
        _copy(database, backup)
    except BaseException:
        backup.unlink()
        raise
    return backup


def _migrate(uri: str, database: Path, backup: Path) -> None:
    """MLflow's migrations are no transaction, so one that stops halfway is undone from the backup."""
    try:
        mlflow_db.main(["upgrade", uri], standalone_mode=False)
    except BaseException as error:
        _copy(backup, database)
        raise HarnessError(
            f"MLflow did not finish the upgrade ({described(error)}). {database} is as it was, and so is {backup.name}."
        ) from error


def _copy(source: Path, target: Path) -> None:
    """SQLite's own copy is whole even while another process has the file open."""
    with closing(sqlite3.connect(source, timeout=60)) as reading, closing(sqlite3.connect(target)) as writing:
        reading.backup(writing)
