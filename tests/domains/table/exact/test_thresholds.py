"""Proofs through thresholds and calibration, against brute force on the model's own answers."""

import itertools

import lightgbm
import numpy as np
import pandas
import pytest
import xgboost
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

from harness.core.errors import HarnessError
from harness.domains.table.exact.monotone import NoCrossing, isotonic_zone
from tests.domains.table.drawn import CATBOOST, LIGHTGBM, XGBOOST
from tests.domains.table.support import NUMBERS, by_brute_force, encoded, evaluate, loans, statuses
from tests.support import matrix

pytestmark = pytest.mark.filterwarnings("ignore")

TRAINING = loans(300, seed=1)
ROWS, LABELS = loans(25)


def frozen(classifier):
    return FrozenEstimator(encoded(classifier).fit(*loans(200, seed=2)))


def calibrated(classifier, method):
    return CalibratedClassifierCV(classifier, method=method, ensemble=False, cv=2)


def forest():
    return RandomForestClassifier(4, max_depth=3, random_state=0)


WRAPPED = {
    "probability": lambda: encoded(FixedThresholdClassifier(LogisticRegression(), threshold=0.1)),
    "score of class 0": lambda: encoded(
        FixedThresholdClassifier(LogisticRegression(), threshold=2, response_method="decision_function", pos_label=0)
    ),
    "tied votes": lambda: FixedThresholdClassifier(encoded(RandomForestClassifier(4, random_state=0)), threshold=0.25),
    "frozen": lambda: FixedThresholdClassifier(frozen(XGBClassifier(**XGBOOST)), threshold=0.7, pos_label=0),
    "tuned": lambda: TunedThresholdClassifierCV(encoded(LGBMClassifier(**LIGHTGBM, sigmoid=3)), scoring="f1", cv=2),
    "steep": lambda: FixedThresholdClassifier(
        encoded(GradientBoostingClassifier(loss="exponential", n_estimators=5)), threshold=0.4
    ),
    "huber": lambda: FixedThresholdClassifier(encoded(SGDClassifier("modified_huber", random_state=0)), threshold=0.2),
    "sigmoid of a margin": lambda: encoded(calibrated(LinearSVC(), "sigmoid")),
    "falling sigmoid": lambda: CalibratedClassifierCV(
        FrozenEstimator(encoded(LogisticRegression()).fit(TRAINING[0], 1 - TRAINING[1]))
    ),
    "isotonic of votes": lambda: calibrated(encoded(forest()), "isotonic"),
    "isotonic in float32": lambda: CalibratedClassifierCV(frozen(XGBClassifier(**XGBOOST)), method="isotonic"),
    "tuned isotonic": lambda: TunedThresholdClassifierCV(calibrated(encoded(LinearSVC()), "isotonic"), cv=2),
    "temperature of a margin": lambda: FixedThresholdClassifier(
        calibrated(encoded(LogisticRegression()), "temperature"), threshold=0.2
    ),
    "temperature of a probability": lambda: FixedThresholdClassifier(
        CalibratedClassifierCV(frozen(CatBoostClassifier(**CATBOOST)), method="temperature"), threshold=0.8
    ),
    "twice calibrated": lambda: calibrated(calibrated(encoded(forest()), "sigmoid"), "isotonic"),
}


def require_brute_force(model, decide, **settings):
    labels = decide(ROWS)
    expected = by_brute_force(decide, ROWS, labels, "linf", 0.2)
    assert statuses(evaluate(model, ROWS, labels, "exact@0.2", **settings)) == expected
    assert set(expected) == {"held", "broken"}


@pytest.mark.parametrize("name", matrix(WRAPPED, quick=["probability", "tuned isotonic"]))
def test_the_solver_follows_a_threshold_and_a_calibration_back_to_the_raw_score(name):
    model = WRAPPED[name]().fit(*TRAINING)
    require_brute_force(model, model.predict)


