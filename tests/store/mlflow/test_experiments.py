"""Writing to a chosen experiment, and reading from all of them."""

import re
import shlex
import shutil
import socketserver
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient

import harness
from harness.core.errors import HarnessError
from harness.runner.session import Session
from harness.runner.workspace import WorkspaceSettings
from harness.store import open_store
from harness.store.location import FILES_TAG, locate
from harness.store.mlflow import experiments
from harness.store.mlflow.view import EXPERIMENT_TAGS
from harness.store.runs import NewRun
from tests.planted import first, plant_attack, plant_model
from tests.store.mlflow.test_places import locations
from tests.support import aggregate, by_name, client_of, run, run_process

X = np.random.default_rng(0).random((20, 1, 6, 6), np.float32)
QUICK = {"attack": "single_pixel", "samples": 4, "repeats": 1, "min_accuracy": 0}


def brightest_of_three(batch):
    return batch.reshape(len(batch), -1)[:, :3]


def evaluate(**arguments):
    return harness.evaluate(brightest_of_three, X, brightest_of_three(X).argmax(1), **QUICK | arguments)


def write(experiment, store="mlruns"):
    probe = NewRun(kind="probe", name="probe", record={}, files={"file": experiment.encode()}, started=0)
    return open_store(store, experiment).write(probe)


def kinds_by_experiment(store="mlruns"):
    client = client_of(store)
    found = {
        experiment.name: client.search_runs(experiment.experiment_id) for experiment in client.search_experiments()
    }
    return {name: sorted(one.data.tags["harness.kind"] for one in runs) for name, runs in found.items() if runs}


def test_commands_write_to_the_chosen_experiment_and_read_all(blank, monkeypatch):
    for name, broken in (("a", 100), ("b", 300)):
        store = open_store(experiment=f"team's {name}")
        plant_attack(store, plant_model(store, name), first(broken))
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "cards")
    assert by_name(aggregate("mlflow_experiment=2026.10"), "success_rate") == {"a": {"fgsm": 0.1}, "b": {"fgsm": 0.3}}
    run("card", "name=a").ok()
    both = ["evaluation", "model"]
    assert kinds_by_experiment() == {"team's a": both, "team's b": both, "2026.10": ["comparison"], "cards": ["card"]}
    assert "'team's a', 'team's b'. New runs go to 'next'." in run("list", "mlflow_experiment=next").ok().out


def test_advice_keeps_the_experiment_and_a_comparison_saved_elsewhere_is_named(blank):
    plant_attack(blank, plant_model(blank, "a"), first(100))
    run("aggregate").ok()
    assert "in the experiment 'harness'" in run("aggregate", "mlflow_experiment=ours").ok().out
    plant_model(blank, "b")
    assert "mlflow_experiment=ours" in run("list", "mlflow_experiment=ours").ok().out
    assert "mlflow_experiment" not in run("list").ok().out
    with pytest.raises(HarnessError, match="mlflow_experiment=ours"):
        harness.compare(mlflow_experiment="ours")


def test_a_run_is_reused_from_another_experiment_and_that_is_said(blank):
    notes = evaluate(store="mlruns", mlflow_experiment="a").notes
    (note,) = set(evaluate(store="mlruns", mlflow_experiment="b").notes) - set(notes)
    assert "in the experiment 'a', so none is added to 'b'" in note
    evaluate(store="mlruns", mlflow_experiment="b", samples=5)
    assert kinds_by_experiment() == {"a": ["evaluation", "model"], "b": ["evaluation"]}
    with pytest.raises(HarnessError, match="Pass store too"):
        evaluate(mlflow_experiment="a")
    with pytest.raises(HarnessError, match="mlflow_experiment= is not valid"):
        harness.card("a", mlflow_experiment="")


def test_a_worker_gets_its_commands_experiment_whatever_its_environment(blank, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "the command's")
    handed = WorkspaceSettings.of(WorkspaceSettings().workspace_at(None, Session()))
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    plant_model(handed.workspace_at(None, Session()).store, "m")
    assert kinds_by_experiment() == {"the command's": ["model"]}


def test_a_copy_gathers_all_experiments_in_the_chosen_one(blank, blank_database):
    model = plant_model(open_store(experiment="a"), "m")
    plant_attack(open_store(experiment="b"), model, first(10))
    aggregate()
    run("copy", "source=mlruns", f"target={shutil.copytree(blank_database, 'other')}", "mlflow_experiment=all").ok()
    assert kinds_by_experiment("other") == {"all": ["comparison", "evaluation", "model"]}
    (comparison,) = open_store("other").runs("comparison")
    links = re.findall(r"#/experiments/(\d+)/runs/(\w+)", comparison.tags["mlflow.note.content"])
    assert [client_of("other").get_run(run_id).info.experiment_id for _, run_id in links] == ["1", "1"]
    assert [experiment for experiment, _ in links] == ["1", "1"]


