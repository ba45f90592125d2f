"""No row that `exact` proves safe can be broken. PROOF_SEEDS=2000 makes a long run of the drawn problems."""

import os
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from pyarrow import decimal128
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from harness.core.errors import HarnessError
from harness.core.outcomes import Cause
from harness.domains.table.exact import program
from harness.domains.table.exact.program import Linear, Program, Unsettled, total
from harness.store.memory import MemoryStore
from harness.store.records.evaluations import find_evaluations, load_outcomes
from tests.domains.table.drawn import CATBOOST, LIGHTGBM, XGBOOST, draw
from tests.domains.table.support import evaluate, statuses

pytestmark = pytest.mark.filterwarnings("ignore")

REFUSALS = (
    "clips",
    "looks up",
    "same answer",
    "same output",
    "samples unchanged",
    "never clearly crosses",
    "no sample of",
)


def outcomes_of(seed):
    problem = draw(seed)
    labels = problem.predict(problem.rows)

    store = MemoryStore()

    def run(attack, **stored):
        attack = f"{attack}:norm={problem.norm}@{problem.budget}"
        result = evaluate(problem.model, problem.rows, labels, attack, problem.schema, **problem.settings, **stored)
        return result.outcomes.sort_values("sample")

    try:
        exact = run("exact", name="drawn", store=store)
    except HarnessError as error:
        assert any(cause in str(error) for cause in REFUSALS), f"seed {seed}: {error}"
        return ["refused"] * len(labels)
    is_proved = exact.status.to_numpy() == "held"
    least = problem.least_sizes()[exact["sample"]]
    if is_proved.any() or problem.norm == "cost":
        least = np.fmin(least, run("search:queries=200").distance.to_numpy())
    assert np.isinf(least[is_proved]).all(), f"seed {seed}"
    if problem.norm == "cost":
        outcomes = load_outcomes(store, find_evaluations(store))
        is_cheapest = exact["sample"].isin(outcomes.samples["id"][outcomes.trials[problem.budget][0]["settled"]])
        assert (exact.distance * 0.9989 <= least)[is_cheapest].all(), f"seed {seed}"
    return exact.status.tolist()


def test_nothing_breaks_a_proved_row_of_the_first_drawn_problems():
    assert {"held", "broken"} <= {status for seed in range(3) for status in outcomes_of(seed)}


@pytest.mark.integration
def test_neither_brute_force_nor_search_breaks_a_proved_row():
    seen = Counter(status for seed in range(int(os.environ.get("PROOF_SEEDS", 30))) for status in outcomes_of(seed))
    print(seen)
    assert min(seen["held"], seen["broken"]) > 0.2 * seen.total()
    assert seen["held"] + seen["broken"] > 0.85 * seen.total()


def on_a_grid(model, rows, grid, reach, attack, feature):
    """One feature `a` that may change, whose every value that matters is in `grid`."""
    labels = model.predict(rows)
    answers = model.predict(pandas.DataFrame({"a": grid}))
    expected = [
        "broken" if (answers[np.abs(grid - value) <= reach] != label).any() else "held"
        for value, label in zip(rows.a, labels, strict=True)
    ]
    assert set(expected) == {"broken", "held"}
    assert statuses(evaluate(model, rows, labels, attack, {"features": {"a": feature}})) == expected


