import itertools

import numpy as np
import pandas
import pytest
from lightgbm import LGBMClassifier
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from harness.core.errors import HarnessError
from tests.domains.table.support import (
    FEATURES,
    SCHEMA,
    by_brute_force,
    encoded,
    evaluate,
    loans,
    statuses,
    with_categories,
)
from tests.support import matrix

XGBOOST = {"n_estimators": 6, "max_depth": 3, "n_jobs": 1}
LIGHTGBM = {
    "n_estimators": 6,
    "num_leaves": 6,
    "learning_rate": 0.5,
    "min_data_per_group": 5,
    "verbose": -1,
    "n_jobs": 1,
}
MODELS = {
    "tree": lambda: encoded(DecisionTreeClassifier(max_depth=5, random_state=0)),
    # An even number of whole votes, and of shares, makes ties.
    "forest of votes": lambda: encoded(RandomForestClassifier(4, random_state=0)),
    "forest of shares": lambda: encoded(RandomForestClassifier(2, max_depth=4, random_state=0)),
    "gradient boosting": lambda: encoded(GradientBoostingClassifier(n_estimators=6, learning_rate=0.5, random_state=0)),
    "histograms": lambda: encoded(HistGradientBoostingClassifier(max_iter=5, max_depth=3, learning_rate=0.5)),
    "logistic": lambda: encoded(LogisticRegression()),
    "svm": lambda: encoded(LinearSVC()),
    "xgboost on a sparse matrix": lambda: encoded(XGBClassifier(**XGBOOST), sparse_threshold=1),
    "xgboost with categories": lambda: XGBClassifier(**XGBOOST, enable_categorical=True),
    "lightgbm": lambda: encoded(LGBMClassifier(**LIGHTGBM)),
    "lightgbm with categories": lambda: LGBMClassifier(**LIGHTGBM, zero_as_missing=True),
}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize(
    ("name", "classes"),
    matrix(
        itertools.product(MODELS, [2, 3]),
        quick=[("forest of votes", 2), ("logistic", 2), ("xgboost with categories", 3)],
    ),
)
def test_exact_equals_brute_force_row_by_row(name, classes):
    prepare = with_categories if "categories" in name else lambda rows: rows
    rows, labels = loans(300, seed=1, classes=classes, gaps=True)
    model = MODELS[name]().fit(prepare(rows), labels)
    rows, labels = loans(25, classes=classes, gaps=True)
    seen = set()
    for norm, budget in (("linf", 0.2), ("l0", 1)):
        expected = by_brute_force(lambda rows: model.predict(prepare(rows)), rows, labels, norm, budget)
        assert statuses(evaluate(model, rows, labels, f"exact:norm={norm}@{budget}")) == expected
        seen.update(expected)
    assert {"broken", "held"} <= seen


@pytest.mark.parametrize(
    ("name", "norm", "budget"),
    matrix([("logistic", "l0", 1), ("forest of votes", "l0", 1), ("tree", "linf", 0.3)], quick=[("logistic", "l0", 1)]),
)
def test_constraints_change_the_answer(name, norm, budget):
    # The young cannot have a debt of over 3.
    rows, _ = loans(300, seed=1)
    model = MODELS[name]().fit(rows, rows.debt > 3)
    rows, _ = loans(40)
    labels = (rows.debt > 3).to_numpy(int)
    found = []
    for schema in (SCHEMA, {"features": FEATURES}):
        found.append(statuses(evaluate(model, rows, labels, f"exact:norm={norm}@{budget}", schema)))
        assert found[-1] == by_brute_force(model.predict, rows, labels, norm, budget, "constraints" in schema)
    assert found[0].count("held") > found[1].count("held")


def reals(count, seed):
    generator = np.random.default_rng(seed)
    rows = pandas.DataFrame(generator.normal(size=(count, 4)) * [1, 1e4, 1e-3, 1], columns=list("abcd"))
    rows["sum"] = rows.a + rows.d
    return rows, (rows.a + rows.b / 1e4 + 1e3 * rows.c * rows.d > 0).astype(int)


def test_a_linear_model_of_real_numbers_has_its_closed_form():
    model = make_pipeline(MinMaxScaler(), LogisticRegression(C=100)).fit(*reals(300, 1))
    rows, labels = reals(60, 0)
    low, high = rows.min(), rows.max()
    push = np.outer(1 - 2 * labels, np.sign(model[1].coef_[0])) * 0.05 * (high - low).to_numpy()
    is_broken = model.predict((rows + push).clip(low, high, axis=1)) != labels
    expected = np.select([model.predict(rows) != labels, is_broken], ["clean_error", "broken"], "held").tolist()
    assert statuses(evaluate(model, rows, labels, "exact@0.05", None)) == expected


@pytest.mark.parametrize(("norm", "budget"), matrix([("linf", 0.04), ("l0", 1)], quick=[("linf", 0.04)]))
@pytest.mark.parametrize("classifier", [XGBClassifier(**XGBOOST), LogisticRegression(C=100)], ids=["trees", "linear"])
def test_no_attack_breaks_a_row_that_is_proved_safe(classifier, norm, budget):
    model = make_pipeline(MinMaxScaler(), classifier).fit(*reals(300, 1))
    rows, labels = reals(40, 0)
    features = {name: {"type": "real", "mutable": name != "b"} for name in rows}
    schema = {"features": features, "constraints": ["sum == a + d", "c < 0.002 or a > -3"]}
    exact, search = (
        np.array(statuses(evaluate(model, rows, labels, f"{attack}:norm={norm}@{budget}", schema)))
        for attack in ("exact", "search:queries=600")
    )
    assert set(exact) - {"clean_error"} == {"broken", "held"}
    assert not ((exact == "held") & (search == "broken")).any()
    assert (search == "broken").sum() >= 0.8 * (exact == "broken").sum()


@pytest.mark.parametrize(("classifier", "reach"), [(XGBClassifier, 0.25), (DecisionTreeClassifier, 0.125)])
def test_a_threshold_at_the_very_edge_of_the_budget_is_compared_as_the_library_does(classifier, reach):
    rows = pandas.DataFrame({"a": [0, 0.25, 0.5, 1] * 10})
    labels = (rows.a > 0.3).astype(int)
    model = classifier().fit(rows, labels)
    expected = "broken" if model.predict(pandas.DataFrame({"a": [0.25 + reach]}))[0] else "held"
    assert statuses(evaluate(model, rows[:4], labels[:4], f"exact@{reach}", None))[1] == expected


def test_a_row_at_the_time_limit_is_neither_broken_nor_safe():
    model = MODELS["tree"]().fit(*loans(100))
    result = evaluate(model, *loans(10), "exact:seconds=1e-9@0.2")
    assert set(result.outcomes["cause"]) - {""} == {"time_limit"} and result.success_rate_bounds == (0, 1)


@pytest.mark.parametrize(
    ("model", "constraints", "message"),
    [
        (encoded(KNeighborsClassifier()), [], "cannot encode a KNeighborsClassifier"),
        (encoded(make_pipeline(PCA(2), LogisticRegression())), [], "cannot encode the step PCA"),
        (encoded(XGBClassifier(**XGBOOST, booster="dart")), [], "XGBoost's booster dart"),
        (encoded(LogisticRegression()), ["debt * income <= 99"], r"the constraint 'debt \* income <= 99'"),
    ],
)
def test_what_cannot_be_encoded_is_refused_by_name(model, constraints, message):
    rows, labels = loans(50)
    with pytest.raises(HarnessError, match=message):
        evaluate(model.fit(rows, labels), rows, labels, "exact@0.2", SCHEMA | {"constraints": constraints})