def test_renamed_and_untagged_experiments_are_found_without_reading_others_runs(blank, monkeypatch):
    client = client_of("mlruns")
    ours = {write("harness"), write("old"), write("older")}
    client.rename_experiment("1", "renamed")
    for experiment_id in ("2", "3"):
        client.delete_experiment_tag(experiment_id, FILES_TAG)
    for number in range(5):
        client.create_run(client.create_experiment(f"theirs {number}"))
    for status in ("FINISHED", "RUNNING"):
        client.update_run(client.create_run("1").info.run_id, status)
    searches, search_runs = [], MlflowClient.search_runs

    def watched(self, experiment_ids, *arguments, **options):
        found = search_runs(self, experiment_ids, *arguments, **options)
        searches.append((set(experiment_ids), {one.info.run_id for one in found}))
        return found

    monkeypatch.setattr(MlflowClient, "search_runs", watched)
    monkeypatch.setattr(experiments, "EXPERIMENTS_PER_SEARCH", 3)
    store = open_store(experiment="renamed")
    assert sorted(store.experiment_ids()) == ["1", "2", "3"]
    assert {one.id for one in store.runs("probe")} == ours == searches[-1][1] and searches[-1][0] == {"1", "2", "3"}
    store.name_runs_without_kind()
    ours |= {write("renamed"), write("begun meanwhile")}
    assert {one.id for one in store.runs("probe")} == ours == set().union(*(found for _, found in searches))


def test_a_teams_experiment_gains_the_view_and_keeps_its_kind(blank):
    client = client_of("mlruns")
    theirs = client.create_experiment("theirs", tags={"mlflow.experimentKind": "genai_development"})
    write("theirs")
    expected = EXPERIMENT_TAGS | {"mlflow.experimentKind": "genai_development"}
    assert expected.items() <= client.get_experiment(theirs).tags.items()


def test_a_moved_folder_takes_along_every_experiment_whose_files_it_holds(blank):
    client = client_of("mlruns")
    client.create_experiment("inside", str(Path("mlruns/7").absolute()))
    client.create_experiment("outside", Path("shared/artifacts").absolute().as_uri())
    foreign = client.create_run(client.create_experiment("foreign", Path("their/artifacts").absolute().as_uri())).info
    run_ids = {name: write(name) for name in ("a", "untagged", "inside", "outside")}
    client.delete_experiment_tag(client.get_experiment_by_name("untagged").experiment_id, FILES_TAG)
    shutil.move("mlruns", "moved")
    assert all(open_store("moved").read(run_id, "file") == name.encode() for name, run_id in run_ids.items())
    run_ids["new"] = write("new", "moved")
    roots = {"inside": "moved/7", "outside": "shared/artifacts"}
    folders = {
        run_id: Path(roots.get(name, "moved/artifacts"), run_id, "artifacts") for name, run_id in run_ids.items()
    }
    expected = {run_id: folder.absolute().as_uri() for run_id, folder in folders.items()}
    assert locations("moved") == expected | {foreign.run_id: foreign.artifact_uri}
    assert all((folder / "file").is_file() for folder in folders.values())


@pytest.mark.integration
def test_the_advice_for_a_deleted_experiment_restores_it(blank):
    plant_model(open_store(experiment="gone"), "m")
    client_of("mlruns").delete_experiment("1")
    run("train", "mlflow_experiment=gone").refused("'gone' was deleted", "mlflow_experiment=NAME")
    variable, *command = shlex.split(run("list").refused("'gone' was deleted").err.partition("restore it: ")[2])
    assert run_process(variable, sys.executable, "-m", *command, python="env").ok() and "m " in run("list").ok().out


def test_a_deleted_experiment_does_not_hide_the_others(blank):
    write("harness")
    kept = write("other")
    client_of("mlruns").delete_experiment("1")
    blank.require()
    assert [one.id for one in blank.runs("probe")] == [kept] and blank.experiment_id() is None
    with pytest.raises(HarnessError, match="'harness' was deleted"):
        write("harness")


@pytest.mark.parametrize(
    "uri", ["databricks", "databricks://profile", "databricks-uc", "arn:aws:sagemaker:eu-west-1:1:mlflow-app/ours"]
)
def test_hosted_trackers_are_no_folders_and_databricks_needs_a_path(uri):
    assert (locate(uri).uri, locate(uri).database) == (uri, None)
    locate(uri, "/Shared/robustness").require_valid_experiment()
    if uri.startswith("databricks"):
        with pytest.raises(HarnessError, match="mlflow_experiment=/Users/YOU/harness"):
            locate(uri).require_valid_experiment()


def test_an_artifact_stores_own_error_is_a_short_one(blank):
    class Busy(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"421 Too many users\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), Busy) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            client_of("mlruns").create_experiment("ftp", f"ftp://127.0.0.1:{server.server_address[1]}/files")
            with pytest.raises(HarnessError, match=r"cannot be used \(421 Too many users\)"):
                write("ftp")
        finally:
            server.shutdown()
    assert not blank.runs("probe")
