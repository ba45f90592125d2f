"""scikit-learn's multi-label classifiers, against their own predict and predict_proba."""

import joblib
import numpy as np
import pandas
import pytest
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import harness
from harness import HarnessError
from tests.support import matrix
from tests.tagger import FLAT, NAMES, X, Y, evaluated, ids_with, named

ROWS = pandas.DataFrame(FLAT, columns=[f"x{column}" for column in range(16)])
EPS = 0.03
LINEAR = LogisticRegression(C=100)
ESTIMATORS = {
    "one vs rest": lambda: make_pipeline(StandardScaler(), OneVsRestClassifier(LINEAR)),
    "margins": lambda: OneVsRestClassifier(LinearSVC()),
    "multi-output": lambda: MultiOutputClassifier(LINEAR),
    "answers": lambda: MultiOutputClassifier(LinearSVC()),
    "own thresholds": lambda: MultiOutputClassifier(FixedThresholdClassifier(LINEAR, threshold=0.8)),
    "chain": lambda: ClassifierChain(LINEAR, order=[2, 0, 3, 1]),
    "forest": lambda: RandomForestClassifier(10, random_state=0),
    "neighbours": lambda: KNeighborsClassifier(3),
    "ridge": RidgeClassifier,
    "perceptron": lambda: make_pipeline(StandardScaler(), MLPClassifier(8, solver="lbfgs", random_state=0)),
}


def on_rows(model, y=Y, **options):
    return evaluated(model, ROWS, y, **{"attack": f"strongest:norm=linf:queries=200@{EPS}", "samples": 20} | options)


def adversarial_rows(result):
    return pandas.DataFrame(list(result.examples().adversarial))


@pytest.mark.parametrize("kind", matrix(ESTIMATORS, ["one vs rest"]))
def test_every_set_of_labels_is_that_of_predict(kind):
    model = ESTIMATORS[kind]().fit(ROWS, Y)
    result = on_rows(model)
    assert list(result.outcomes["clean_labels"]) == named(model.predict(ROWS)[result.outcomes["sample"]])
    given, examples = named(model.predict(adversarial_rows(result))), result.examples()
    assert examples.predicted_labels == given and not any(map(tuple.__eq__, given, examples.labels))


@pytest.mark.parametrize("kind", matrix(["forest", "one vs rest", "own thresholds"], ["forest"]))
def test_a_threshold_is_on_predict_proba_and_the_other_labels_keep_predict(kind):
    model = ESTIMATORS[kind]().fit(ROWS[:200], Y[:200])
    result = on_rows(
        model, attack="search:queries=5@0.03", samples="all", model_settings={"threshold": {"insult": 0.3}}
    )
    probabilities, expected = model.predict_proba(ROWS), model.predict(ROWS)
    expected[:, 1] = (probabilities[1][:, 1] if isinstance(probabilities, list) else probabilities[:, 1]) > 0.3
    assert list(result.outcomes["clean_labels"]) == named(expected[result.outcomes["sample"]])
    assert result.thresholds == dict.fromkeys(NAMES) | {"insult": 0.3}


@pytest.mark.filterwarnings("ignore:Label .* is present in all")
def test_a_label_that_training_never_saw_does_not_hold_up_the_search():
    labels = Y * [1, 1, 1, 0]
    model = OneVsRestClassifier(LINEAR).fit(ROWS, sparse.csr_matrix(labels))
    result = on_rows(model, labels, attack=f"strongest:norm=linf:queries=1000@{EPS}")
    weights = np.vstack([part.coef_ for part in model.estimators_[:3]])
    margins = (model.decision_function(ROWS) * (2 * labels - 1))[:, :3]
    assert (margins[ids_with(result, "held")] > 0.9 * EPS * np.abs(weights) @ np.ptp(FLAT, axis=0)).all()


def test_an_object_needs_no_key_and_a_file_is_told_to_set_it():
    model = OneVsRestClassifier(LINEAR).fit(FLAT, Y)
    quick = {"attack": "square:queries=2@0.01", "repeats": 1}
    assert harness.evaluate(model, X, Y, **quick).clean_accuracy == (model.predict(FLAT) == Y).all(1).mean()
    joblib.dump(model, "model.joblib")
    with pytest.raises(HarnessError, match=r"several labels per sample\. Set model\.multi_label=true"):
        harness.evaluate("model.joblib", X, Y[:, 0], **quick, trust=True)
    with pytest.raises(HarnessError, match="predicts one class per sample"):
        evaluated(LogisticRegression().fit(FLAT, Y[:, 0]))
