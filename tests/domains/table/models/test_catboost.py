"""CatBoost answers as in the user's own call, and its proofs equal brute force."""

from pathlib import Path

import catboost
import joblib
import numpy as np
import pandas
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

from harness.core.errors import HarnessError
from tests.domains.table.drawn import CATBOOST
from tests.domains.table.support import NUMBERS, by_brute_force, evaluate, loans, predictions, statuses
from tests.support import matrix

# The classes, the settings, and what is done to the fitted model.
VARIANTS = {
    "gaps are small": (2, {}, None),
    "gaps are large": (2, {"nan_mode": "Max"}, None),
    "cross entropy": (2, {"loss_function": "CrossEntropy"}, None),
    "classes in another order": (2, {"class_names": [1, 0]}, None),
    "scale and bias": (2, {}, lambda model: model.set_scale_and_bias(-2, [1])),
    "threshold": (2, {}, lambda model: model.set_probability_threshold(0.2)),
    "two raw scores": (2, {"loss_function": "MultiClass"}, None),
    "three classes": (3, {"grow_policy": "Lossguide"}, None),
    "one against all": (3, {"loss_function": "MultiClassOneVsAll", "grow_policy": "Depthwise"}, None),
}
CASES = [(name, form) for name in VARIANTS for form in ("cbm", "json") if form == "cbm" or name == "threshold"]


@pytest.mark.parametrize(("name", "form"), matrix(CASES, quick=[("gaps are large", "cbm"), ("threshold", "json")]))
def test_exact_equals_brute_force_on_catboosts_files(name, form):
    classes, settings, change = VARIANTS[name]
    rows, labels = loans(300, seed=1, classes=classes, gaps=True)
    model = CatBoostClassifier(**CATBOOST, **settings).fit(rows[NUMBERS], labels)
    if change:
        change(model)
    model.save_model("model", format=form)

    def predict(rows):
        return model.predict(rows[NUMBERS]).ravel()

    rows, _ = loans(25, gaps=True)
    expected = by_brute_force(predict, rows, predict(rows), "linf", 0.2)
    # The model picks its columns by name.
    assert statuses(evaluate("model", rows[rows.columns[::-1]], predict(rows), "exact@0.2")) == expected
    assert set(expected) == {"held", "broken"}


def with_categories():
    return CatBoostClassifier(**CATBOOST, cat_features=["job", "sex"])


GIVEN = {
    "object": lambda rows, labels: with_categories().fit(rows, labels),
    "bare": lambda rows, labels: catboost.train(
        catboost.Pool(rows, labels, cat_features=["job", "sex"]), CATBOOST | {"loss_function": "Logloss"}
    ),
    "calibrated": lambda rows, labels: CalibratedClassifierCV(FrozenEstimator(with_categories().fit(rows, labels))).fit(
        rows, labels
    ),
}


@pytest.mark.parametrize("kind", matrix(GIVEN, quick=["object"]))
def test_its_own_categories_are_searched_and_not_proved(kind):
    rows, labels = loans(300, seed=1)
    model = GIVEN[kind](rows, np.where(labels, "yes", "no"))
    predict = (lambda rows: model.predict(rows, "Class")) if kind == "bare" else model.predict
    rows, _ = loans(15)
    expected = by_brute_force(predict, rows, predict(rows), "l0", 1)
    result = evaluate(model, rows[rows.columns[::-1]], predict(rows), "strongest:queries=200")
    assert statuses(result) == expected and result.proved_accuracy == 0
    with pytest.raises(HarnessError, match="cannot encode CatBoost's own categorical"):
        evaluate(model, rows, predict(rows), "exact@0.2")


def test_a_model_without_names_gets_whole_numbers_for_its_categories():
    rows = [[index / 10, index % 3] for index in range(30)]
    model = CatBoostClassifier(**CATBOOST, cat_features=[1]).fit(rows, [code == 1 for _, code in rows])
    joblib.dump(model, "model.pkl")
    frame = pandas.DataFrame(rows, columns=["size", "code"])
    result = evaluate("model.pkl", frame, model.predict(rows), "search:norm=l0:queries=30", None, trust=True)
    assert result.clean_accuracy == 1 and result.robust_accuracy == 0


@pytest.mark.parametrize(
    ("written", "trained"),
    [([" a", " b", " c"], str), ([" a", " b", " c"], str.strip), (["01", "02", "10"], str), (["01", "02", "10"], int)],
)
def test_a_files_categories_are_spelt_as_in_training(written, trained):
    cells = written * 10
    rows, labels = pandas.DataFrame({"kind": list(map(trained, cells)), "size": range(30)}), [0, 1, 0] * 10
    model = CatBoostClassifier(**CATBOOST, cat_features=["kind"]).fit(rows, labels)
    lines = (f"{cell},{size},{label}\n" for size, (cell, label) in enumerate(zip(cells, labels, strict=True)))
    Path("rows.csv").write_text("kind,size,label\n" + "".join(lines))
    result = evaluate(model, "rows.csv", None, "search:queries=5", data_settings={"domain": "table"})
    assert predictions(result) == model.predict(rows).tolist() == labels


def test_what_is_no_classifier_of_these_rows_is_refused():
    rows, labels = loans(40)
    CatBoostRegressor(**CATBOOST).fit(rows[NUMBERS], labels).save_model("regressor.cbm")
    Path("cut.cbm").write_bytes(Path("regressor.cbm").read_bytes()[:100])
    model = with_categories().fit(rows, labels)
    for given, frame, message in (
        ("regressor.cbm", rows, "objective is RMSE, so it is no classifier"),
        ("cut.cbm", rows, "Cannot load the model cut: CatBoostError"),
        (CatBoostClassifier(), rows, "is not fitted"),
        (model, rows.assign(job=rows.job.mask(rows.age == 0)), "no gap in the category job"),
        (model, rows.astype({"sex": float}), "takes sex as a category"),
    ):
        with pytest.raises(HarnessError, match=message):
            evaluate(given, frame, labels, "search:queries=5")
    with pytest.raises(HarnessError, match="cannot encode the objective Focal"):
        focal = CatBoostClassifier(**CATBOOST, loss_function="Focal:focal_alpha=0.3;focal_gamma=2")
        evaluate(focal.fit(rows[NUMBERS], labels), rows, labels, "exact@0.2")
