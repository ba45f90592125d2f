"""scikit-learn classifiers and pipelines, as black boxes. A prediction is that of `predict`, or of a threshold."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.core.behaviour import Behaviour
from harness.core.errors import HarnessError
from harness.core.names import tidy_cell
from harness.core.origin import Interface
from harness.models.answers import returns_names
from harness.models.loaders.functions import as_tensor
from harness.models.loaders.label_estimators import (
    SEVERAL_LABELS,
    has_other_targets,
    has_several_labels,
    predicted,
    with_label_scores,
)
from harness.models.loaders.thresholds import behind_threshold, built_in_rule, fit_a_threshold, threshold_note
from harness.models.network import Network, Samples

# The methods that give scores, in order of preference, by what `model.returns` calls their results.
SCORE_METHODS = {"logits": "decision_function", "probabilities": "predict_proba"}
# The predicted class leads by at least this share, which float32 can still tell.
LEAD = 1e-5


def is_estimator(model: Any) -> bool:
    """Recognise an estimator without importing scikit-learn. One that can be called is used as a function."""
    base = sys.modules.get("sklearn.base")
    return base is not None and isinstance(model, base.BaseEstimator) and not callable(model)


def from_estimator(
    estimator: Any,
    for_python: Callable[[Tensor], Any],
    output: int | str | None,
    *,
    is_prepared: bool = False,
    **declared: Any,
) -> Network:
    """With `is_prepared`, the estimator takes what `for_python` gives. Otherwise arrays get its shape and names."""
    _require_fitted_classifier(estimator)
    if output is not None:
        raise HarnessError("model.output does not apply to a scikit-learn classifier. Leave it out.")
    features = for_python if is_prepared else partial(_features, estimator, for_python)
    network = Network(
        framework="python",
        function=lambda batch: as_tensor(predicted(estimator, features(batch))),
        input_types=(torch.float64, torch.float32),
        usual_layout="flat",
        model=estimator,
        multi_label=has_several_labels(estimator),
        **declared,
    )
    return replace(network, for_data=partial(_for_data, network, features))


def label_names(estimator: Any) -> tuple[str, ...]:
    """Return the estimator's classes, unless they are whole numbers from 0 up, which stand for themselves."""
    _require_fitted_classifier(estimator)
    names = () if has_several_labels(estimator) else _class_texts(estimator)
    return () if all(name.isdecimal() for name in names) else names


def _require_fitted_classifier(estimator: Any) -> None:
    name = type(estimator).__name__
    # CatBoost's classifier needs no scikit-learn.
    is_catboost = any(base.__name__ == "CatBoostClassifier" for base in type(estimator).__mro__)
    if not (is_catboost or sys.modules["sklearn.base"].is_classifier(estimator)):
        raise HarnessError(f"This {name} is not a classifier. Give one, or a pipeline that ends in one.")
    classes = getattr(estimator, "classes_", None)
    if classes is None:
        raise HarnessError(f"This {name} is not fitted. Call its fit method first.")
    if len(classes) < 2 or has_other_targets(estimator):
        raise HarnessError(
            f"This {name} has one class or several targets. Fit it to one target of two or more classes, or to a "
            "0/1 matrix of labels."
        )


def _class_texts(estimator: Any) -> tuple[str, ...]:
    """Spelt as the labels of data are."""
    labels = np.asarray(estimator.classes_).tolist()
    return tuple(tidy_cell(label) if isinstance(label, str) else str(int(label)) for label in labels)


def _features(estimator: Any, for_python: Callable[[Tensor], Any], batch: Tensor) -> Any:
    """Flatten each sample in the order of `model.layout`, unless the estimator was fitted on another shape."""
    array = for_python(batch)
    if not isinstance(array, np.ndarray) or array[0].size != getattr(estimator, "n_features_in_", None):
        return array
    rows = array.reshape(len(array), -1)
    if hasattr(estimator, "feature_names_in_"):
        import pandas

        return pandas.DataFrame(rows, columns=estimator.feature_names_in_)
    return rows


