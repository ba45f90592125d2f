"""The norm `cost`, against the fractional knapsack on a linear model and against brute force on trees."""

import datetime
import itertools
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import harness
from harness.core.errors import HarnessError
from tests.domains.table.drawn import XGBOOST
from tests.domains.table.support import (
    CONSTRAINTS,
    FEATURES,
    NUMBERS,
    RANGES,
    could_exist,
    encoded,
    evaluate,
    loans,
    statuses,
)
from tests.support import matrix

PRICES = {"age": 3, "income": 1, "debt": 1.5, "job": 2.25}
PRICED = {
    "features": {name: entry | {"cost": PRICES.get(name)} for name, entry in FEATURES.items()},
    "constraints": CONSTRAINTS,
}
ROWS = pandas.DataFrame(np.random.default_rng(1).uniform(0.2, 0.8, (15, 10))).add_prefix("f")
WEIGHTS, UNIT_PRICES = np.random.default_rng(0).normal(size=10), np.random.default_rng(2).uniform(1, 20, 10)
BOX = {
    "features": {
        name: {"type": "real", "min": 0, "max": 1, "cost": price} for name, price in zip(ROWS, UNIT_PRICES, strict=True)
    }
}


def costs(result):
    return result.outcomes.sort_values("sample")["distance"].fillna(np.inf).to_numpy(float)


def line():
    model = LogisticRegression().fit(ROWS, np.arange(len(ROWS)) % 2)
    model.coef_, model.intercept_ = WEIGHTS[None], np.array([-WEIGHTS.sum() / 2])
    return model


def knapsack():
    """Buy the features with the most margin for their price first, each as far as its bound."""
    totals = []
    for row in ROWS.to_numpy():
        margin, total = (row - 0.5) @ WEIGHTS, 0
        room = np.where(np.sign(WEIGHTS) == np.sign(margin), row, 1 - row)
        left = abs(margin)
        for at in np.argsort(-np.abs(WEIGHTS) / UNIT_PRICES):
            step = min(room[at], left / abs(WEIGHTS[at]))
            left, total = left - step * abs(WEIGHTS[at]), total + step * UNIT_PRICES[at]
        totals.append(total)
    return np.array(totals)


def cheapest_by_brute_force(model, rows):
    values = RANGES | {"income": [*RANGES["income"], np.nan]}
    everything = pandas.DataFrame(itertools.product(*values.values()), columns=list(values))
    everything = everything[could_exist(everything)]
    answers, numbers = model.predict(everything), everything[NUMBERS].to_numpy(float)
    found = []
    for row, job, answer in zip(rows[NUMBERS].to_numpy(float), rows.job, model.predict(rows), strict=True):
        changes = np.nan_to_num(numbers - row)
        allowed = (changes[:, 0] >= 0) & (changes[:, 3] == 0) & (np.isnan(numbers) == np.isnan(row)).all(1)
        paid = np.abs(changes) @ [3, 1, 1.5, 0] + 2.25 * (everything.job != job).to_numpy()
        found.append(paid[allowed & (answers != answer)].min(initial=np.inf))
    return np.array(found)


@pytest.mark.parametrize("attack", ["exact", "strongest"])
def test_the_solver_pays_what_the_fractional_knapsack_does(attack):
    truth, model = knapsack(), line()
    budget = round(float(np.quantile(truth, 0.75)), 2)
    result = evaluate(model, ROWS, model.predict(ROWS), f"{attack}:norm=cost@{budget}", BOX)
    assert costs(result) == pytest.approx(np.where(truth < budget, truth, np.inf), rel=1e-3)
    assert result.proved_accuracy == pytest.approx((truth > budget).mean())


class Network(torch.nn.Module):
    def forward(self, rows):
        return ((rows - 0.5) @ torch.tensor(WEIGHTS, dtype=rows.dtype))[:, None]


BLACK_BOXES = [("search", 1.01), ("strongest:access=labels", 1.15), ("capgd", np.inf)]