@pytest.mark.parametrize("size", [10**3, 10**7, 10**11, 10**15])
def test_a_linear_model_of_wide_whole_numbers(size):
    rows = pandas.DataFrame({"a": np.arange(0, 100, 3) * (size // 100)})
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, rows.a > size // 2)
    grid = np.arange(101) * (size // 100)
    on_a_grid(model, rows, grid, size // 10, "exact@0.1", {"type": "integer", "min": 0, "max": size})


@pytest.mark.parametrize("kind", ["integer", "real"])
@pytest.mark.parametrize("classifier", [DecisionTreeClassifier, LogisticRegression])
def test_a_number_that_an_imputer_takes_for_a_gap(classifier, kind):
    rows = pandas.DataFrame({"a": np.arange(-95, 1000, 30).astype(int if kind == "integer" else float)})
    model = make_pipeline(SimpleImputer(missing_values=0), classifier()).fit(rows, rows.a > 200)
    on_a_grid(model, rows, np.arange(-100, 1001), 55, "exact@0.05", {"type": kind, "min": -100, "max": 1000})


@pytest.mark.parametrize("classifier", [DecisionTreeClassifier, LogisticRegression])
def test_whole_numbers_that_an_encoder_looks_up(classifier):
    rows = pandas.DataFrame({"a": [3, 700, 703, 901] * 5})
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), classifier()).fit(rows, rows.a == 703)
    on_a_grid(model, rows, np.arange(1001), 10, "exact@0.01", {"type": "integer", "min": 0, "max": 1000})


def test_lightgbm_takes_the_whole_part_of_a_code():
    rows = pandas.DataFrame({"a": np.arange(6.0).repeat(20)})
    model = LGBMClassifier(**LIGHTGBM, min_data_per_group=5, cat_smooth=0)
    model.fit(rows, rows.a.isin([0, 4]), categorical_feature=["a"])
    rows = pandas.DataFrame({"a": np.arange(-1.875, 6, 0.25)})
    on_a_grid(model, rows, np.arange(-2, 6, 1 / 64), 0.25, "exact@0.03125", {"type": "real", "min": -2, "max": 6})


def test_lightgbm_rounds_an_array_of_whole_numbers_to_float32():
    start = 2**30
    rows = pandas.DataFrame({"a": start + np.arange(0, 1000, 7)})
    model = make_pipeline(make_column_transformer(("passthrough", ["a"])), LGBMClassifier(**LIGHTGBM))
    model.fit(rows, rows.a > start + 500)
    feature = {"type": "integer", "min": start, "max": start + 1000}
    on_a_grid(model, rows, start + np.arange(1001), 20, "exact@0.02", feature)


@pytest.mark.parametrize("dtype", ["int64", "Int64"])
@pytest.mark.parametrize(
    "model",
    [XGBClassifier(**XGBOOST), LGBMClassifier(**LIGHTGBM), DecisionTreeClassifier(), CatBoostClassifier(**CATBOOST)],
    ids=["xgb", "lgb", "tree", "cat"],
)
def test_whole_numbers_beyond_float64_are_rounded_to_float32_once(model, dtype):
    start, step = 2**55, 2**32
    rows = pandas.DataFrame({"a": pandas.array(start + step * np.arange(60), dtype)})
    model.fit(rows, np.arange(60) // 15 % 2)
    feature = {"type": "integer", "min": start, "max": start + 64 * step}
    on_a_grid(model, rows, start + step * np.arange(65), 4 * step, "exact@0.0625", feature)


@pytest.mark.parametrize("classifier", [DecisionTreeClassifier, LogisticRegression])
def test_money_with_fixed_places(classifier):
    def money(cents):
        return pandas.Series([Decimal(int(cent)) / 100 for cent in cents], dtype=pandas.ArrowDtype(decimal128(6, 2)))

    cents = np.arange(0, 1001, 37)
    rows = pandas.DataFrame({"a": money(cents)})
    model = make_pipeline(StandardScaler(), classifier()).fit(rows, cents > 500)
    answers = model.predict(pandas.DataFrame({"a": money(range(1001))}))
    expected = ["held" if len(set(answers[max(0, cent - 100) : cent + 101])) == 1 else "broken" for cent in cents]
    schema = {"features": {"a": {"type": "real", "min": 0, "max": 10}}}
    assert statuses(evaluate(model, rows, answers[cents], "exact@0.1", schema)) == expected


def test_the_model_decides_a_tie():
    rows = pandas.DataFrame({"a": np.arange(3).repeat(4)})
    labels = [0, 0, 0, 0, 0, 1, 0, 1, 1, 1, 1, 1]
    model = GradientBoostingClassifier(n_estimators=1, learning_rate=1).fit(rows, labels)
    assert model.decision_function(rows)[4] == 0
    on_a_grid(model, rows, np.arange(3), 1, "exact@0.5", {"type": "integer"})


class Cautious(DecisionTreeClassifier):
    def predict(self, rows):
        return self.predict_proba(rows)[:, 1] > 0.9


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (XGBClassifier(**XGBOOST, objective="reg:squarederror"), "objective"),
        (LGBMClassifier(**LIGHTGBM, objective="regression"), "objective"),
        (LGBMClassifier(**LIGHTGBM, pred_early_stop=True), "pred_early_stop"),
        (Cautious(), "a Cautious"),
        (make_pipeline(MinMaxScaler(clip=True), LogisticRegression()), "clips a"),
        (make_pipeline(StandardScaler(), SimpleImputer(missing_values=0), LogisticRegression()), "looks up"),
        (make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression()), "an encoder of the number a"),
    ],
)
def test_what_is_not_understood_is_refused(model, message):
    rows = pandas.DataFrame({"a": np.linspace(0, 1, 40)})
    with pytest.raises(HarnessError, match=message):
        evaluate(model.fit(rows, rows.a > 0.5), rows, model.predict(rows), "exact@0.1", None)


@pytest.mark.parametrize("scale", [1e-14, 1, 1e18])
def test_entries_too_small_for_the_solver_still_count(scale):
    """Only with all of the small terms does the sum reach its limit."""
    for limit, has_solution in ((1.00001, True), (1.0001, False)):
        problem = Program(np.inf)
        terms = [problem.variable(whole=False) * weight for weight in [1, *[5e-10] * 40_000]]
        problem.at_most(Linear(limit * scale), total(terms) * scale)
        assert (problem.solve([], Linear(), clearly=False) is not None) == has_solution


def test_a_program_that_the_solver_rejects_proves_nothing(monkeypatch):
    monkeypatch.setattr(program, "LARGEST_WHOLE", np.inf)
    problem = Program(np.inf)
    problem.at_most(Linear(1e16), problem.variable() * 1e17)
    with pytest.raises(Unsettled) as raised:
        problem.solve([], Linear(), clearly=False)
    assert raised.value.cause == Cause.TOO_CLOSE
