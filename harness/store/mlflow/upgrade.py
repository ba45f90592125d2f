"""Bringing a folder's database up to the installed MLflow."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mlflow.db import commands as mlflow_db

from harness.core.errors import HarnessError, described
from harness.core.writing import link_or_copy
from harness.store.location import Location, sqlite_uri
from harness.store.mlflow.connection import folder_lock, using_mlflow
from harness.store.mlflow.database import drafting, tend_folder
from harness.store.mlflow.schema import Schema, mismatch, schema_of


def upgrade(location: Location) -> Path | None:
    """Upgrade the database, and return its backup, or None if it is up to date."""
    if not location.is_database:
        raise HarnessError(f"{location} is a server, which is upgraded where it runs. The harness can use it as it is.")
    with using_mlflow(location):
        schema = schema_of(location)
        if schema is Schema.NONE:
            raise HarnessError(f"There is no store at {location}. Point store=FOLDER at one.")
        if schema is Schema.CURRENT and not (location.database and location.writable):
            return None
        if schema is Schema.NEWER or location.database is None:
            raise mismatch(location, schema)
        if not location.writable:
            raise HarnessError(f"The store {location} is read-only. Copy the folder, and upgrade the copy.")
        with folder_lock(location.database):
            # Another upgrade may have held the lock.
            backup = _migrate(location.database) if schema_of(location) is Schema.OLDER else None
            tend_folder(location, location.database)
    return backup


def _migrate(database: Path) -> Path:
    """The database itself is never migrated, so no failure leaves it halfway. Its old file becomes the backup."""
    backup = database.with_name(f"{database.name}.{time.strftime('%Y%m%d-%H%M%S')}.backup")
    try:
        with _other_writers_kept_out(database) as holder, drafting(database) as draft:
            with closing(sqlite3.connect(database)) as source, closing(sqlite3.connect(draft)) as target:
                source.backup(target)
            mlflow_db.main(["upgrade", sqlite_uri(draft)], standalone_mode=False)
            link_or_copy(database, backup)
            if os.name == "nt":
                # Windows replaces no file that is open.
                holder.close()
    except Exception as error:
        backup.unlink(missing_ok=True)
        # MLflow's command turns Ctrl-C into an error of its own.
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        raise HarnessError(
            f"The upgrade did not finish ({described(error)}). {database} is as it was. Check that no other program "
            "has it open, and that its disk has room for two more copies of it."
        ) from error
    return backup


@contextmanager
def _other_writers_kept_out(database: Path) -> Iterator[sqlite3.Connection]:
    """What they wrote during the migration would be in the backup alone."""
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        # A write-ahead log would stay beside the new file, and be replayed into it.
        connection.execute("PRAGMA journal_mode = DELETE")
        connection.execute("BEGIN IMMEDIATE")
        yield connection
