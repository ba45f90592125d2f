"""The SQLite file of a store in a folder: creating it, and correcting its paths after a move."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mlflow import MlflowClient

from harness.core.writing import remove_partials, replacing
from harness.store.location import DEFAULT_EXPERIMENT, FILES_TAG, Location, sqlite_uri
from harness.store.spares import spare_of, tend_spares

# Those that the harness has written to, each with its FILES_TAG if it has one.
OUR_EXPERIMENTS = """
SELECT experiments.experiment_id, artifact_location, value FROM experiments
LEFT JOIN experiment_tags ON experiment_tags.experiment_id = experiments.experiment_id AND key = ?
WHERE value IS NOT NULL OR name = ? OR experiments.experiment_id IN (
    SELECT experiment_id FROM runs JOIN tags USING (run_uuid) WHERE tags.key = 'harness.format'
)
"""


@contextmanager
def drafting(database: Path) -> Iterator[Path]:
    """A file that takes the database's place once the block has ended well. The caller holds the folder's lock.

    MLflow takes seconds to make or migrate its tables, in no transaction, and cannot open a half-made file.
    """
    remove_partials(database)
    for leftover in database.parent.glob(".new-*"):
        shutil.rmtree(leftover)
    with tempfile.TemporaryDirectory(prefix=".new-", dir=database.parent, ignore_cleanup_errors=True) as folder:
        draft = Path(folder, "draft.db")
        yield draft
        # A copy, because MLflow keeps its file open.
        with draft.open("rb") as source, replacing(database) as target:
            shutil.copyfileobj(source, target)


def create_database(database: Path) -> None:
    with drafting(database) as draft:
        MlflowClient(sqlite_uri(draft)).get_experiment_by_name(DEFAULT_EXPERIMENT)


def tend_folder(location: Location, database: Path) -> None:
    """Mend what a move, a copy or `mlflow gc` did to a folder. The caller holds the folder's lock."""
    point_artifacts_here(location, database)
    tend_spares(location, database)


def point_artifacts_here(location: Location, database: Path) -> None:
    """MLflow records absolute paths. In the store's database or a copy of it, rewrite those that a move made stale.

    MLflow has no call that changes them.
    """
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        experiments = connection.execute(OUR_EXPERIMENTS, (FILES_TAG, DEFAULT_EXPERIMENT)).fetchall()
        for experiment, old_root, place in experiments:
            root = location.folder_for(old_root, place)
            if root is None or old_root in (root.as_uri(), str(root)):
                continue
            connection.execute(
                "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", (root.as_uri(), experiment)
            )
            query = "SELECT run_uuid, artifact_uri FROM runs WHERE experiment_id = ?"
            for run_id, recorded in connection.execute(query, (experiment,)).fetchall():
                if folder := location.run_folder(run_id, recorded, place):
                    connection.execute("UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?", (folder.as_uri(), run_id))
                    if folder.is_dir():
                        # Most ways to copy a folder turn hard links into files, so the spare is made anew.
                        shutil.rmtree(spare_of(database, run_id), ignore_errors=True)