@pytest.mark.parametrize(("attack", "most"), matrix(BLACK_BOXES, quick=BLACK_BOXES[:1]))
def test_without_the_solver_the_attacks_come_close_to_the_knapsack(attack, most):
    truth = knapsack()
    budget = round(1.02 * truth.max(), 2) if attack == "capgd" else "inf"
    ratios = costs(evaluate(Network(), ROWS, line().predict(ROWS), f"{attack}:norm=cost@{budget}", BOX)) / truth
    assert ratios.min() > 1 - 1e-4 and np.isfinite(ratios).all() and ratios.mean() < most


TREES = {
    "forest": lambda: RandomForestClassifier(4, random_state=0),
    "xgboost": lambda: XGBClassifier(**XGBOOST),
    "logistic": LogisticRegression,
}


@pytest.mark.parametrize(("name", "classes"), matrix(itertools.product(TREES, [2, 3]), quick=[("forest", 3)]))
def test_exact_and_search_find_the_cheapest_row_of_brute_force(name, classes):
    model = encoded(TREES[name]()).fit(*loans(300, seed=1, classes=classes, gaps=True))
    rows, _ = loans(15, gaps=True)
    truth = cheapest_by_brute_force(model, rows)
    for attack, budget in (("exact", np.inf), ("exact", 3), ("search:queries=600", 3)):
        result = evaluate(model, rows, model.predict(rows), f"{attack}:norm=cost@{budget}", PRICED)
        assert costs(result).tolist() == np.where(truth <= budget, truth, np.inf).tolist()
        assert set(statuses(result)) <= {"broken", "held"}


@pytest.mark.parametrize("attack", ["exact", "search:queries=500"])
def test_a_feature_that_follows_from_others_costs_what_its_price_says(attack):
    rows = pandas.DataFrame({"a": [1, 2, 3, 8, 9], "b": [1, 1, 2, 8, 9]}).eval("total = a + b")
    model = DecisionTreeClassifier().fit(rows.assign(a=0, b=0), rows.total > 10)
    for price in (0, 10):
        prices = {"a": 2, "b": 5, "total": price}
        features = {name: {"type": "integer", "min": 0, "max": 40, "cost": cost} for name, cost in prices.items()}
        schema = {"features": features, "constraints": ["total == a + b"]}
        result = evaluate(model, rows, model.predict(rows), f"{attack}:norm=cost@inf", schema)
        assert costs(result).tolist() == [steps * (2 + price) for steps in (9, 8, 6, 6, 8)]


def test_a_time_costs_by_the_day_a_boolean_by_the_flip_and_a_free_feature_nothing():
    start = datetime.datetime(2024, 1, 1, 12, 0, 1)
    rows = pandas.DataFrame(
        {
            "opened": [start + datetime.timedelta(days=days) for days in (0, 8, 1, 1, 30)],
            "verified": [True, True, False, True, False],
            "note": [0.0, 0, 0, 0.2, 1],
            "kind": [0, 0, 1, 2, 0],
        }
    )

    def model(frame):
        is_old = frame.opened >= start + datetime.timedelta(days=10)
        return (is_old | (frame.kind == 1) & frame.verified | (frame.kind == 2) & (frame.note > 0.5)).to_numpy(int)

    features = {
        "opened": {"type": "time", "cost": 3},
        "verified": {"type": "category", "cost": 7},
        "note": {"type": "real", "cost": 0},
        "kind": {"type": "integer", "mutable": False},
    }
    result = evaluate(model, rows, model(rows), "search:norm=cost@40", {"features": features})
    assert costs(result) == pytest.approx([30, 6, 7, 0, np.inf], rel=0.01)
    with pytest.raises(HarnessError, match="note changes for free"):
        evaluate(model, rows, model(rows), "search:norm=cost@0", {"features": features})


