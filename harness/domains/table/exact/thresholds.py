"""Thresholds and calibration around a classifier of two classes, as a number to take from its second raw score.

The classifier's lead is its second raw score less its first. Its probability, and each calibration of that, only rises
or only falls with the lead. So a threshold on the last of them is followed back to a threshold on the lead.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.behaviour import OperatingPoint
from harness.domains.table.exact import classifiers
from harness.domains.table.exact.monotone import ANY_SCORE, Monotone, NoCrossing, isotonic_zone
from harness.domains.table.exact.pipelines import CALIBRATION, Parts, library_name
from harness.domains.table.exact.refusal import cannot_encode
from harness.domains.table.models.boosters import CatBoost, booster_in
from harness.models.loaders.thresholds import Rule, wrappers_rule

# Of a probability or a score in float32, and of a probability in float64, with room to spare.
ROUNDING, FINE_ROUNDING = 1e-6, 1e-10
# A score that is read back from float32 logits is this close, as a share of the largest.
READ_BACK = 1e-4
CALIBRATORS = {"sigmoid": "_SigmoidCalibration", "isotonic": "IsotonicRegression", "temperature": "_TemperatureScaling"}


@dataclass(frozen=True)
class Cut:
    value: float = 0
    # By how much the model's own comparison may differ from it.
    tolerance: float = 0


@dataclass(frozen=True)
class Sample:
    """Some rows, on which each step that is read must give what the model does."""

    # As the whole model gets them, and as its classifier does.
    rows: Any
    inputs: Any
    # The harness's own threshold, if there is one, and the score of each row that it is compared with.
    point: OperatingPoint | None = None
    scores: NDArray[Any] | None = None


def cut_of(parts: Parts, sample: Sample) -> Cut | None:
    """Return None for a model that gives the class with the highest raw score."""
    rule = Rule(sample.point.threshold, sample.point.is_probability) if sample.point else _own_rule(parts)
    if rule is None:
        return None
    name = type(parts.classifier).__name__
    raw_scores = classifiers.raw_scores(parts.classifier, sample.inputs)
    if raw_scores.shape[1] != 2:
        raise cannot_encode("a threshold or a calibration of more than two classes")
    response = _Response(parts, sample, np.diff(raw_scores)[:, 0], is_probability=rule.is_probability)
    if sample.scores is not None:
        rule = _oriented(rule, response.scores, sample.scores)
    try:
        return response.cut_at(rule)
    except NoCrossing as error:
        raise cannot_encode(
            f"a threshold of {rule.threshold:g}, which the score of this {name} never clearly crosses"
        ) from error


def _own_rule(parts: Parts) -> Rule | None:
    """Only the outermost wrapper decides. An inner threshold passes the scores on as they are."""
    if not parts.wrappers:
        booster = booster_in(parts.classifier)
        threshold = booster.model.get_probability_threshold() if isinstance(booster, CatBoost) else 0.5
        return None if threshold == 0.5 else Rule(threshold, True)
    wrapper = parts.wrappers[0]
    if library_name(wrapper) == CALIBRATION:
        return Rule(0.5, True)
    return wrappers_rule(wrapper)


def _oriented(rule: Rule, second: NDArray[Any], compared: NDArray[Any]) -> Rule:
    """Return the rule for the class whose scores the harness compares. A model may order its classes as it likes."""
    error = READ_BACK * (1 if rule.is_probability else abs(rule.threshold) + np.abs(second).max())
    rules = (Rule(rule.threshold, rule.is_probability, is_of_second) for is_of_second in (True, False))
    fitting = [each for each in rules if np.allclose(each.of_class(second), compared, 0, error)]
    if len(fitting) != 1:
        raise cannot_encode("a threshold on a score that is not that of one of two classes")
    return fitting[0]


class _Response:
    """The model's score of its second class, as steps from the classifier's lead."""

    def __init__(self, parts: Parts, sample: Sample, leads: NDArray[Any], *, is_probability: bool) -> None:
        classifier = parts.classifier
        self._calibrators = [_calibrator_of(each) for each in parts.wrappers[::-1] if library_name(each) == CALIBRATION]
        starts_as_probability = is_probability
        if self._calibrators:
            starts_as_probability = not hasattr(classifier, "decision_function")
        self._steps: list[Monotone] = []
        self.scores, self._rounding = leads, ROUNDING
        if starts_as_probability:
            link = classifiers.link_of(classifier)
            self.scores = classifiers.probabilities(classifier, sample.inputs)
            self._rounding = FINE_ROUNDING if self.scores.dtype == np.float64 else ROUNDING
            _require_alike(link(leads), self.scores, self._rounding, classifier)
            self._steps.append(Monotone(link))
        for calibrator in self._calibrators:
            takes_both = bool(self._steps) and library_name(calibrator) == CALIBRATORS["temperature"]
            step = Monotone(partial(_calibrated, calibrator, takes_both), (0, 1) if takes_both else ANY_SCORE)
            self.scores = step.function(self.scores)
            self._steps.append(step)
        if self._calibrators:
            if not is_probability:
                raise cannot_encode("a threshold on another score than the calibrated one")
            _require_alike(self.scores, parts.model.predict_proba(sample.rows)[:, 1], READ_BACK, parts.model)

    def cut_at(self, rule: Rule) -> Cut:
        steps: Sequence[Monotone] = self._steps
        zone = None
        if self._calibrators and library_name(self._calibrators[-1]) == CALIBRATORS["isotonic"]:
            zone = isotonic_zone(self._calibrators[-1], rule.holds)
        low, high = zone or (rule.of_class(rule.threshold),) * 2
        for step in reversed(steps[:-1] if zone else steps):
            low, high = step.inputs_between(low - self._rounding, high + self._rounding)
        # A step may round its input too. A lead that float32 cannot tell from the threshold is a tie.
        error = ROUNDING * max(abs(low), abs(high)) + float(np.finfo(np.float32).tiny)
        return Cut((low + high) / 2, (high - low) / 2 + error)


def _calibrator_of(wrapper: Any) -> Any:
    (fitted,) = wrapper.calibrated_classifiers_
    if len(fitted.calibrators) != 1 or library_name(fitted.calibrators[0]) != CALIBRATORS.get(fitted.method):
        raise cannot_encode(f"the calibration {fitted.method}")
    return fitted.calibrators[0]


def _calibrated(calibrator: Any, takes_both: bool, scores: NDArray[Any]) -> NDArray[Any]:
    """Return a calibrator's probability of the second class. One that `takes_both` gets a probability of each."""
    probabilities = calibrator.predict(np.column_stack([1 - scores, scores]) if takes_both else scores)
    return np.asarray(probabilities, np.float64).reshape(len(scores), -1)[:, -1]


def _require_alike(ours: NDArray[Any], its_own: NDArray[Any], error: float, model: Any) -> None:
    if not np.allclose(ours, its_own, 0, error):
        raise cannot_encode(f"this {type(model).__name__}, whose probabilities differ from those of its parts")