@pytest.mark.parametrize("positive", [0, 1])
def test_a_threshold_that_equals_a_flat_piece_of_an_isotonic_regression(positive):
    rows = pandas.DataFrame({"a": np.arange(12.0).repeat(4)})
    labels = np.array([0] * 16 + [1, 0] * 8 + [1] * 16)
    inner = CalibratedClassifierCV(FrozenEstimator(LogisticRegression().fit(rows, labels)), method="isotonic")
    model = FixedThresholdClassifier(inner, threshold=0.5, pos_label=positive).fit(rows, labels)
    rows = pandas.DataFrame({"a": np.arange(0.25, 11, 0.5)})
    assert (model.predict_proba(rows)[:, 1] == 0.5).sum() == 6
    expected = np.where(model.predict(rows - 1) == model.predict(rows + 1), "held", "broken").tolist()
    schema = {"features": {"a": {"type": "real", "min": -4, "max": 16}}}
    assert statuses(evaluate(model, rows, model.predict(rows), "exact@0.05", schema)) == expected


@pytest.mark.integration
def test_several_calibrated_folds_are_refused_and_searched():
    model = CalibratedClassifierCV(encoded(forest()), cv=2).fit(*TRAINING)
    with pytest.raises(HarnessError, match="several calibrated folds"):
        evaluate(model, ROWS, LABELS, "exact@0.2")
    result = evaluate(model, ROWS, LABELS, "strongest:queries=200")
    assert statuses(result) == by_brute_force(model.predict, ROWS, LABELS, "l0", 1) and result.proved_accuracy == 0


def test_an_isotonic_regression_of_one_knot_is_refused():
    rows = pandas.DataFrame({"a": np.arange(40.0)})
    constant = LogisticRegression().fit(rows * 0, rows.a > 15)
    model = CalibratedClassifierCV(FrozenEstimator(constant), method="isotonic").fit(rows * 0, rows.a > 15)
    with pytest.raises(NoCrossing):
        isotonic_zone(model.calibrated_classifiers_[0].calibrators[0], lambda scores: scores > 0.5)


def bare_xgboost():
    model = xgboost.train({"objective": "binary:logistic", "max_depth": 3}, xgboost.DMatrix(*numbers()), 4)
    return model, lambda rows, **options: model.predict(xgboost.DMatrix(rows[NUMBERS]), **options)


def bare_lightgbm():
    settings = {"objective": "binary", "sigmoid": 1.04, "verbose": -1, "learning_rate": 0.5}
    model = lightgbm.train(settings, lightgbm.Dataset(*numbers()), 4)
    return model, lambda rows: model.predict(rows[NUMBERS])


def numbers():
    return TRAINING[0][NUMBERS], TRAINING[1]


def with_probability(model):
    model.fit(*TRAINING)
    return model, lambda rows: model.predict_proba(rows)[:, 1]


SCORED = {
    "linear": lambda: with_probability(encoded(LogisticRegression())),
    "tied votes": lambda: with_probability(WRAPPED["tied votes"]()),
    "isotonic": lambda: with_probability(WRAPPED["isotonic of votes"]()),
    "catboost": lambda: with_probability(encoded(CatBoostClassifier(**CATBOOST))),
    "xgboost": bare_xgboost,
    "lightgbm": bare_lightgbm,
}


@pytest.mark.parametrize(("name", "flagged"), matrix(itertools.product(SCORED, [0, 1]), quick=[("linear", 0)]))
def test_the_solver_takes_our_own_threshold_on_either_class(name, flagged):
    model, probability = SCORED[name]()

    def decide(rows):
        return np.where((probability(rows) if flagged else 1 - probability(rows)) > 0.25, flagged, 1 - flagged)

    labels = decide(ROWS)
    expected = np.array(by_brute_force(decide, ROWS, labels, "linf", 0.2))[labels == flagged].tolist()
    result = evaluate(model, ROWS, labels, "exact@0.2", evade=flagged, model_settings={"threshold": 0.25})
    assert statuses(result) == expected and set(expected) == {"held", "broken"}