def _for_data(
    network: Network,
    features: Callable[[Tensor], Any],
    tensors: Sequence[Tensor],
    samples: Samples,
    interface: Interface,
) -> Network:
    """Return the network with scores in the labels' order if some agree with `predict`, and otherwise with labels."""
    if interface.multi_label:
        return with_label_scores(network, features, tensors[0], interface)
    estimator = network.model
    batches = [features(tensor) for tensor in tensors]
    answers = np.concatenate([_answers(estimator, batch) for batch in batches])
    cut = _scores_to_cut(estimator, interface) if interface.has_threshold else None
    if cut:
        # A margin does not saturate, so it guides an attack where the probability is 1.
        has_margins = not interface.returns and _has_a_margin_per_class(estimator, batches[0])
        returns, has_own_threshold = "logits" if has_margins else cut, False
    else:
        returns, has_own_threshold = _usable_scores(estimator, batches, answers, samples.known, interface.returns)
    method = SCORE_METHODS.get(returns, "predict")
    network = replace(network, for_data=None, interface=Interface.model_validate({"returns": returns}))
    if returns == "labels":
        return network
    columns, outputs, names = _columns(_class_texts(estimator), answers, samples)

    def second_class(tensor: Tensor) -> Tensor:
        return torch.from_numpy(np.diff(_scores(estimator, method, features(tensor))[:, np.argsort(columns)]))

    def probabilities(tensor: Tensor) -> Tensor:
        placed = np.zeros((len(tensor), outputs))
        placed[:, columns] = _scores(estimator, "predict_proba", features(tensor))
        return torch.from_numpy(placed)

    def function(tensor: Tensor) -> Tensor:
        batch = features(tensor)
        scores = _scores(estimator, method, batch)
        if not cut:
            answers = _answers(estimator, batch)
            scores = _led_by(behind_threshold(scores, answers, returns) if has_own_threshold else scores, answers)
        if returns == "probabilities":
            scores /= scores.sum(1, keepdims=True)
        # A class that it never saw in training is ruled out.
        placed = np.full((len(scores), outputs), 0 if returns == "probabilities" else -np.inf, float)
        placed[:, columns] = scores
        return torch.from_numpy(placed)

    has_probabilities = hasattr(estimator, "predict_proba")
    if cut and len(columns) == 2 < outputs:
        # With labels such as 1 and 2, the threshold is on the second, as it is with 0 and 1.
        sides = tuple(sorted(columns).index(label) if label in columns else 2 for label in range(outputs))
        flagged = () if interface.classes else (max(columns),)
        network = replace(network, sides=sides, interface=network.interface.model_copy(update={"flagged": flagged}))
    return replace(
        network,
        function=second_class if cut == "logits" else function,
        class_names=names,
        probabilities=probabilities if has_probabilities else None,
        has_probabilities=has_probabilities,
        notes=(threshold_note(estimator), *network.notes) if has_own_threshold else network.notes,
    )


def _scores_to_cut(estimator: Any, interface: Interface) -> str:
    """Choose the scores for a threshold. They decide, so they need not agree with `predict`."""
    returns = interface.returns or ("probabilities" if hasattr(estimator, "predict_proba") else "logits")
    if not hasattr(estimator, SCORE_METHODS.get(returns, "")):
        raise HarnessError(f"A threshold needs scores, and this classifier gives no {returns} to cut. Leave it out.")
    if returns == "logits" and len(estimator.classes_) > 2:
        raise HarnessError("With more than two classes, a threshold needs predict_proba. Leave it out.")
    if returns == "probabilities":
        require_a_probability(interface.threshold)
    return returns


def _has_a_margin_per_class(estimator: Any, batch: Any) -> bool:
    method = SCORE_METHODS["logits"]
    return hasattr(estimator, method) and _scores(estimator, method, batch).shape[1] == len(estimator.classes_)


def require_a_probability(threshold: float | None) -> None:
    if threshold is not None and not 0 < threshold < 1:
        raise HarnessError(
            f"model.threshold is a probability for this model, so it cannot be {threshold:g}. For a threshold on its "
            "raw score, add model.returns=logits."
        )


