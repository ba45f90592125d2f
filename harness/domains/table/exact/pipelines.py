"""Following each feature through a model's preprocessing. Only steps whose every effect is known are taken."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from harness.domains.table.exact.refusal import cannot_encode
from harness.models.loaders.thresholds import THRESHOLD_CLASSIFIERS

SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
ENCODERS = ("OneHotEncoder", "OrdinalEncoder", "TargetEncoder")
SELECTORS = ("VarianceThreshold", "SelectKBest", "SelectPercentile", "SelectFromModel", "RFE", "RFECV")
SEARCHES = ("GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV")
CALIBRATION = "CalibratedClassifierCV"


@dataclass(frozen=True)
class Source:
    """One column, as a function of the one feature that it depends on.

    Between the feature's `special` values, a column of a number only rises or only falls, and is a straight line
    unless it is clipped.
    """

    feature: int
    # Whether it still holds the feature's own values.
    is_raw: bool = True
    is_clipped: bool = False
    is_encoded: bool = False
    # Those that a step looks up. None if it looks up values that other steps have changed.
    special: frozenset[float] | None = frozenset()

    def looked_up(self, values: Sequence[Any]) -> "Source":
        numbers = {float(value) for value in values if isinstance(value, Real | np.bool_) and value == value}
        if not numbers or self.is_encoded:
            return self
        return replace(self, special=self.special | numbers if self.is_raw and self.special is not None else None)


def library_name(part: Any, library: str = "sklearn") -> str | None:
    """None for a subclass of the user's, or an object with a method of the user's, which may do anything."""
    is_plain = type(part).__module__.partition(".")[0] == library and not (
        {"transform", "predict", "predict_proba", "decision_function"} & vars(part).keys()
    )
    return type(part).__name__ if is_plain else None


@dataclass(frozen=True)
class Parts:
    model: Any
    # The steps that transform.
    steps: Sequence[Any]
    classifier: Any
    # The thresholds and calibrations around the classifier, from the outside in.
    wrappers: Sequence[Any] = ()


def parts_of(model: Any) -> Parts:
    steps: list[Any] = []
    wrappers = []
    inner = model
    while True:
        name = library_name(inner)
        if name in SEARCHES:
            inner = inner.best_estimator_
        elif name == "FrozenEstimator":
            inner = inner.estimator
        elif name in THRESHOLD_CLASSIFIERS:
            wrappers.append(inner)
            inner = getattr(inner, "estimator_", inner.estimator)
        elif name == CALIBRATION:
            if len(inner.calibrated_classifiers_) > 1:
                raise cannot_encode(
                    "the mean of several calibrated folds", "Calibrate with ensemble=False, or a FrozenEstimator."
                )
            wrappers.append(inner)
            inner = inner.calibrated_classifiers_[0].estimator
        elif name == "Pipeline":
            *first, inner = (step for _, step in inner.steps)
            steps += [step for step in first if step not in (None, "passthrough")]
        else:
            return Parts(model, steps, inner, wrappers)


def through(steps: Sequence[Any], sources: list[Source]) -> list[Source]:
    """Return the columns that leave these steps, given those that enter."""
    for step in steps:
        sources = _outputs(step, sources)
    return sources


def _outputs(step: Any, sources: list[Source]) -> list[Source]:
    if step in (None, "passthrough"):
        return sources
    if step == "drop" or not sources:
        return []
    match name := library_name(step):
        case "Pipeline":
            return through([part for _, part in step.steps], sources)
        case "FunctionTransformer" if step.func is None:
            return sources
        case "ColumnTransformer":
            # scikit-learn has no public form of these. What is read here is checked against the model's scores.
            taken = step._transformer_to_input_indices
            return _joined(
                step, [(key, part, [sources[at] for at in taken[key]]) for key, part, _ in step.transformers_]
            )
        case "FeatureUnion":
            return _joined(step, [(key, part, sources) for key, part in step.transformer_list])
        case "SimpleImputer":
            # It drops a column that had only gaps in training.
            is_kept = [step.keep_empty_features or filler == filler for filler in step.statistics_]
            filled = [
                source.looked_up([step.missing_values]) for source, kept in zip(sources, is_kept, strict=True) if kept
            ]
            return filled + (_outputs(step.indicator_, sources) if step.add_indicator else [])
        case "MissingIndicator":
            return [replace(sources[at].looked_up([step.missing_values]), is_raw=False) for at in step.features_]
        case _ if name in SELECTORS:
            return [sources[at] for at in step.get_support(indices=True)]
        case _ if name in SCALERS:
            clips = getattr(step, "clip", False)
            return [replace(source, is_raw=False, is_clipped=source.is_clipped or clips) for source in sources]
        case _ if name in ENCODERS:
            return [
                replace(source.looked_up(categories), is_raw=False, is_encoded=True)
                for source, categories, width in zip(sources, step.categories_, _widths(step), strict=True)
                for _ in range(width)
            ]
    raise cannot_encode(f"the step {type(step).__name__}")


def _joined(step: Any, parts: Sequence[tuple[str, Any, list[Source]]]) -> list[Source]:
    weighted = step.transformer_weights or {}
    return [
        replace(source, is_raw=False) if key in weighted else source
        for key, part, sources in parts
        for source in _outputs(part, sources)
    ]


def _widths(encoder: Any) -> list[int]:
    """Return how many columns the step makes of each."""
    if library_name(encoder) == "OneHotEncoder":
        return encoder._n_features_outs
    width = len(encoder.classes_) if getattr(encoder, "target_type_", None) == "multiclass" else 1
    return [width] * len(encoder.categories_)