def test_the_solver_takes_our_own_threshold_on_a_raw_score():
    model = encoded(LinearSVC()).fit(*TRAINING)
    require_brute_force(model, lambda rows: 1 * (model.decision_function(rows) > -1), model_settings={"threshold": -1})
    booster, score = bare_xgboost()
    settings = {"threshold": 0.6, "returns": "logits"}
    require_brute_force(booster, lambda rows: 1 * (score(rows, output_margin=True) > 0.6), model_settings=settings)


@pytest.mark.parametrize(("good", "bad"), matrix([(1, 2), ("good", "bad")], quick=[(1, 2)]))
def test_the_solver_takes_a_threshold_that_was_chosen_for_a_false_positive_rate(good, bad):
    model = encoded(LogisticRegression()).fit(TRAINING[0], np.where(TRAINING[1], bad, good))
    rows, labels = loans(50)
    settings = {"evade": bad, "model_settings": {"false_positive_rate": 0.3}}
    result = evaluate(model, rows, np.where(labels, bad, good), "exact@0.2", **settings)

    def decide(rows):
        return model.predict_proba(rows)[:, list(model.classes_).index(bad)] > result.threshold

    expected = np.array(by_brute_force(decide, rows, labels, "linf", 0.2))[labels == 1].tolist()
    assert statuses(result) == expected and {"held", "broken"} <= set(expected) and result.threshold < 0.3


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (LogisticRegression(), {"evade": 2, "model_settings": {"threshold": 0.3}}, "more than two classes"),
        (calibrated(LogisticRegression(), "sigmoid"), {}, "more than two classes"),
        (LogisticRegression(), {"evade": [1, 2]}, "a list of classes"),
        (LogisticRegression(), {"model_settings": {"classes": [0, 2, 1]}}, "model.classes"),
    ],
)
def test_a_decision_that_does_not_follow_one_score_is_refused(model, settings, message):
    rows, labels = loans(60, classes=3)
    with pytest.raises(HarnessError, match=f"exact cannot encode .*{message}"):
        evaluate(encoded(model).fit(rows, labels), rows, labels, "exact@0.2", **settings)


TWO_LABELS = {
    "perceptron": (MLPClassifier((4,), solver="lbfgs", max_iter=30, random_state=0), "predict_proba", {}),
    "forest": (forest(), "predict_proba", {}),
    "margin": (LinearSVC(), "decision_function", {}),
    "raw score": (LogisticRegression(), "decision_function", {"returns": "logits"}),
}


@pytest.mark.parametrize(
    ("name", "attack"), matrix(itertools.product(TWO_LABELS, ["exact", "strongest"]), quick=[("margin", "exact")])
)
def test_a_threshold_is_on_the_second_of_the_labels_1_and_2(name, attack):
    classifier, method, settings = TWO_LABELS[name]
    model = encoded(classifier).fit(TRAINING[0], TRAINING[1] + 1)

    def decide(rows):
        return 1 + (getattr(model, method)(rows).reshape(len(rows), -1)[:, -1] > 0.3)

    labels = decide(ROWS)
    result = evaluate(model, ROWS, labels, f"{attack}:norm=linf@0.2", model_settings={"threshold": 0.3, **settings})
    expected = by_brute_force(decide, ROWS, labels, "linf", 0.2)
    assert statuses(result) == expected and set(expected) == {"held", "broken"}


def test_a_false_positive_rate_is_that_of_the_second_of_the_labels_1_and_2():
    (rows, labels), settings = loans(100), {"model_settings": {"false_positive_rate": 0.2}, "samples": 5}
    models = [encoded(LinearSVC(random_state=0)).fit(TRAINING[0], TRAINING[1] + first) for first in (0, 1)]
    usual, moved = (evaluate(models[first], rows, labels + first, "exact@0.2", **settings) for first in (0, 1))
    assert (usual.evade, moved.evade) == ("1", "2") and moved.threshold == pytest.approx(usual.threshold)
