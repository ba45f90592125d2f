"""Classifiers of two classes whose `predict` cuts their score at a threshold of their own.

An attack needs only a margin that rises with the score and changes its sign with the answer, so the threshold itself
need not be known. Where it can be read, a note gives it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.behaviour import OWN_THRESHOLD

THRESHOLD_CLASSIFIERS = ("FixedThresholdClassifier", "TunedThresholdClassifierCV")


@dataclass(frozen=True)
class Rule:
    """The model gives one class where its score of that class is above a threshold."""

    threshold: float
    is_probability: bool
    is_of_second: bool = True
    includes_threshold: bool = False

    def of_class(self, scores: Any) -> Any:
        """Turn the second class's scores into those of this rule's class, or back."""
        return scores if self.is_of_second else self.is_probability - scores

    def holds(self, scores: NDArray[Any]) -> NDArray[Any]:
        compare = np.greater_equal if self.includes_threshold else np.greater
        return compare(self.of_class(scores), self.threshold)


def built_in_rule(estimator: Any) -> Rule | None:
    """Read the threshold of a last step that is one of scikit-learn's classifiers with one, or CatBoost's with one."""
    if hasattr(estimator, "get_probability_threshold"):
        threshold = estimator.get_probability_threshold()
        return Rule(threshold, True) if threshold != 0.5 and len(estimator.classes_) == 2 else None
    if any(base.__name__ in THRESHOLD_CLASSIFIERS for base in type(estimator).__mro__):
        return wrappers_rule(estimator)
    if hasattr(estimator, "steps"):
        return built_in_rule(estimator.steps[-1][1])
    inner = estimator.estimator if type(estimator).__name__ == "FrozenEstimator" else None
    inner = getattr(estimator, "best_estimator_", inner)
    return None if inner is None else built_in_rule(inner)


def wrappers_rule(wrapper: Any) -> Rule:
    """Read the rule of one of THRESHOLD_CLASSIFIERS."""
    is_tuned = hasattr(wrapper, "best_threshold_")
    is_probability = wrapper.response_method != "decision_function" and hasattr(wrapper, "predict_proba")
    threshold = wrapper.best_threshold_ if is_tuned else wrapper.threshold
    threshold = (0.5 if is_probability else 0.0) if isinstance(threshold, str) else float(threshold)
    # scikit-learn has no public way to a tuned classifier's positive class.
    positive = wrapper._curve_scorer._get_pos_label() if is_tuned else wrapper.pos_label
    is_of_second = bool(positive is None or positive == wrapper.classes_[1])
    return Rule(threshold, is_probability, is_of_second, includes_threshold=True)


def threshold_note(estimator: Any) -> str:
    if not (rule := built_in_rule(estimator)):
        return f"{OWN_THRESHOLD}, which cannot be read, so attacks see the scores behind that"
    score = "the probability of that" if rule.is_probability else "its score of that"
    limit = f"{'at least' if rule.includes_threshold else 'above'} {rule.threshold:.6g}"
    return f"{OWN_THRESHOLD}: it answers {estimator.classes_[int(rule.is_of_second)]} where {score} is {limit}"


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
