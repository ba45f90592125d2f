"""The train and evaluate commands, read back through MLflow's own client."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from harness.store import open_store
from tests.support import (
    ROOT,
    SMALL,
    TENSORFLOW_0,
    TINY_MODEL,
    TORCH_0,
    client_of,
    fingerprint,
    run,
    run_process,
    runs_of,
)


def test_each_evaluation_is_one_readable_run(study):
    runs, client = runs_of(study), client_of(study)
    assert len(runs) == 12 and len(runs_of(study, "model")) == 4
    (boundary,) = (each for each in runs if each.info.run_name == f"{TENSORFLOW_0} · boundary:steps=60@3")
    tags, params, metrics = boundary.data.tags, boundary.data.params, boundary.data.metrics
    assert (tags["model_name"], tags["attack"], tags["deterministic"]) == (TENSORFLOW_0, "boundary", "false")
    history = sorted(client.get_metric_history(boundary.info.run_id, "success_rate"), key=lambda each: each.step)
    assert [each.step for each in history] == [0, 1]
    assert metrics["success_rate_mean"] == pytest.approx(np.mean([each.value for each in history]))
    assert 0 < metrics["robust_accuracy"] < metrics["clean_accuracy"] <= 1
    assert len(params["model_hash"]) == len(params["data_hash"]) == 64
    assert params["device"].startswith(("cpu", "cuda")) and params["version.tensorflow"].startswith("2.")

    folder = Path(client.download_artifacts(boundary.info.run_id, "", "."))
    config = yaml.safe_load((folder / "config.yaml").read_text())
    assert (config["attack"]["steps"], config["train"]["epochs"], config["protocol"]["samples"]) == (60, 2, 40)
    assert np.asarray(Image.open(folder / "adversarial_examples.png")).std() > 10


def test_a_deterministic_attack_is_computed_once_and_logged_for_every_repeat(study):
    fgsm = next(each for each in runs_of(study) if each.data.tags["attack"] == "fgsm")
    history = client_of(study).get_metric_history(fgsm.info.run_id, "success_rate")
    assert len(history) == 2 and history[0].value == history[1].value
    assert (fgsm.data.tags["deterministic"], fgsm.data.params["units_computed"]) == ("true", "3")  # blocks


def test_training_logs_curves_and_the_model(study):
    trained, client = runs_of(study, "model")[0], client_of(study)
    first, second = (each.value for each in client.get_metric_history(trained.info.run_id, "train_loss"))
    assert second < first and trained.data.metrics["test_accuracy"] > 0.8
    assert [each.path for each in client.list_artifacts(trained.info.run_id, "model")] == ["model/weights.npz"]


def test_no_work_is_done_twice(store):
    before = fingerprint(store / "artifacts")
    run("train", *TINY_MODEL).ok()
    assert "(reused)" in run("evaluate", "attack=fgsm", *SMALL).ok().out
    assert fingerprint(store / "artifacts") == before

    run("evaluate", "attack=fgsm", *SMALL, "protocol.samples=80", "attack.curve=[0.2]").ok()
    top_up = runs_of(store)[-1]
    assert top_up.data.params["units_computed"] == "5"  # four blocks at two budgets, less the three stored
    assert top_up.data.tags["harness.earlier_runs"] == runs_of(store)[0].info.run_id
    assert fingerprint(store / "artifacts").items() >= before.items()

    run("evaluate", "attack=fgsm", *SMALL, "force=true").ok()
    assert runs_of(store)[-1].data.params["units_computed"] == "3"
    assert runs_of(store)[-1].data.metrics == runs_of(store)[0].data.metrics
    assert len(runs_of(store, "model")) == 4


def test_a_name_stands_for_one_model(store):
    run("train", *TINY_MODEL, "name=best", "tags.team=vision").ok()
    assert runs_of(store, "model")[-1].data.params["copied_from"] == runs_of(store, "model")[0].info.run_id
    assert run("evaluate", "attack=fgsm", "name=best", "protocol.samples=40").ok().out.startswith("best fgsm@0.1")
    assert runs_of(store)[-1].data.tags["team"] == "vision"
    run("evaluate", "name=best", "seed=1").refused("best", "seed=0", "seed=1")
    run("train", "-m", "name=new", "seed=0,1").refused("new", "seed=1")
    run("evaluate", f"name={TORCH_0}x").refused(f"Did you mean {TORCH_0}?")


def test_the_training_seed_does_not_move_the_samples(study):
    with_ids = [np.load(path)["samples"]["id"][:50] for path in study.glob("artifacts/*/artifacts/outcomes.npz")]
    assert len(with_ids) == 12 and all((ids == with_ids[0]).all() for ids in with_ids)


def test_without_a_budget_to_spend_robust_accuracy_is_clean_accuracy(store):
    run("evaluate", "-m", *SMALL, "attack=fgsm,boundary", "attack.eps=0").ok()
    for metrics in (each.data.metrics for each in runs_of(store)[-2:]):
        assert metrics["robust_accuracy"] == metrics["clean_accuracy"] and metrics["success_rate_mean"] == 0


def test_the_papers_protocol_says_that_boundary_cannot_separate_models(store):
    ran = run("evaluate", "experiment=guo2018", *SMALL).ok()
    fgsm, single_pixel, boundary = (each.data for each in runs_of(store)[-3:])
    assert "cannot separate models" in ran.out and boundary.metrics["success_rate_mean"] == 1
    assert [each.params["attack.eps"] for each in (fgsm, single_pixel, boundary)] == ["inf", "1", "inf"]
    compared = run("aggregate", f"models={TORCH_0}", "attacks=[fgsm@inf,boundary:steps=5000@inf]").ok()
    assert "cannot separate models" in compared.out


def test_any_foolbox_attack_runs_by_name(store):
    run("evaluate", *SMALL, "attack=foolbox", "attack.name=DDNAttack", "attack.options.steps=20").ok()
    data = runs_of(store)[-1].data
    assert (data.tags["attack"], data.params["attack.norm"]) == ("foolbox.DDNAttack", "l2")
    assert 0.2 < data.metrics["success_rate_mean"] <= 1


@pytest.mark.integration
def test_cifar10_trains_and_is_attacked(real_data, blank):
    sweep = ("dataset=cifar10", f"data_dir={real_data}", "train.epochs=1", "attack=fgsm,single_pixel,boundary")
    run("evaluate", "-m", *sweep, "attack.steps=50", "protocol.samples=10", "protocol.repeats=1").ok()
    assert runs_of("mlruns", "model")[0].data.metrics["test_accuracy"] > 0.3
    assert [each.data.params["attack.eps"] for each in runs_of("mlruns")] == ["1/255", "1", "0.3"]


def test_diverged_training_stores_nothing():
    run("train", *TINY_MODEL, "train.lr=1e30").refused("diverged", "train.lr")
    assert not open_store().exists and not list(Path("mlruns").rglob("*.npz"))


@pytest.mark.integration
def test_the_script_is_quiet_and_ignores_its_parents_run_and_a_missing_git(store, tmp_path):
    parent = runs_of(store)[0]
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("TF_", "MLFLOW_", "GIT_"))}
    environment |= {
        "MLFLOW_RUN_ID": parent.info.run_id,
        "MLFLOW_TRACKING_URI": f"sqlite:///{store}/mlflow.db",
        "PATH": "",
    }
    (elsewhere := tmp_path / "elsewhere").mkdir()
    arguments = ("framework=tensorflow", *SMALL, "attack=foolbox", "attack.name=FGSM", "hydra.job.chdir=true")
    ran = run_process(ROOT / "evaluate.py", *arguments, env=environment, cwd=elsewhere).ok()
    assert "foolbox.FGSM@0.1: clean accuracy" in ran.out
    assert not [line for line in ran.err.splitlines() if line.strip() and "%|" not in line]
    assert len(runs_of(store)) == 13 and runs_of(store)[0].data.metrics == parent.data.metrics
    assert not list(elsewhere.iterdir())


def test_a_moved_store_opens_whole_and_writes_in_its_new_place(store):
    run("evaluate", "attack=fgsm", *SMALL, "attack.eps=0.15").ok()
    moved = Path(shutil.move(store, "new place (1) ü%20?#"))
    run("aggregate", f"store={moved}", "out=report.html", "save=false").ok()
    run("evaluate", "attack=fgsm", *SMALL, "attack.eps=0.2", f"store={moved}").ok()
    assert not store.exists()
    shutil.move(moved, "plain")
    run("aggregate", "store=plain").ok()
    client = client_of("plain")
    assert all(client.list_artifacts(each.info.run_id) for each in runs_of("plain"))
