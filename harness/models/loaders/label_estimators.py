"""scikit-learn classifiers that were fitted to a 0/1 matrix. Without a threshold, `predict` gives the labels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.core.errors import HarnessError
from harness.core.origin import Interface
from harness.models.network import Network

SEVERAL_LABELS = "The classifier predicts several labels per sample. Set model.multi_label=true."
# The margin of a label that was the same throughout training. No attack is to spend its queries on that.
CONSTANT_MARGIN = 1e4


def has_several_labels(estimator: Any) -> bool:
    """Return whether its attributes show a multi-label classifier. Those of some, such as a perceptron, do not."""
    return _has_classes_per_target(estimator) or getattr(last_step(estimator), "multilabel_", False) is True


def has_other_targets(estimator: Any) -> bool:
    """Return whether it has several targets, and one of them has other classes than 0 and 1."""
    return _has_classes_per_target(estimator) and not all(set(each) <= {0, 1} for each in estimator.classes_)


def last_step(estimator: Any) -> Any:
    while hasattr(estimator, "steps") or hasattr(estimator, "best_estimator_"):
        estimator = estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator.best_estimator_
    return estimator


def predicted(estimator: Any, batch: Any) -> Any:
    """An estimator that was fitted to a sparse matrix of labels predicts one."""
    answers = estimator.predict(batch)
    return answers.toarray() if hasattr(answers, "toarray") else answers


def with_label_scores(network: Network, features: Callable[[Tensor], Any], first: Tensor, asked: Interface) -> Network:
    """Return the network with a score for each label, if the classifier has any. `first` is a batch to try it on."""
    estimator = network.model
    if np.ndim(predicted(estimator, features(first))) < 2:
        raise HarnessError(
            "The classifier predicts one class per sample. Leave model.multi_label out, or fit it to a 0/1 matrix."
        )
    # A margin does not saturate, but a threshold is a probability where there is one.
    methods = {"logits": "decision_function", "probabilities": "predict_proba"}
    usable = [kind for kind, method in methods.items() if hasattr(estimator, method) and asked.returns in (None, kind)]
    if asked.returns in methods and not usable:
        raise HarnessError(f"model.returns={asked.returns} needs a {methods[asked.returns]}. Leave it out.")
    returns = usable[-1 if asked.has_threshold else 0] if usable else "labels"
    scores = {"logits": _margins, "probabilities": _probabilities, "labels": predicted}[returns]

    def asking(method: Callable[[Any, Any], Any]) -> Callable[[Tensor], Tensor]:
        return lambda batch: torch.from_numpy(np.array(method(estimator, features(batch)), float))

    return replace(
        network,
        function=asking(scores),
        decisions=asking(predicted),
        has_probabilities=returns == "probabilities",
        interface=Interface.model_validate({"returns": returns}),
        for_data=None,
    )


def _has_classes_per_target(estimator: Any) -> bool:
    classes = getattr(estimator, "classes_", None)
    return classes is not None and len(classes) > 0 and np.ndim(classes[0]) > 0


def _margins(estimator: Any, batch: Any) -> NDArray[Any]:
    margins = np.array(estimator.decision_function(batch), float)
    for label, part in enumerate(getattr(last_step(estimator), "estimators_", ())):
        if type(part).__name__ == "_ConstantPredictor":
            margins[:, label] = np.where(margins[:, label] > 0, CONSTANT_MARGIN, -CONSTANT_MARGIN)
    return margins


def _probabilities(estimator: Any, batch: Any) -> Any:
    """Forests and MultiOutputClassifier give a matrix for each label, with a column for each value that they saw."""
    given = estimator.predict_proba(batch)
    if not isinstance(given, list):
        return given.toarray() if hasattr(given, "toarray") else given
    pairs = zip(given, estimator.classes_, strict=True)
    return np.column_stack([matrix[:, np.asarray(classes) == 1].sum(1) for matrix, classes in pairs])
