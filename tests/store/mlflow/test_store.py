"""The MLflow store: creating it, searching it, and refusing what cannot be used."""

import os
import shutil
import socket
import sys
import time
from pathlib import Path

import pytest

from harness.store import open_store
from harness.store.mlflow import connection
from harness.store.runs import FORMAT, NewRun
from tests.phrases import WARNING
from tests.planted import first, plant_attack, plant_model
from tests.store.together import run_together
from tests.support import SMALL, TORCH_0, aggregate, by_name, client_of, fingerprint, run, run_process, runs_of


@pytest.mark.integration
def test_processes_can_create_a_store_together():
    write = "open_store('fresh').write(NewRun(kind='probe', name=str(number), record={}, files={}, started=0))"
    run_together("from harness.store.runs import NewRun", write, processes=8)
    assert len(open_store("fresh").runs("probe")) == 8


def test_searches_read_every_page(blank, monkeypatch):
    written = [blank.write(NewRun(kind="probe", name="probe", record={}, files={}, started=0)) for _ in range(5)]
    monkeypatch.setattr(connection, "PAGE_SIZE", 2)
    assert sorted(found.id for found in blank.runs("probe")) == sorted(written)


def test_unfinished_and_deleted_runs_never_enter_a_comparison(blank):
    model, client = plant_model(blank, "m"), client_of("mlruns")
    plant_attack(blank, model, first(100))
    killed, failed, deleted = (plant_attack(blank, model, first(900)) for _ in range(3))
    client.update_run(killed, "RUNNING")
    client.set_tag(killed, "harness.opened", int((time.time() - 3600) * 1000))
    client.update_run(failed, "FAILED")
    client.delete_run(deleted)
    assert by_name(aggregate(), "success_rate") == {"m": {"fgsm": 0.1}}
    assert client.get_run(killed).info.status == "KILLED"


@pytest.mark.parametrize("damage", ["truncate", "delete"])
@pytest.mark.parametrize(
    ("kind", "file", "code"), [("evaluation", "outcomes.npz", 0), ("model", "model/weights.npz", 2)]
)
def test_a_damaged_artifact_is_named(store, kind, file, code, damage):
    run_id = runs_of(store, kind)[0].info.run_id
    path = store / "artifacts" / run_id / "artifacts" / file
    path.write_bytes(path.read_bytes()[:200]) if damage == "truncate" else path.unlink()
    ran = run("evaluate", "attack=fgsm", *SMALL, "attack.eps=0.2")
    assert ran.code == code and "Traceback" not in ran.err
    assert (WARNING in ran.err) == (code == 0)
    assert file in ran.err and ran.err.count(run_id) == 1 and "force=true" in ran.err


def test_a_newer_format_is_refused(blank):
    run_id = plant_attack(blank, plant_model(blank, "m"), first(10))
    client_of("mlruns").set_tag(run_id, "harness.format", FORMAT + 1)
    run("aggregate").refused("newer harness")


def test_something_else_in_the_stores_place_is_refused():
    Path("notes.txt").write_text("keep")
    run("train", "store=notes.txt").refused("is a file")
    Path("broken").mkdir()
    Path("broken/mlflow.db").write_text("not a database" * 100)
    run("list", "store=broken").refused("cannot be used")


def test_an_unreachable_server_is_reported_without_its_password(monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ran = run("list", f"store=http://me:s3cret@127.0.0.1:{closed.getsockname()[1]}").refused("cannot be used")
    assert "s3cret" not in ran.err


def test_reading_changes_nothing(store):
    before = fingerprint(store)
    run("aggregate", "save=false", "out=report.html").ok()
    run("list").ok()
    assert fingerprint(store) == before


@pytest.mark.integration
def test_a_read_only_store_can_be_compared(store):
    # Root may write anywhere, unless it gives up that right.
    drop = (
        [shutil.which("setpriv"), "--bounding-set=-dac_override", sys.executable]
        if os.geteuid() == 0
        else [sys.executable]
    )
    if drop[0] is None:
        pytest.skip("root cannot be refused a write without setpriv")
    for path in (store, *store.rglob("*")):
        path.chmod(0o555)
    try:
        command = (*drop[1:], "-m", "harness", "aggregate")
        assert TORCH_0 in run_process(*command, "save=false", python=drop[0]).ok().out
        run_process(*command, python=drop[0]).refused("read-only", "save=false")
    finally:
        for path in (store, *store.rglob("*")):
            path.chmod(0o755)


@pytest.mark.integration
def test_mlflow_does_not_call_out_and_aggregate_imports_no_framework(store):
    code = (
        "import os, sys; from harness.cli.main import main; assert main(['aggregate', 'out=r.html']) == 0; "
        "from mlflow.telemetry import get_telemetry_client; assert get_telemetry_client() is None; "
        "print(*sys.modules)"
    )
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("MLFLOW_", "PYTEST_", "CI"))}
    modules = set(run_process("-c", code, env=environment).ok().out.split())
    assert not modules & {"torch", "tensorflow", "keras", "foolbox"}
