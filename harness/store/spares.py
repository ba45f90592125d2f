"""A second name for each file of a folder's runs, where MLflow does not look.

MLflow records absolute paths, so `mlflow gc` on a copy of the folder deletes the original's files. The spares are hard
links, so they take no space.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from harness.core.writing import link_or_copy
from harness.store.location import FILES_TAG, Location

# Deleted ones too, since they can be restored.
OUR_RUNS = """
SELECT run_uuid, status, artifact_uri, place.value FROM runs JOIN tags USING (run_uuid)
LEFT JOIN experiment_tags AS place ON place.experiment_id = runs.experiment_id AND place.key = ?
WHERE tags.key = 'harness.format'
"""


def spare_of(database: Path, run_id: str) -> Path:
    return _spares(database) / run_id


def link_files(source: Path, target: Path) -> None:
    """The folder `target` appears whole or not at all."""
    partial = target.with_name(f".{target.name}")
    shutil.rmtree(partial, ignore_errors=True)
    shutil.copytree(source, partial, copy_function=link_or_copy)
    partial.rename(target)


def tend_spares(location: Location, database: Path) -> None:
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
    """Named after the database, since a copy of that may lie in the same folder."""
    return database.with_name(f"{database.name}.spares")
