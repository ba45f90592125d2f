"""Models by their MLflow URIs: which files are fetched, and what is recorded of them."""

import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from mlflow import MlflowClient

import harness
from harness.core.errors import HarnessError
from harness.runner.workspace import Workspace
from harness.store import open_store
from harness.store.mlflow.logged_models import fetched, resolved
from harness.store.records.models import all_models
from harness.store.records.sources import ModelSource
from tests.processes import free_port, tracking_server
from tests.store.mlflow.test_schema import older  # noqa: F401
from tests.support import client_of, fingerprint, run, runs_of

X = np.random.default_rng(0).random((30, 1, 6, 6), np.float32)
QUICK = ("dataset.path=test.npz", "protocol.samples=5", "min_accuracy=0")


def log_model(client, seed, *, in_run=False):
    """As MLflow 3 logs and registers a model, or with `in_run` as MLflow 2 did. Returns the run and the source."""
    folder = Path(f"logged-{seed}")
    if not folder.exists():
        (folder / "data").mkdir(parents=True)
        (folder / "MLmodel").write_text("flavors: {pytorch: {}}")
        torch.manual_seed(seed)
        net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(36, 2))
        with warnings.catch_warnings(action="ignore"):
            torch.jit.save(torch.jit.trace(net, torch.tensor(X)), folder / "data/model.pth")
        np.savez("test.npz", x=X, y=np.arange(len(X)) % 2)
    if not client.get_experiment_by_name("training"):
        client.create_experiment("training")
        client.create_registered_model("net")
    experiment = client.get_experiment_by_name("training").experiment_id
    run_id = client.create_run(experiment).info.run_id
    if in_run:
        client.log_artifacts(run_id, folder, "model")
        model_id, source = None, f"runs:/{run_id}/model"
    else:
        model_id = client.create_logged_model(experiment, "model", run_id).model_id
        client.log_model_artifacts(model_id, folder)
        source = f"models:/{model_id}"
    # The registry looks a logged model up on MLflow's global URI.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
        client.create_model_version("net", source, run_id, model_id=model_id)
    return run_id, source


def weights(folder):
    return Path(folder, "data/model.pth").read_bytes()


def test_every_kind_of_uri_gives_its_own_files_version_and_run(blank):
    client = client_of("mlruns")
    logged = {"1": log_model(client, 1), "2": log_model(client, 2, in_run=True), "3": log_model(client, 3)}
    client.set_registered_model_alias("net", "champion", "2")
    with pytest.warns(FutureWarning):
        client.transition_model_version_stage("net", "1", "Production")
    versions = {"models:/net@champion": "2", "models:/net/production": "1", "models:/net/latest": "3"}
    for version, (run_id, source) in logged.items():
        versions |= dict.fromkeys((f"models:/net/{version}", source, f"runs:/{run_id}/model/"), version)
    for number, (uri, version) in enumerate(versions.items()):
        model = resolved(uri, blank)
        (source,) = model.sources
        assert (source.uri, source.name, source.version, source.run_id) == (uri, "net", version, logged[version][0])
        assert weights(fetched(model, blank, Path(str(number)))) == weights(f"logged-{version}")
    for uri in ("models:/net@absent", "models:/net/9", "models:/net/Staging", "models:/m-0", "runs:/0/model"):
        with pytest.raises(HarnessError, match=f"Cannot fetch {uri} "):
            resolved(uri, blank)
    with pytest.raises(HarnessError, match="Check that its files are there"):
        fetched(resolved(f"runs:/{logged['1'][0]}/absent", blank), blank, Path("absent"))


def test_an_alias_that_moves_during_a_command_keeps_its_version(blank):
    client, workspace = client_of("mlruns"), Workspace(blank)
    for version in (1, 2):
        log_model(client, version)
        client.set_registered_model_alias("net", "champion", str(version))
        model = workspace.resolved("models:/net@champion")
    assert model.sources[0].version == "1" and weights(fetched(model, blank, Path("got"))) == weights("logged-1")


