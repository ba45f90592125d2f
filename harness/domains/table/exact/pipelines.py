"""Splitting a model into its preprocessing and its classifier, and refusing steps that mix features."""

from typing import Any

from harness.domains.table.exact.refusal import cannot_encode

# Each output of these depends on one input, and for a number is a straight line or is checked to be one.
ONE_TO_ONE = (
    *("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler"),
    *("OneHotEncoder", "OrdinalEncoder", "TargetEncoder", "SimpleImputer", "MissingIndicator"),
    *("VarianceThreshold", "SelectKBest", "SelectPercentile", "SelectFromModel", "RFE", "RFECV"),
)


def sklearn_name(step: Any) -> str | None:
    """None for a subclass of the user's, which may do anything."""
    return type(step).__name__ if type(step).__module__.startswith("sklearn.") else None


def split_pipeline(model: Any) -> tuple[list[Any], Any]:
    """The steps that transform, and the last one."""
    if sklearn_name(model) != "Pipeline":
        return [], model
    *steps, last = (step for _, step in model.steps)
    steps = [step for step in steps if step not in (None, "passthrough")]
    for step in steps:
        _require_one_to_one(step)
    inner_steps, classifier = split_pipeline(getattr(last, "best_estimator_", last))
    return steps + inner_steps, classifier


def _require_one_to_one(step: Any) -> None:
    name = sklearn_name(step)
    if name == "Pipeline":
        parts = [part for _, part in step.steps]
    elif name == "ColumnTransformer":
        parts = [part for _, part, _ in step.transformers_]
    elif name == "FeatureUnion":
        parts = [part for _, part in step.transformer_list]
    elif name in ONE_TO_ONE or (name == "FunctionTransformer" and step.func is None):
        return
    else:
        raise cannot_encode(f"the step {type(step).__name__}")
    for part in parts:
        if part not in (None, "passthrough", "drop"):
            _require_one_to_one(part)
