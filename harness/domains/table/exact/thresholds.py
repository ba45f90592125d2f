"""scikit-learn's classifiers with a threshold, as a number to take from the second class's raw score."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from harness.domains.table.exact import classifiers
from harness.domains.table.exact.refusal import cannot_encode

# Of a probability or a score in float32, with room to spare.
ROUNDING = 1e-6


@dataclass(frozen=True)
class Cut:
    value: float = 0
    # By how much the model's own comparison may differ from it.
    tolerance: float = 0


def cut_of(wrapper: Any, classifier: Any, inputs: Any, *, votes: bool) -> Cut:
    """`inputs` are some that the classifier gets, and `votes` says if its raw scores are sums of probabilities."""
    is_tuned = hasattr(wrapper, "best_threshold_")
    has_probability = wrapper.response_method != "decision_function" and hasattr(classifier, "predict_proba")
    threshold = wrapper.best_threshold_ if is_tuned else wrapper.threshold
    threshold = (0.5 if has_probability else 0.0) if isinstance(threshold, str) else float(threshold)
    # scikit-learn has no public way to a tuned classifier's positive class.
    positive = wrapper._curve_scorer._get_pos_label() if is_tuned else wrapper.pos_label
    sign = 1 if positive is None or positive == wrapper.classes_[1] else -1
    if not has_probability:
        return Cut(sign * threshold, ROUNDING * abs(threshold))
    if votes:
        trees = len(getattr(classifier, "estimators_", [classifier]))
        return Cut(sign * trees * (2 * threshold - 1), ROUNDING * trees)
    if not (100 * ROUNDING < threshold < 1 - 100 * ROUNDING and _has_a_plain_sigmoid(classifier, inputs)):
        raise cannot_encode(f"a threshold of {threshold:g} on the probability of this {type(classifier).__name__}")
    return Cut(sign * float(logit(threshold)), ROUNDING / (threshold * (1 - threshold)))


def _has_a_plain_sigmoid(classifier: Any, inputs: Any) -> bool:
    """Some of the understood classifiers have a steeper one, or a line. Only a middling score tells those apart."""
    leads = np.diff(classifiers.raw_scores(classifier, inputs))[:, 0]
    is_telling = (np.abs(leads) > 0.05) & (np.abs(leads) < 5)
    return bool(is_telling.any()) and np.allclose(classifier.predict_proba(inputs)[:, 1], expit(leads), 0, ROUNDING)
