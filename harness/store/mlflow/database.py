"""The SQLite file of a store in a folder: creating it, and mending what a move, a copy or `mlflow gc` did."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mlflow import MlflowClient
from sqlalchemy import Engine, event

from harness.core.writing import link_or_copy, remove_partials, replacing
from harness.store.location import DEFAULT_EXPERIMENT, FILES_TAG, Location, sqlite_uri

# Those that the harness has written to, each with its FILES_TAG if it has one.
OUR_EXPERIMENTS = """
SELECT experiments.experiment_id, artifact_location, value FROM experiments
LEFT JOIN experiment_tags ON experiment_tags.experiment_id = experiments.experiment_id AND key = ?
WHERE value IS NOT NULL OR name = ? OR experiments.experiment_id IN (
    SELECT experiment_id FROM runs JOIN tags USING (run_uuid) WHERE tags.key = 'harness.format'
)
"""
# Deleted ones too, since they can be restored.
OUR_RUNS = """
SELECT run_uuid, status, artifact_uri, place.value FROM runs JOIN tags USING (run_uuid)
LEFT JOIN experiment_tags AS place ON place.experiment_id = runs.experiment_id AND place.key = ?
WHERE tags.key = 'harness.format'
"""


@contextmanager
def drafting(database: Path) -> Iterator[Path]:
    """A file that takes the database's place once the block has ended well. The caller holds the folder's lock.

    MLflow makes or migrates its tables in no transaction, and cannot open a half-made file.
    """
    remove_partials(database)
    for leftover in database.parent.glob(".new-*"):
        shutil.rmtree(leftover)
    with tempfile.TemporaryDirectory(prefix=".new-", dir=database.parent, ignore_cleanup_errors=True) as folder:
        draft = Path(folder, "draft.db")
        with _without_syncing(draft):
            yield draft
        # A copy, because MLflow keeps its file open.
        with draft.open("rb") as source, replacing(database) as target:
            shutil.copyfileobj(source, target)


@contextmanager
def _without_syncing(draft: Path) -> Iterator[None]:
    """Let MLflow write the draft without waiting for the disk at each of its hundreds of steps. The copy is synced."""

    def on_connect(connection: object, record: object) -> None:
        if isinstance(connection, sqlite3.Connection):
            _, _, file = connection.execute("PRAGMA database_list").fetchone()
            if Path(file) == draft:
                connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")

    event.listen(Engine, "connect", on_connect)
    try:
        yield
    finally:
        event.remove(Engine, "connect", on_connect)


def create_database(database: Path) -> None:
    with drafting(database) as draft:
        MlflowClient(sqlite_uri(draft)).get_experiment_by_name(DEFAULT_EXPERIMENT)


def tend_folder(location: Location, database: Path) -> None:
    """Mend what a move, a copy or `mlflow gc` did to a folder. The caller holds the folder's lock."""
    point_artifacts_here(location, database)
    _tend_spares(location, database)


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


def spare_of(database: Path, run_id: str) -> Path:
    """Return the folder of a second name for each of a run's files, where MLflow does not look.

    MLflow records absolute paths, so `mlflow gc` on a copy of the folder deletes the original's files. The spares are
    hard links, so they take no space.
    """
    return _spares(database) / run_id


def link_files(source: Path, target: Path) -> None:
    """The folder `target` appears whole or not at all."""
    partial = target.with_name(f".{target.name}")
    shutil.rmtree(partial, ignore_errors=True)
    shutil.copytree(source, partial, copy_function=link_or_copy)
    partial.rename(target)


def _tend_spares(location: Location, database: Path) -> None:
    """Add the missing spares, give MLflow back the files that it lost, and drop the spares of runs that are gone."""
    # Listed before the runs, so that the spare of a run that another process is writing is not dropped.
    spares = list(_spares(database).glob("*"))
    with closing(sqlite3.connect(database, timeout=60)) as connection:
        runs = connection.execute(OUR_RUNS, (FILES_TAG,)).fetchall()
        run_ids = {run_id for (run_id,) in connection.execute("SELECT run_uuid FROM runs")}
    for spare in spares:
        if spare.name.lstrip(".") not in run_ids:
            shutil.rmtree(spare, ignore_errors=True)
    for run_id, status, recorded, place in runs:
        folder, spare = location.run_folder(run_id, recorded, place), spare_of(database, run_id)
        if folder and status == "FINISHED" and folder.is_dir() != spare.is_dir():
            link_files(*((folder, spare) if folder.is_dir() else (spare, folder)))


def _spares(database: Path) -> Path:
    """Name the spares' folder after the database, since a copy of that may lie in the same folder."""
    return database.with_name(f"{database.name}.spares")
