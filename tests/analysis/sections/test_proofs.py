"""The bracket: proved ≤ true ≤ unbroken, on planted outcomes and on trees."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import harness
from harness.core.outcomes import Cause
from harness.core.specs import Protocol
from harness.protocol.traits import Method
from harness.store.records.evaluations import find_evaluations
from tests.analysis.helpers import only, report_of
from tests.planted import first, plant_attack, plant_model

EXACT = {
    "label": "exact",
    "version": "2",
    "access": "structure",
    "method": Method(proves=True),
    "cause": Cause.TIME_LIMIT,
}
STRONGEST = {"label": "strongest", "method": Method(strong=True)}
LAST_100 = first(100)[::-1]


def bracket(report, threat="Linf ≤ 0.1", model="m"):
    row = only(report["proofs"], model=model, threat=threat)
    return row["proved_accuracy"], row["unbroken_accuracy"]


@pytest.mark.parametrize(("other", "least"), [(None, 0.7), ({"label": "fgsm"}, 0.7), (STRONGEST, 0.8)])
def test_a_sample_that_the_solver_left_open_holds_only_if_the_best_attack_tried_it(memory, other, least):
    model = plant_model(memory, "m")
    plant_attack(memory, model, first(200), failed=LAST_100, **EXACT)
    if other:
        plant_attack(memory, model, first(150), **other)
    report = report_of(memory)
    assert bracket(report) == (0.7, 0.8) and report["proofs"][0]["unknown"] == 100
    assert report["worst_case"][0]["robust_accuracy_bounds"] == [least, 0.8]


def test_a_proof_settles_a_sample_on_which_an_attack_failed(memory):
    model = plant_model(memory, "m")
    plant_attack(memory, model, first(200), **EXACT)
    plant_attack(memory, model, first(200), failed=LAST_100)
    assert report_of(memory)["worst_case"][0]["robust_accuracy_bounds"] == [0.8, 0.8]


def test_a_proof_holds_for_smaller_budgets_and_for_a_target_but_not_beyond(memory):
    model = plant_model(memory, "m")
    plant_attack(memory, model, first(300), **EXACT)
    for label, count, options in (("a", 100, {"eps": 0.05}), ("b", 500, {"eps": 0.2}), ("c", 10, {"targeted": True})):
        plant_attack(memory, model, first(count), label=label, **options)
    plant_attack(memory, model, first(900), label="d", norm="l2")
    report = report_of(memory)
    assert {row["threat"] for row in report["proofs"]} == {"Linf ≤ 0.05", "Linf ≤ 0.1", "Linf ≤ 0.1 targeted"}
    assert bracket(report, "Linf ≤ 0.05") == (0.7, 0.9) and not report["warnings"]
    curve = [row for row in report["accuracy_by_budget"] if row["norm"] == "linf" and not row["targeted"]]
    ends = [(row["budget"], row["proved_accuracy"], row["robust_accuracy"]) for row in curve]
    assert ends == [(0, 1, 1), (0.05, 0.7, 0.9), (0.1, 0.7, 0.7), (0.2, None, 0.5)]


def test_a_targeted_proof_says_nothing_of_other_mistakes(memory):
    model = plant_model(memory, "m")
    plant_attack(memory, model, first(10), targeted=True, **EXACT)
    plant_attack(memory, model, first(500))
    report = report_of(memory)
    assert [row["threat"] for row in report["proofs"]] == ["Linf ≤ 0.1 targeted"] and not report["warnings"]


@pytest.mark.parametrize(
    "example",
    [
        {"broken": first(201)},
        {"broken": first(201), "eps": 0.05},
        {"broken": first(201), "targeted": True},
        {"broken": [first(0), first(201)]},
        {"broken": first(201), "protocol": Protocol(samples=1000, repeats=1, seed=5)},
        {"distances": np.where(first(201), 0.09, 0.5), "eps": 0.3},
    ],
    ids=["same budget", "smaller budget", "targeted", "second repeat", "other seed", "minimising"],
)
def test_one_stored_example_voids_the_proofs_even_if_its_attack_is_not_chosen(memory, example):
    model = plant_model(memory, "m")
    plant_attack(memory, model, first(200), **EXACT)
    assert bracket(report_of(memory, attacks=["exact"])) == (0.8, 0.8)
    plant_attack(memory, model, **example)
    report = report_of(memory, attacks=["exact"], protocol={"seed": 0})
    assert not report["proofs"] and not report["worst_case"][0]["is_worst_case"]
    assert all(row["proved_accuracy"] is None for row in report["accuracy_by_budget"])
    assert "fgsm breaks samples that it called safe" in only(report["warnings"], check="false proof")["message"]


@pytest.fixture
def stump():
    """A tree that splits at 0.5, and its rows, whose range is 1."""
    x = pd.DataFrame({"amount": np.linspace(0, 1, 40)})
    y = (x["amount"] > 0.5).astype(int)
    return DecisionTreeClassifier().fit(x, y), x, y


def test_a_result_has_the_closed_form_until_an_example_refutes_it(stump, memory):
    options = {"attack": "exact@0.2", "data_settings": {"domain": "table"}, "store": memory, "name": "m"}
    result = harness.evaluate(*stump, **options)
    assert result.proved_accuracy == result.robust_accuracy == (abs(stump[1]["amount"] - 0.5) > 0.2).mean()

    (run,) = find_evaluations(memory)
    (model,) = harness.compare(store=memory)._ranking.evidence.models
    same_data = {key: getattr(run, key) for key in ("dataset", "data", "data_hash")}
    plant_attack(memory, model, first(40, 40), eps=0.2, **same_data)
    refuted = harness.evaluate(*stump, **options)
    assert (refuted.proved_accuracy, refuted.is_worst_case) == (0, False) and "called safe" in refuted.warnings[0]


def test_an_older_run_in_which_all_that_held_was_proved_lends_no_proof_to_another_model(memory):
    plant_attack(memory, plant_model(memory, "a"), first(200), **EXACT)
    plant_attack(memory, plant_model(memory, "b"), first(200), **EXACT | {"method": Method(strong=True)})
    plant_attack(memory, plant_model(memory, "c"), first(200), **EXACT)
    report = report_of(memory)
    assert [bracket(report, model=name) for name in "abc"] == [(0.8, 0.8), (0, 0.8), (0.8, 0.8)]
