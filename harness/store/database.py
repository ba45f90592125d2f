"""The SQLite file of a store in a folder: creating it, and correcting its paths after a move."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from mlflow import MlflowClient

from harness.store.location import EXPERIMENT, Location, sqlite_uri


def create_database(database: Path) -> None:
    """MLflow takes seconds to make its tables, and cannot open a half-made file. So the file gets its name last."""
    for leftover in database.parent.glob(".new-*"):
        shutil.rmtree(leftover)
    with tempfile.TemporaryDirectory(prefix=".new-", dir=database.parent, ignore_cleanup_errors=True) as folder:
        MlflowClient(sqlite_uri(Path(folder, "made.db"))).get_experiment_by_name(EXPERIMENT)
        # A copy, because MLflow keeps its file open.
        Path(shutil.copyfile(Path(folder, "made.db"), Path(folder, "whole.db"))).replace(database)


def point_artifacts_here(location: Location, database: Path) -> None:
    """MLflow records absolute paths. In the store's database or a copy of it, rewrite those that a move made stale."""
    assert location.artifacts is not None
    root = location.artifacts.as_uri()
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        query = "SELECT experiment_id, artifact_location FROM experiments WHERE name = ? AND artifact_location != ?"
        for experiment, old_root in connection.execute(query, (EXPERIMENT, root)).fetchall():
            if not location.stands_for(old_root):
                continue
            connection.execute(
                "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", (root, experiment)
            )
            query = "SELECT run_uuid, artifact_uri FROM runs WHERE experiment_id = ?"
            for run_id, recorded in connection.execute(query, (experiment,)).fetchall():
                if folder := location.run_folder(run_id, recorded):
                    connection.execute("UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?", (folder.as_uri(), run_id))
