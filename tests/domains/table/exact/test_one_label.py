"""Proofs that one label of a multi-label model cannot be hidden, against asking the model about every row."""

import itertools

import numpy as np
import pandas
import pytest
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import harness
from harness import HarnessError
from tests.support import matrix
from tests.tagger import ids_with

RANDOM = np.random.default_rng(0)
GRID = pandas.DataFrame(itertools.product(range(9), repeat=3), columns=list("abc"))
ROWS = GRID.sample(120, random_state=0).reset_index(drop=True)
Y = (ROWS.to_numpy() - 4) @ [[1, 1, -1], [1, -2, 0], [0, 1, 2]] + RANDOM.normal(0, 1.5, (120, 3)) > 0
LINEAR, FOREST = LogisticRegression(), RandomForestClassifier(4, random_state=0)
STRICT = FixedThresholdClassifier(LINEAR, threshold=0.1)
PROVED = {
    "linear": lambda: make_pipeline(StandardScaler(), OneVsRestClassifier(LINEAR)),
    "forests": lambda: OneVsRestClassifier(FOREST),
    "boosting": lambda: MultiOutputClassifier(
        make_pipeline(StandardScaler(), GradientBoostingClassifier(n_estimators=8))
    ),
    "own thresholds": lambda: MultiOutputClassifier(STRICT),
}


def evaluated(model, attack="exact", evade=1, y=Y, **settings):
    attack = f"{attack}:norm=linf@0.13"
    return harness.evaluate(model, ROWS, y, attack=attack, evade=evade, samples=20, model_settings=settings)


def assert_true_to(result, given):
    """`given` says for each row of the grid whether it has the label. The budget is one step in each feature."""
    is_near = (np.abs(ROWS.to_numpy()[:, None] - GRID.to_numpy()) <= 1).all(2)
    holds = (given | ~is_near).all(1)
    held, broken = ids_with(result, "held"), ids_with(result, "broken")
    assert held and broken and holds[held].all() and not holds[broken].any() and not result.attack_failed_rate


@pytest.mark.parametrize(
    ("kind", "threshold"), matrix(itertools.product(PROVED, [None, 0.25]), [("linear", 0.25), ("forests", None)])
)
def test_hiding_one_label_is_settled_as_by_brute_force(kind, threshold):
    model = PROVED[kind]().fit(ROWS, Y.astype(int))
    result = evaluated(model, threshold=threshold)
    probabilities = model.predict_proba(GRID)
    probabilities = probabilities[1][:, 1] if isinstance(probabilities, list) else probabilities[:, 1]
    assert_true_to(result, probabilities > threshold if threshold else model.predict(GRID)[:, 1] > 0)
    assert result.proved_accuracy == result.robust_accuracy


@pytest.mark.filterwarnings("ignore:Label .* is present in all")
@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (FOREST, Y),
        (RidgeClassifier(), Y),
        (ClassifierChain(LINEAR), Y),
        # Each of these two cuts its members' scores elsewhere than their own predict does.
        (OneVsRestClassifier(STRICT), Y),
        (OneVsRestClassifier(LINEAR), Y & [False, True, True]),
    ],
    ids=["forest", "ridge", "chain", "thresholds", "constant"],
)
def test_any_other_model_is_searched_and_never_proved(estimator, y):
    model = estimator.fit(ROWS, y.astype(int))
    with pytest.raises(HarnessError, match="exact cannot encode"):
        evaluated(model, y=y, multi_label=True)
    result = evaluated(model, "strongest:queries=200", y=y, multi_label=True)
    assert_true_to(result, model.predict(GRID)[:, 1] > 0)
    assert result.proved_accuracy == 0


@pytest.mark.parametrize("evade", [None, [0, 1]])
def test_a_goal_on_several_labels_is_refused(evade):
    with pytest.raises(HarnessError, match="a goal on several labels"):
        evaluated(PROVED["linear"]().fit(ROWS, Y.astype(int)), evade=evade)