def test_the_same_files_as_a_second_version_are_one_model_with_both_sources(blank, blank_database):
    client, run_ids = client_of("mlruns"), []
    for version in ("1", "2"):
        run_ids.append(log_model(client, 0)[0])
        client.set_registered_model_alias("net", "champion", version)
        ran = run("evaluate", "model.path=models:/net@champion", "attack=fgsm@0.1", *QUICK).ok()
        assert f"models:/net@champion is version {version} of net" in ran.err and run_ids[-1] in ran.err
        assert ("(reused)" in ran.out) == (version == "2")
    (model,) = all_models(blank)
    run("evaluate", f"name={model.name}", "attack=fgsm@0.2", "protocol.samples=5").ok()
    stored = [*runs_of("mlruns", "model"), *runs_of("mlruns")]
    assert len(stored) == 3
    for tags in (one.data.tags for one in stored):
        shown = [tags[f"harness.source.{key}"] for key in ("name", "version", "run_id")]
        assert shown == ["net", "1, 2", ", ".join(run_ids)]
        for link in ("(#/models/net/versions/2)", f"(#/experiments/1/runs/{run_ids[0]})"):
            assert tags["mlflow.note.content"].count(link) == 1
    assert "fetched as models:/net@champion: version 2 of net" in " ".join(
        run("aggregate", "attacks=fgsm@0.1", "save=false").ok().out.split()
    )
    run("train", "model.path=logged-0/data/model.pth", "name=file", *QUICK[::2]).ok()
    assert [one.hash for one in all_models(blank)] == [model.hash] * 2

    # In another store, those links would lead to another registry's versions.
    run("copy", "source=mlruns", f"target={shutil.copytree(blank_database, 'other')}").ok()
    tags = runs_of("other")[0].data.tags
    assert tags["harness.source.version"] == "1, 2" and not any("#/" in value for value in tags.values())


def test_a_version_that_does_not_exist_stops_a_sweep_before_its_first_job(blank):
    log_model(client_of("mlruns"), 0)
    run("evaluate", "-m", "model.path=models:/net/1,models:/net/7", "attack=fgsm@0.1", *QUICK).refused("models:/net/7")
    assert not all_models(blank)


def test_a_models_name_stays_text_in_a_description():
    source = ModelSource(uri="models:/a", name="[é](x)<b>", version="1")
    assert source.markdown == r"models:/a is version 1 of \[é\]\(x\)\<b\>"


def test_fetching_does_not_migrate_the_callers_database(older, monkeypatch):  # noqa: F811
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlruns/mlflow.db")
    before = fingerprint("mlruns")
    with pytest.raises(HarnessError, match="older MLflow"):
        harness.evaluate("models:/net/1", X, np.zeros(len(X), int), eps=0.1)
    assert fingerprint("mlruns") == before


@pytest.mark.integration
def test_several_models_come_from_a_server_in_one_command(blank, blank_database, monkeypatch):
    port, database = free_port(), Path(shutil.copytree(blank_database, "server"), "mlflow.db").absolute()
    address = f"http://127.0.0.1:{port}"
    with tracking_server(f"sqlite:///{database}", "served", port):
        client = MlflowClient(address)
        run_ids = [log_model(client, 1)[0], log_model(client, 2, in_run=True)[0]]
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:s3cret@127.0.0.1:{port}")
        uris = ("baseline=models:/net/1", f"candidate=runs:/{run_ids[1]}/model")
        run("gate", *uris, "store=mlruns", "attacks=fgsm@0.1", "max_drop=0.99", *QUICK).ok()
        files = client.get_model_version_download_uri("net", "1")
        assert weights(fetched(resolved(files, blank), blank, Path("got"))) == weights("logged-1")
    assert "s3cret" in os.environ["MLFLOW_TRACKING_URI"] and b"s3cret" not in Path("mlruns/mlflow.db").read_bytes()
    descriptions = [one.tags["mlflow.note.content"] for one in open_store("mlruns").runs("evaluation")]
    for version, (description, run_id) in enumerate(zip(descriptions, run_ids, strict=True), start=1):
        assert f"({address}/#/models/net/versions/{version})" in description
        assert f"({address}/#/experiments/1/runs/{run_id})" in description
