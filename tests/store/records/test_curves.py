"""Curves over training. The oracle is MLflow's own client."""

import shutil

import numpy as np
import pytest
from mlflow.utils.validation import _validate_metric_name

import harness
from harness.store import open_store
from harness.store.memory import MemoryStore
from harness.store.records.curves import CurvePoint, curve_names, log_point, read_curve
from tests.planted import first, plant_attack, plant_model
from tests.store.together import run_together
from tests.support import client_of, run, runs_of


@pytest.fixture(params=["mlflow", "memory"])
def any_store(request):
    return request.getfixturevalue("blank") if request.param == "mlflow" else MemoryStore()


def log(store, step, accuracy, name="net", title="pgd@0.1", **options):
    log_point(store, name, step, title, {"robust_accuracy": accuracy}, {"method": "ours"}, **options)


def accuracies(store, name="net"):
    return [(point.step, point.metrics["robust_accuracy"]) for point in read_curve(store, name)]


def test_mlflow_holds_one_run_with_its_history_in_the_order_of_steps(blank):
    for step, accuracy in ((10, 0.5), (np.int64(0), 0.125), (3, 0.75)):
        log(open_store(), step, accuracy)
    (curve,) = runs_of("mlruns", "curve")
    history = client_of("mlruns").get_metric_history(curve.info.run_id, "robust_accuracy/pgd_0.1")
    assert [(metric.step, metric.value) for metric in history] == [(0, 0.125), (3, 0.75), (10, 0.5)]
    assert curve.data.metrics == {"robust_accuracy/pgd_0.1": 0.5}
    assert (curve.info.run_name, curve.info.status, curve.data.tags["method"]) == ("net", "FINISHED", "ours")


def test_a_step_keeps_its_first_figures(any_store, caplog):
    log(any_store, 1, 0.1)
    log(any_store, 1, 0.1)
    assert not caplog.text
    log_point(any_store, "net", 1, "pgd@0.1", {"robust_accuracy": 0.1, "robust_accuracy_high": 0.3}, {})
    log(any_store, 1, 0.2)
    assert caplog.text.count("already has other figures for pgd@0.1 at step 1") == 2
    assert read_curve(any_store, "net") == [CurvePoint(1, "pgd@0.1", "", {"robust_accuracy": 0.1})]
    assert len(any_store.history(any_store.runs("curve")[0].id)) == 1


def test_names_attacks_budgets_and_datasets_stay_apart(any_store):
    titles = ["pgd@0.1", "pgd_0.1", "PGD@0.1", "pgd@8/255", "pgd:steps=3@0.1", "..", "猫", "犬", "x" * 300, "x" * 301]
    series = [(title, "digits") for title in titles] + [("pgd@0.1", "photos")]
    for number, (title, dataset) in enumerate(series):
        log(any_store, 0, number, title=title, dataset=dataset)
    log(any_store, 0, -1, name="it's another")
    points = read_curve(any_store, "net")
    assert {(point.attack_title, point.dataset): point.metrics for point in points} == {
        key: {"robust_accuracy": number} for number, key in enumerate(series)
    }
    keys = any_store.metrics(any_store.runs("curve")[0].id).keys()
    assert {"robust_accuracy/pgd_8 of 255", "robust_accuracy/pgd_0.1 on photos"} < keys
    for key in keys:
        _validate_metric_name(key)
    assert accuracies(any_store, "it's another") == [(0, -1)] and read_curve(any_store, "absent") == []


@pytest.mark.integration
def test_processes_that_log_together_share_one_run(blank):
    run_together(
        "from harness.store.records.curves import log_point",
        "log_point(open_store(), 'net', number // 2, 'pgd@0.1', {'robust_accuracy': number // 2}, {})",
        processes=6,
    )
    (curve,) = runs_of("mlruns", "curve")
    assert blank.metrics(curve.info.run_id) == {"robust_accuracy/pgd_0.1": [0, 1, 2]}


def test_comparing_ignores_curves_and_copying_merges_them(blank, blank_database):
    for name in ("net", "net-wide"):
        plant_attack(blank, plant_model(blank, f"{name}-step1", tags={"curve": name}), first(100))
    before = harness.compare().ranking, run("list").ok()
    log(blank, 1, 0.9)
    log(blank, 1, 0.8, name="net-wide")
    assert harness.compare().ranking.equals(before[0]) and run("list") == before[1]

    target = open_store(shutil.copytree(blank_database, "other"))
    copy = ("copy", "source=mlruns", "target=other")
    assert "1 curve to" in run(*copy, "models=net-wide-*").ok().out and curve_names(target) == ["net-wide"]
    log(target, 0, 0.5)
    log(blank, 2, 0.7, name="net-wide")
    assert "2 curves to" in run(*copy).ok().out
    assert "0 cards to" in run(*copy).ok().out
    assert accuracies(target) == [(0, 0.5), (1, 0.9)] and accuracies(target, "net-wide") == [(1, 0.8), (2, 0.7)]
    assert [curve.data.tags["method"] for curve in runs_of("other", "curve")] == ["ours"] * 2


def test_a_damaged_curve_is_named_and_another_begins(blank, caplog):
    log(blank, 0, 0.5)
    (curve,) = runs_of("mlruns", "curve")
    client_of("mlruns").set_tag(curve.info.run_id, "harness.series.0", "[]")
    log(blank, 1, 0.25)
    assert accuracies(blank) == [(1, 0.25)] and caplog.text.count(curve.info.run_id) == 1
