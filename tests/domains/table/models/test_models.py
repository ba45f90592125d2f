from pathlib import Path

import joblib
import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from harness.core.errors import HarnessError
from tests.domains.table.support import (
    FEATURES,
    NUMBERS,
    SCHEMA,
    by_brute_force,
    encoded,
    evaluate,
    loans,
    statuses,
    with_categories,
)

ONLY_NUMBERS = {"features": {name: FEATURES[name] for name in NUMBERS}, "ignore": ["job"]}


def require_as_brute_force(saved, predict, **settings):
    rows, labels = loans(15, classes=3)
    # The model picks its columns by name.
    result = evaluate(saved, rows[rows.columns[::-1]], labels, "exact@0.2", **settings)
    assert statuses(result) == by_brute_force(predict, rows, labels, "linf", 0.2)
    return result


@pytest.mark.parametrize("name", ["model.json", "model.ubj"])
def test_xgboosts_own_files_stop_where_its_classifier_does(name):
    rows, labels = loans(200, seed=1, classes=3)
    model = xgboost.XGBClassifier(n_estimators=30, learning_rate=1, early_stopping_rounds=2, enable_categorical=True)
    rows = with_categories(rows)
    model.fit(rows[:60], labels[:60], eval_set=[(rows[60:], labels[60:])], verbose=False).save_model(name)
    result = require_as_brute_force(name, lambda rows: model.predict(with_categories(rows)))
    assert any("stopped early" in note for note in result.notes)


def test_lightgbms_own_file_also_with_windows_line_ends():
    rows, labels = loans(200, seed=1, classes=3)
    model = lightgbm.LGBMClassifier(n_estimators=8, verbose=-1, min_data_per_group=5).fit(with_categories(rows), labels)
    Path("model.txt").write_text(model.booster_.model_to_string(), newline="\r\n")
    require_as_brute_force("model.txt", lambda rows: model.predict(with_categories(rows)))


def test_a_pickle_needs_trust_and_an_mlflow_model_shows_its_insides():
    import mlflow.sklearn

    model = encoded(LogisticRegression()).fit(*loans(200, seed=1, classes=3))
    joblib.dump(model, "model.pkl")
    mlflow.sklearn.save_model(model, "logged", pip_requirements=[], serialization_format="cloudpickle")
    for saved in ("model.pkl", "logged"):
        with pytest.raises(HarnessError, match="trust=true"):
            require_as_brute_force(saved, model.predict)
        require_as_brute_force(saved, model.predict, trust=True)


def test_a_keras_network_has_gradients():
    import keras

    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, "sigmoid")])
    model.set_weights([np.array([[0.5], [1], [-1.3], [0]]), np.array([-4.15])])
    rows, labels = loans(20)
    expected = by_brute_force(
        lambda rows: model(rows[NUMBERS].to_numpy()).numpy()[:, 0] > 0.5, rows, labels, "linf", 0.2, False
    )
    assert statuses(evaluate(model, rows, labels, "capgd@0.2", ONLY_NUMBERS)) == expected


def test_a_function_gets_the_types_that_its_dataframe_had():
    rows, labels = loans(20, gaps=True)
    rows = with_categories(rows)
    seen = []

    def model(frame):
        seen.append(frame.dtypes)
        return (frame.debt < 3).astype(int)

    evaluate(model, rows, labels, "search:queries=50@0.2", model_settings={"version": 1})
    assert all(
        types.equals(rows.dtypes) and list(types["job"].categories) == list(rows.job.cat.categories) for types in seen
    )


def test_labels_that_are_names_follow_the_models_classes():
    rows, labels = loans(100)
    names = np.array([">50K", "<=50K"])[labels]
    assert evaluate(encoded(LogisticRegression()).fit(rows, names), rows, names, "exact@0.1").clean_accuracy > 0.9


def test_a_model_of_the_labels_1_and_2_has_no_class_0():
    rows, labels = loans(40)
    model = encoded(LogisticRegression()).fit(rows, labels + 1)
    expected = by_brute_force(model.predict, rows, labels + 1, "linf", 0.2)
    assert statuses(evaluate(model, rows, labels + 1, "search:targeted=true:queries=300@0.2")) == expected
    renamed = {"schema": SCHEMA, "classes": ["no", "yes"]}
    assert (
        statuses(evaluate(model, rows, np.array(["no", "yes"])[labels], "exact@0.2", data_settings=renamed)) == expected
    )


def test_a_category_that_the_model_never_saw_is_named():
    rows, labels = loans(100)
    known = rows.job != "farmer"
    strict = encoded(LogisticRegression()).fit(rows[known], labels[known])
    trees = xgboost.XGBClassifier(n_estimators=2, enable_categorical=True)
    trees.fit(rows[known].astype({"job": "category"}), labels[known])
    for model in (strict, trees):
        with pytest.raises(HarnessError, match="never saw the category 'farmer' in job"):
            evaluate(model, rows, labels, "search")
    strict[0].named_transformers_["onehotencoder"].handle_unknown = "ignore"
    assert any("never saw 'farmer' in job" in note for note in evaluate(strict, rows, labels, "exact@0.1").notes)


def test_models_that_do_not_fit_are_refused():
    import torch

    rows, labels = loans(50)
    by_value = make_pipeline(make_column_transformer((OneHotEncoder(), ["debt"])), LogisticRegression())
    refusals = [
        (LogisticRegression().fit(rows[NUMBERS].to_numpy(), labels), "search", "takes 4 features, and the data has 5"),
        (LogisticRegression().fit(rows[NUMBERS].add_prefix("x_"), labels), "search", "takes the column x_age"),
        (by_value.fit(rows[rows.debt != 4], labels[rows.debt != 4]), "search", "Set its type to category"),
        (torch.nn.Linear(5, 2), "capgd", "job holds names"),
        (xgboost.train({}, xgboost.DMatrix(rows[NUMBERS], labels), 1), "search", "reg:squarederror"),
        (lambda frame: frame.debt < 3, "exact", "cannot encode a function"),
        (lambda frame: frame.debt < 3, "capgd", "capgd needs gradients.*search"),
        (lambda frame: frame.debt < 3, "pgd@0.1", "pgd does not work on table data"),
        (lambda frame: frame.debt < 3, "search@2", "share of each feature's range"),
    ]
    for model, attack, message in refusals:
        with pytest.raises(HarnessError, match=message):
            evaluate(model, rows, labels, attack, SCHEMA)