@pytest.mark.parametrize(
    ("entry", "attack", "message"),
    [
        ({"cost": -1}, "search", "debt.cost is not valid: a price is a finite number from 0 up"),
        ({"cost": float("inf")}, "search", "write `mutable: false`"),
        ({"cost": float("nan")}, "search", "a finite number"),
        ({"cost": "1,5"}, "search", "such as 2.5, and not 1,5"),
        ({"cost": True}, "search", "a finite number"),
        ({"mutable": False}, "search", "it has a cost, but cannot change"),
        ({"cost": None}, "search:norm=cost@3", "has none for debt. Give each a `cost` or `mutable: false`"),
        ({}, "search:norm=cost", "no default budget"),
    ],
)
def test_a_price_is_never_guessed(tree, entry, attack, message):
    features = PRICED["features"] | {"debt": PRICED["features"]["debt"] | entry}
    with pytest.raises(HarnessError, match=message):
        evaluate(tree, *loans(10), attack, {"features": features})


@pytest.mark.parametrize("entry", ["cost: 1,5", "cost: 1,500.50", "max: 1,000, cost: 2"])
def test_a_comma_does_not_cut_a_number_short(tree, entry):
    Path("schema.yaml").write_text(f"features:\n  debt: {{type: integer, {entry}}}\n")
    with pytest.raises(HarnessError, match="line 2 has a number with a comma"):
        evaluate(tree, *loans(10), "search", "schema.yaml")


def test_the_features_are_those_of_the_samples_behind_the_median(tree, memory):
    rows, _ = loans(40)
    labels = np.where(np.arange(40) % 3, tree.predict(rows), 1 - tree.predict(rows))
    result = evaluate(tree, rows, labels, "exact:norm=cost@inf", PRICED, name="tree", store=memory, samples=10)
    first = set(result.outcomes["sample"][:10])
    uses = [each.clean["income"] != each.adversarial["income"] for each in result.examples() if each.sample_id in first]
    (row,) = harness.compare(store=memory).evasion_costs.to_dict("records")
    assert (row["broken"], row["features.income"]) == (len(uses), np.mean(uses)) and len(uses) < 10


def test_other_prices_never_reuse_a_result(tree, memory):
    rows, _ = loans(6)
    dearer = {name: entry | {"cost": entry["cost"] and 2 * entry["cost"]} for name, entry in PRICED["features"].items()}
    first, second = (
        costs(evaluate(tree, rows, tree.predict(rows), "exact:norm=cost@inf", schema, name="tree", store=memory))
        for schema in (PRICED, PRICED | {"features": dearer})
    )
    assert np.isfinite(first).all() and second.tolist() == (2 * first).tolist()


MEDIANS = [
    ("exact", "1", "It is proved that fooling it costs over 1 at the median"),
    ("search:queries=400", "inf", "Fooling it costs at most {median:g} at the median"),
    ("exact", "inf", "Fooling it costs {median:g} at the median of the 21 rows"),
    ("search:queries=50", "1", "is not known: the attacks broke only"),
]


@pytest.mark.parametrize(("attack", "budget", "words"), matrix(MEDIANS, quick=MEDIANS[:2]))
def test_the_report_gives_the_median_and_counts_the_unbroken_as_censored(tree, memory, attack, budget, words):
    rows, _ = loans(21)
    truth = np.sort(cheapest_by_brute_force(tree, rows))
    median = truth[10]
    attack = f"{attack}:norm=cost@{budget}"
    result = evaluate(tree, rows, tree.predict(rows), attack, PRICED, name="tree", store=memory)
    comparison = harness.compare(store=memory)
    (row,) = comparison.evasion_costs.to_dict("records")
    assert median > 1 and (row["samples"], row["broken"]) == (21, (truth <= float(budget)).sum())
    high = median if budget == "inf" else None
    assert row["median_cost_bounds"] == [min(median, float(budget)) if "exact" in attack else 0, high]
    if attack == "exact:norm=cost@inf":
        # The tables for the sign test give the 6th and the 16th of 21.
        assert (row["median_cost_low"], row["median_cost_high"]) == (truth[5], truth[15])
    examples = result.examples()
    assert row["features.income"] == np.mean([each.clean["income"] != each.adversarial["income"] for each in examples])
    assert "cheap way in" in comparison.text(details=True)
    assert words.format(median=median) in str(harness.card("tree", store=memory))
