"""`mlflow gc` on a copied folder, which deletes files at the paths of the original."""

import errno
import os
import shutil
from pathlib import Path

import pytest
from mlflow.cli import gc

from harness.store import open_store
from tests.planted import first, plant_attack, plant_model
from tests.store.mlflow.test_places import write
from tests.support import ROOT, aggregate, by_name, client_of, fingerprint, matrix, run, runs_of


@pytest.fixture
def collect(monkeypatch):
    def delete_for_good(database, run_ids):
        store = open_store(f"sqlite:///{database}")
        for run_id in run_ids:
            store.delete(run_id)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", store.location.uri)
        gc.main([f"--backend-store-uri={store.location.uri}"], standalone_mode=False)
        monkeypatch.delenv("MLFLOW_TRACKING_URI")

    return delete_for_good


def inodes(folder):
    return {path.stat().st_ino for path in Path(folder).rglob("*") if path.is_file()}


def test_the_original_reads_as_before_and_its_next_write_gives_mlflow_its_files_back(blank, collect):
    model = plant_model(blank, "m")
    run_id = plant_attack(blank, model, first(10))
    before, rates = fingerprint("mlruns/artifacts"), by_name(aggregate("save=false"), "success_rate")
    assert inodes("mlruns/mlflow.db.spares") == inodes("mlruns/artifacts")
    shutil.copytree("mlruns", "copy")
    collect("copy/mlflow.db", [model.run_id, run_id])
    assert not fingerprint("mlruns/artifacts")
    assert by_name(aggregate("save=false"), "success_rate") == rates and not run("list").ok().err
    write("mlruns")
    assert fingerprint("mlruns/artifacts").items() >= before.items()
    assert "outcomes.npz" in [file.path for file in client_of("mlruns").list_artifacts(run_id)]


def test_a_deleted_run_of_the_original_can_still_be_restored(blank, collect):
    run_id = write("mlruns")
    blank.delete(run_id)
    write("mlruns")
    shutil.copytree("mlruns", "copy")
    collect("copy/mlflow.db", [])
    client_of("mlruns").restore_run(run_id)
    assert open_store().read(run_id, "file") == b"text"


def test_a_copy_of_the_database_in_the_same_folder_spares_the_original(blank, collect):
    run_id = write("mlruns")
    shutil.copyfile("mlruns/mlflow.db", "mlruns/other.db")
    collect("mlruns/other.db", [run_id])
    write("sqlite:///mlruns/other.db")
    assert open_store().read(run_id, "file") == b"text"


@pytest.mark.parametrize("tend", [lambda: write("mlruns"), lambda: run("upgrade").ok()])
def test_nothing_stays_of_a_run_that_was_collected_in_its_own_store(blank, collect, tend):
    collect("mlruns/mlflow.db", [write("mlruns", b"private rows")])
    tend()
    assert not any(b"private rows" in Path(file).read_bytes() for file in fingerprint("mlruns"))


@pytest.mark.parametrize("name", matrix(["format-1", "format-2", "format-2-domains"], quick=["format-1"]))
def test_an_upgrade_gives_an_older_store_its_spares(collect, name):
    shutil.unpack_archive(ROOT / f"tests/stores/{name}.tar.xz")
    listing = run("list").ok()
    run("upgrade").ok()
    shutil.copytree("mlruns", "copy")
    collect(
        "copy/mlflow.db", [found.info.run_id for kind in ("model", "evaluation") for found in runs_of("copy", kind)]
    )
    assert run("list").ok() == listing


def test_a_copy_that_lost_its_hard_links_gets_them_back(blank):
    write("mlruns")
    write(shutil.copytree("mlruns", "copy"))
    assert inodes("copy/mlflow.db.spares") == inodes("copy/artifacts")


def test_a_file_system_without_hard_links_gets_copies(blank, collect, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    run_id = write("mlruns")
    shutil.copytree("mlruns", "copy")
    collect("copy/mlflow.db", [run_id])
    assert open_store().read(run_id, "file") == b"text"
