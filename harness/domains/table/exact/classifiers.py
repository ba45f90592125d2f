"""The classifiers that are understood: each gives the class with the highest score, and the scores can be read."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit

from harness.attacks.proofs.network.graph import Network
from harness.domains.table.exact import perceptrons, trees
from harness.domains.table.exact.catboost_trees import from_catboost
from harness.domains.table.exact.monotone import Curve
from harness.domains.table.exact.pipelines import library_name
from harness.domains.table.exact.refusal import cannot_encode
from harness.domains.table.exact.trees import Forest
from harness.domains.table.models.boosters import CatBoost, LightGBM, XGBoost, booster_in

LINEAR_MODELS = (
    *("LogisticRegression", "LogisticRegressionCV", "RidgeClassifier", "RidgeClassifierCV", "LinearSVC"),
    *("SGDClassifier", "Perceptron", "PassiveAggressiveClassifier", "LinearDiscriminantAnalysis"),
)
VOTING = ("DecisionTreeClassifier", "ExtraTreeClassifier", "RandomForestClassifier", "ExtraTreesClassifier")
# With two classes, these have no probability that follows from the difference of their raw scores.
WITHOUT_LINK = ("binary:hinge", "multiclassova", "MultiClassOneVsAll")


def read(model: Any, inputs: Any) -> Forest | Network | NDArray[Any]:
    """Return the classifier's trees, its layers, or its weights shaped (input, class). It gets such `inputs`."""
    booster = booster_in(model)
    if isinstance(booster, XGBoost) and library_name(model, "xgboost"):
        if not math.isnan(getattr(model, "missing", math.nan)):
            raise cannot_encode("XGBoost with a number for `missing`")
        if getattr(model, "objective", None) == "binary:logitraw":
            raise cannot_encode("XGBClassifier with binary:logitraw")
        return trees.from_xgboost(booster, is_sparse=sparse.issparse(inputs))
    if isinstance(booster, LightGBM) and library_name(model, "lightgbm"):
        if any(key.startswith("pred") for key in booster.model.params):
            raise cannot_encode("LightGBM with settings for its predictions, such as pred_early_stop")
        # LightGBM makes float32 of an array that holds no floats. Its classifier first makes float64 of objects.
        is_rounded = hasattr(inputs, "dtype") and inputs.dtype.kind in ("iubO" if model is booster.model else "iub")
        return trees.from_lightgbm(booster, np.float32 if is_rounded else np.float64)
    if isinstance(booster, CatBoost) and library_name(model, "catboost"):
        return from_catboost(booster)
    match library_name(model):
        case name if name in VOTING:
            return trees.from_sklearn_forest(getattr(model, "estimators_", [model]))
        case "GradientBoostingClassifier":
            return trees.from_gradient_boosting(model)
        case "HistGradientBoostingClassifier":
            return trees.from_histogram_boosting(model)
        case perceptrons.PERCEPTRON:
            return perceptrons.from_perceptron(model)
        case name if name in LINEAR_MODELS:
            return _per_class(np.atleast_2d(model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_).T)
    raise cannot_encode(f"a {type(model).__name__}")


def intercepts(model: Any) -> NDArray[Any]:
    """Return a linear model's intercepts, one for each class."""
    count = len(model.classes_)
    return _per_class(np.full((1, count if count > 2 else 1), model.intercept_, np.float64))[0]


def raw_scores(model: Any, inputs: Any) -> NDArray[Any]:
    """Return the library's own scores, shaped (row, class)."""
    booster = booster_in(model)
    if booster and model is booster.model:
        scores = booster.raw_scores(inputs)
    elif booster:
        scores = model.predict(inputs, **{"output_margin" if isinstance(booster, XGBoost) else "raw_score": True})
    elif library_name(model) == perceptrons.PERCEPTRON:
        scores = perceptrons.raw_scores(model, inputs)
    elif hasattr(model, "decision_function"):
        scores = model.decision_function(inputs)
    else:
        scores = model.predict_proba(inputs) * len(getattr(model, "estimators_", [model]))
    return _per_class(np.asarray(scores, np.float64).reshape(inputs.shape[0], -1))


def probabilities(model: Any, inputs: Any) -> NDArray[Any]:
    """Return the library's own probability of the second of two classes."""
    booster = booster_in(model)
    given = booster.probabilities(inputs) if booster and model is booster.model else model.predict_proba(inputs)
    return np.asarray(given).reshape(inputs.shape[0], -1)[:, -1]


def link_of(model: Any) -> Curve:
    """Return that probability as a function of the second raw score less the first, for a model that `read` takes."""
    if library_name(model) in VOTING:
        count = len(getattr(model, "estimators_", [model]))
        return lambda leads: (leads / count + 1) / 2
    booster, loss = booster_in(model), getattr(model, "loss", None)
    if booster and booster.objective in WITHOUT_LINK:
        raise cannot_encode(f"a threshold on the probabilities of {booster.objective}")
    if loss == "modified_huber":
        return lambda leads: (leads.clip(-1, 1) + 1) / 2
    is_steep = loss == "exponential" or getattr(model, "multi_class", None) == "multinomial"
    slope = booster.slope if isinstance(booster, LightGBM) else 1 + is_steep
    return lambda leads: expit(slope * leads)


def _per_class(columns: NDArray[Any]) -> NDArray[Any]:
    """Return a column for each class. With two classes, a single column is that of the second."""
    return np.hstack([np.zeros_like(columns), columns]) if columns.shape[1] == 1 else columns
