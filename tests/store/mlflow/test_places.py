"""Stores that were moved, servers' databases, and values longer than MLflow's columns."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_param, _validate_tag

from harness.core.errors import HarnessError
from harness.store import open_store
from harness.store.runs import NewRun, json_tag
from tests.core.test_writing import files_limited_to
from tests.planted import first, plant_attack, plant_model
from tests.support import client_of, fingerprint, run


def write(store, content=b"text"):
    return open_store(store).write(NewRun(kind="probe", name="probe", record={}, files={"file": content}, started=0))


def locations(folder):
    with closing(sqlite3.connect(f"{folder}/mlflow.db")) as database:
        return dict(database.execute("SELECT run_uuid, artifact_uri FROM runs"))


def relocate(folder, run_id, uri):
    with closing(sqlite3.connect(f"{folder}/mlflow.db")) as database, database:
        database.execute("UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?", (uri, run_id))


def test_a_write_to_a_copy_repoints_its_own_runs_and_no_others(blank):
    ours = write("mlruns")
    roots = ("mlflow-artifacts:/1", "s3://bucket/artifacts", Path("served/1").absolute().as_uri())
    others = {}
    for root in roots:
        run_id = write("mlruns")
        others[run_id] = f"{root}/{run_id}/artifacts"
        relocate("mlruns", run_id, others[run_id])
    copy, before = shutil.copytree("mlruns", "copy (1) ü"), fingerprint("mlruns")
    new = write(copy)
    moved = {run_id: Path(copy, "artifacts", run_id, "artifacts").absolute().as_uri() for run_id in (ours, new)}
    assert locations(copy) == others | moved and fingerprint("mlruns") == before


def test_a_database_whose_server_keeps_the_files_is_refused_and_unchanged(blank):
    model = plant_model(blank, "m")
    run_id = plant_attack(blank, model, first(10))
    relocate("mlruns", run_id, f"mlflow-artifacts:/1/{run_id}/artifacts")
    with closing(sqlite3.connect("mlruns/mlflow.db")) as database, database:
        database.execute("UPDATE experiments SET artifact_location = 'mlflow-artifacts:/1' WHERE name = 'harness'")
    before, store = fingerprint("mlruns"), "store=sqlite:///mlruns/mlflow.db"
    for command in (["list"], ["aggregate", "save=false"], ["train"], ["ui"]):
        run(*command, store).refused("database of an MLflow server", "store=http://")
    with pytest.raises(HarnessError, match="database of an MLflow server"):
        write("mlruns")
    assert fingerprint("mlruns") == before


@pytest.mark.parametrize("spelling", [str, Path.as_uri])
def test_a_database_whose_files_are_in_another_folder_reads_and_writes_there(blank, spelling):
    client = client_of("mlruns")
    client.create_experiment("harness", spelling(Path("served/1").absolute()))
    Path("mlruns/artifacts").mkdir()
    run_id = write("mlruns", b"kept")
    assert (
        Path("served/1", run_id, "artifacts/file").read_bytes() == open_store("mlruns").read(run_id, "file") == b"kept"
    )
    Path("served/1", run_id, "artifacts/file").unlink()
    assert not open_store("mlruns").has_whole(run_id, ["file"]) and not any(Path("mlruns/artifacts").iterdir())


def test_the_first_write_to_a_moved_store_on_a_full_disk_loses_nothing(blank):
    run_id = write("mlruns")
    shutil.move("mlruns", "moved")
    with pytest.raises(HarnessError, match="free space"), files_limited_to(1000):
        write("moved")
    write("moved")
    assert open_store("moved").read(run_id, "file") == b"text"


LONG_TEXT = st.builds(str.__mul__, st.text(st.characters(), max_size=4), st.integers(0, 9000))


@given(LONG_TEXT)
def test_any_text_fits_mlflows_limits_and_a_record_is_read_back(text):
    texts = {"text": text}
    new = NewRun(kind="probe", name=text, record=texts, files={}, started=0, tags=texts, params={f"a{text}": text})
    assert json_tag(new.logged_tags, "harness.record") == texts and len(new.logged_name) <= 250
    for validate, logged in ((_validate_tag, new.logged_tags), (_validate_param, new.logged_params)):
        for key, value in logged.items():
            assert validate(key, value).value == value and b"\0" not in value.encode()


def test_a_long_record_of_format_1_is_read_and_copied_in_parts(blank, blank_database):
    model = plant_model(blank, "m")
    plant_attack(blank, model, first(10), notes=("x" * 20_000,))
    (written,) = blank.runs("evaluation")
    whole = "".join(written.tags[key] for key in ("harness.record", "harness.record.2", "harness.record.3"))
    # SQLite took the record as one tag of any length.
    with closing(sqlite3.connect("mlruns/mlflow.db")) as database, database:
        database.execute("DELETE FROM tags WHERE key LIKE 'harness.record.%'")
        database.execute("UPDATE tags SET value = '1' WHERE key = 'harness.format'")
        database.execute("UPDATE tags SET value = ? WHERE key = 'harness.record' AND run_uuid = ?", (whole, written.id))
    run("copy", "source=mlruns", f"target={shutil.copytree(blank_database, 'other')}").ok()
    (copied,) = open_store("other").runs("evaluation")
    assert copied.record == written.record and max(map(len, copied.tags.values())) == 8000