def _usable_scores(
    estimator: Any, batches: Sequence[Any], answers: NDArray[Any], known: Behaviour | None, asked: str | None
) -> tuple[str, bool]:
    """A key of SCORE_METHODS, or "labels"; and whether `predict` cuts those scores at a threshold of its own."""
    if asked == "labels" or (known and known.access == "labels"):
        return "labels", False
    is_cut = bool(built_in_rule(estimator) or (known and known.own_threshold))
    with_a_threshold = []
    for returns, method in SCORE_METHODS.items():
        if asked not in (None, returns) or not hasattr(estimator, method):
            continue
        if known and known.from_probabilities != (returns == "probabilities"):
            continue
        scores = np.concatenate([_scores(estimator, method, batch) for batch in batches])
        if scores.shape != (len(answers), len(estimator.classes_)):
            continue
        if known or is_cut or (scores[np.arange(len(answers)), answers] == scores.max(1)).all():
            return returns, is_cut
        if scores.shape[1] == 2 and fit_a_threshold(scores, answers):
            with_a_threshold.append(returns)
    if with_a_threshold:
        return with_a_threshold[0], True
    if asked:
        raise HarnessError(
            f"model.returns={asked} needs a {SCORE_METHODS[asked]} that agrees with predict. Leave it out."
        )
    return "labels", False


def _answers(estimator: Any, batch: Any) -> NDArray[Any]:
    """The position in `classes_` of each prediction. A pipeline may change its input in place, so it gets a copy."""
    predictions = np.asarray(predicted(estimator, batch.copy()))
    if predictions.size != len(batch):
        raise HarnessError(SEVERAL_LABELS)
    positions = {label: position for position, label in enumerate(np.asarray(estimator.classes_).tolist())}
    return np.array([positions[label] for label in predictions.ravel().tolist()])


def _scores(estimator: Any, method: str, batch: Any) -> NDArray[Any]:
    scores = np.array(getattr(estimator, method)(batch.copy()), float).reshape(len(batch), -1)
    # With two classes, decision_function gives the score of the second.
    return np.hstack([-scores / 2, scores / 2]) if scores.shape[1] == 1 else scores


def _led_by(scores: NDArray[Any], answers: NDArray[Any]) -> NDArray[Any]:
    """The scores with each answer on top. Near a boundary, `predict` may break a tie or vote in its own way."""
    rows = np.arange(len(scores))
    answer_scores = scores[rows, answers]
    scores[rows, answers] = -np.inf
    runner_up = scores.max(1)
    size = np.abs(np.nan_to_num(runner_up))
    # A lead that float32 can tell stays as it is, or tiny scores would all become alike.
    is_clear = answer_scores > runner_up + LEAD * size + np.finfo(np.float32).tiny
    scores[rows, answers] = np.where(is_clear, answer_scores, np.maximum(answer_scores, runner_up + LEAD * (1 + size)))
    return scores


def _columns(texts: tuple[str, ...], answers: NDArray[Any], samples: Samples) -> tuple[list[int], int, tuple[str, ...]]:
    """The data's label for each of the estimator's classes, the number of outputs, and the outputs' names."""
    names = samples.known.class_names if samples.known else samples.class_names
    are_numbers = all(text.isdecimal() for text in texts)
    by_name = set(texts) <= set(names)
    if by_name and are_numbers and not samples.known and max(map(int, texts)) < len(names):
        # Names such as 0, 1, 10, 2 could be positions as well.
        by_name = returns_names([texts[answer] for answer in answers], samples.labels, names)
    if by_name:
        return [names.index(text) for text in texts], len(names), names
    if not are_numbers:
        return list(range(len(texts))), len(texts), texts
    labels = [int(text) for text in texts]
    outputs = samples.known.outputs if samples.known else len(names)
    if outputs == len(labels) <= max(labels):
        # The user has given names to classes such as 1 and 2, in their order.
        return list(range(len(labels))), len(labels), ()
    outputs = samples.known.outputs if samples.known else max(samples.classes, max(labels) + 1)
    return labels, outputs, ()
