"""Classifiers of two classes whose `predict` cuts their score at a threshold of their own.

An attack needs only a margin that rises with the score and changes its sign with the answer, so the threshold itself
need not be known.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

THRESHOLD_NOTE = "it predicts by a threshold of its own, so attacks see the scores behind that"
THRESHOLD_CLASSIFIERS = ("FixedThresholdClassifier", "TunedThresholdClassifierCV")


def ends_in_a_threshold(estimator: Any) -> bool:
    """Whether its last step is one of scikit-learn's classifiers with a threshold, or CatBoost's with one."""
    if hasattr(estimator, "get_probability_threshold"):
        return estimator.get_probability_threshold() != 0.5 and len(estimator.classes_) == 2
    if any(base.__name__ in THRESHOLD_CLASSIFIERS for base in type(estimator).__mro__):
        return True
    if hasattr(estimator, "steps"):
        return ends_in_a_threshold(estimator.steps[-1][1])
    inner = estimator.estimator if type(estimator).__name__ == "FrozenEstimator" else None
    inner = getattr(estimator, "best_estimator_", inner)
    return inner is not None and ends_in_a_threshold(inner)


def fit_a_threshold(scores: NDArray[Any], answers: NDArray[Any]) -> bool:
    """Whether some threshold on these scores of two classes gives these answers."""
    leads = scores[:, 1] - scores[:, 0]
    return bool(leads[answers == 0].max(initial=-np.inf) < leads[answers == 1].min(initial=np.inf))


def behind_threshold(scores: NDArray[Any], answers: NDArray[Any], returns: str) -> NDArray[Any]:
    """Scores in the same order as these, of which the answer's is the higher."""
    if returns == "probabilities":
        return (scores + np.eye(2)[answers]) / 2
    signs = 2.0 * answers - 1
    # It is positive and rises throughout, and neither overflows nor flattens.
    leads = np.exp(np.arcsinh(signs * (scores[:, 1] - scores[:, 0])))
    return np.stack([-signs * leads / 2, signs * leads / 2], 1)
