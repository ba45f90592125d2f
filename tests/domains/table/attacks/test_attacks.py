import numpy as np
import pandas
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from harness.core.errors import HarnessError
from harness.domains.settings import DataSettings
from harness.domains.table.domain import TABLES
from tests.domains.table.support import (
    FEATURES,
    JOBS,
    NUMBERS,
    SCHEMA,
    by_brute_force,
    check_against_brute_force,
    evaluate,
    loans,
    statuses,
)
from tests.support import matrix

THREATS = [("linf", 0.2), ("l2", 0.3), ("l2", 1.05), ("l0", 1)]
CODED = SCHEMA | {"features": FEATURES | {"job": {"type": "category", "values": JOBS}}}


@pytest.fixture(scope="module")
def network():
    layer = torch.nn.Linear(5, 1)
    layer.load_state_dict({"weight": torch.tensor([[0.5, 1, -1.3, 0, 0.21]]), "bias": torch.tensor([-4.15])})
    return layer


def predictions(network):
    def predict(rows):
        numbers = torch.tensor(rows.assign(job=rows.job.map(JOBS.index)).to_numpy(np.float32))
        return (network(numbers)[:, 0] > 0).numpy().astype(int)

    return predict


@pytest.mark.parametrize(("norm", "budget"), matrix(THREATS, quick=[("linf", 0.2)]))
def test_the_search_finds_what_brute_force_does_and_asks_only_about_valid_rows(tree, norm, budget):
    check_against_brute_force(tree, tree.predict_proba, 30, "search", norm, budget)


def test_a_success_keeps_only_the_changes_that_it_needs(tree):
    examples = evaluate(tree, *loans(30), "search:norm=l0@4", {"features": FEATURES}).examples()
    assert len(examples) > 20 and examples.distance.mean() < 2


@pytest.mark.parametrize(("norm", "budget"), matrix(THREATS, quick=[("l0", 1)]))
def test_capgd_is_sound_and_caa_finds_the_rest(network, norm, budget):
    rows, labels = loans(40)
    expected = np.array(by_brute_force(predictions(network), rows, labels, norm, budget))
    capgd, caa = (
        np.array(statuses(evaluate(network, rows, labels, f"{attack}:norm={norm}@{budget}", CODED)))
        for attack in ("capgd", "caa:queries=400")
    )
    assert (expected[capgd == "broken"] == "broken").all() and caa.tolist() == expected.tolist()
    assert (capgd == "broken").sum() >= 0.6 * (expected == "broken").sum()


def test_an_outcome_does_not_depend_on_the_other_rows(tree):
    rows, labels = loans(40)

    def outcomes(samples, **settings):
        found = evaluate(tree, rows, labels, "search:queries=100@0.3", samples=samples, **settings).outcomes
        return found.head(20)[["sample", "status", "queries"]].to_numpy().tolist()

    assert outcomes(5, batch_size=7) == outcomes(40)


@pytest.mark.parametrize("attack", matrix(["search:queries=200", "exact"], quick=["exact"]))
def test_a_clean_row_that_breaks_the_schema_must_be_made_valid(tree, attack):
    rows = pandas.DataFrame({"age": 3, "income": [0, 1, 9], "debt": [10, 3, 1], "sex": 0, "job": JOBS})
    result = evaluate(tree, rows, tree.predict(rows), f"{attack}@0.1")
    assert statuses(result) == ["failed", "held", "held"] and "breaks_schema" in result.outcomes["cause"].tolist()


@pytest.mark.parametrize(
    ("change", "allowed"),
    [
        ({"age": 4}, True),
        ({"age": 2}, False),
        ({"sex": 1}, False),
        ({"debt": 7}, False),
        ({"debt": 1.5}, False),
        ({"income": 11}, False),
        ({"income": None}, False),
        ({"job": "farmer"}, True),
    ],
)
def test_the_threat_checks_the_schema_apart_from_any_attack(change, allowed):
    table = TABLES.data.from_python(*loans(20), DataSettings(name="memory", domain="table", schema=SCHEMA))
    clean = {"age": 3, "income": 5, "debt": 2, "sex": 0, "job": "NA"}
    rows = torch.tensor([table.schema.as_numbers(row) for row in (clean | change, clean)], dtype=torch.float64)
    assert TABLES.bound_to(table).threat("l0").distances(rows[:1], rows[1:]).item() == (1 if allowed else np.inf)


@pytest.mark.parametrize("kind", TABLES.corruptions.kinds)
def test_damage_grows_with_its_severity_and_keeps_to_types_and_bounds(kind):
    table = TABLES.data.from_python(*loans(2000), DataSettings(name="memory", domain="table", schema=SCHEMA))
    damaged = [TABLES.bound_to(table).corrupted_split(table.test, kind, level, None).samples[:] for level in (1, 3, 5)]
    shares = np.array([(rows != table.test.samples).mean(0) for rows in damaged])
    assert not any(table.schema.bad_cells(torch.from_numpy(rows)).any() for rows in damaged)
    if kind == "numeric_noise":
        assert (np.diff(shares[:, 1]) > 0).all() and not shares[:, 4].any()
    else:
        assert shares[:, 4] == pytest.approx([0.05, 0.2, 0.5], abs=0.03)
        assert shares[:, :4].any() == (kind == "missing_fields")


def test_a_model_that_takes_no_gaps_is_told_from_one_that_fails():
    rows, labels = loans(40)
    model = LogisticRegression().fit(rows[NUMBERS], labels)
    with pytest.raises(HarnessError, match="missing_fields needs a model that takes gaps"):
        evaluate(model, rows, labels, "corruption.missing_fields")


def test_a_row_of_which_no_change_was_tried_is_not_held():
    rows = pandas.DataFrame({"a": np.linspace(0.1, 0.9, 9)}).assign(b=lambda rows: 1 - rows.a)
    features = {"a": {"type": "real", "min": 0, "max": 1}, "b": {"type": "real", "min": 0, "max": 7}}
    network = torch.nn.Linear(2, 2)
    network.load_state_dict({"weight": torch.tensor([[0.0, 0], [0.1, 0]]), "bias": torch.tensor([0.0, 9])})
    # Random changes do not meet this, and it defines no feature.
    tied = {"features": features, "constraints": ["a + b == 1"]}
    for attack in ("search:queries=30@0.0123", "capgd@0.0123"):
        assert statuses(evaluate(network, rows, [1] * 9, attack, {"features": features})) == ["held"] * 9
        with pytest.raises(HarnessError, match="left all 9 samples unchanged"):
            evaluate(network, rows, [1] * 9, attack, tied)
