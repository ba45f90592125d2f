"""The categories that a fitted model knows, and which of its steps get the raw rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

# Where an estimator that wraps others keeps them. Each of those gets the wrapper's input.
WRAPPED = ("best_estimator_", "estimators_", "calibrated_classifiers_", "estimator_", "estimator", "_preprocessor")
LIBRARIES = ("sklearn", "xgboost", "lightgbm", "catboost")


@dataclass(frozen=True)
class Known:
    # None behind a step that may have changed the rows.
    column: str | None
    values: Sequence[Any]
    # Whether the model has an answer for any other value.
    tolerates_others: bool


@dataclass(frozen=True)
class Step:
    estimator: Any
    # The raw columns that it gets. None if it gets anything else.
    names: Sequence[str] | None

    @property
    def is_users_code(self) -> bool:
        library = type(self.estimator).__module__.partition(".")[0]
        return library not in LIBRARIES or getattr(self.estimator, "func", None) is not None


def steps_in(estimator: Any, names: Sequence[str] | None) -> Iterator[Step]:
    """The estimator, which gets the columns `names`, and all that are fitted within it."""
    if estimator is None or isinstance(estimator, str):
        return
    yield Step(estimator, names)
    if hasattr(estimator, "steps"):
        for _, inner in estimator.steps:
            yield from steps_in(inner, names)
            if inner not in (None, "passthrough") and not _keeps_categories(inner):
                names = None
    elif hasattr(estimator, "transformers_"):
        for _, inner, chosen in estimator.transformers_:
            yield from steps_in(inner, names and _chosen(inner, chosen, names))
    elif hasattr(estimator, "transformer_list"):
        for _, inner in estimator.transformer_list:
            yield from steps_in(inner, names)
    else:
        fields = getattr(estimator, "__dict__", {})
        wrapped: Any = next((fields[name] for name in WRAPPED if fields.get(name) is not None), [])
        # Bagging gives each of its members a sample of the columns.
        names = None if "estimators_features_" in fields else names
        for inner in wrapped if isinstance(wrapped, list) else [wrapped] if hasattr(wrapped, "get_params") else []:
            yield from steps_in(inner, names)


def dropped_columns(estimator: Any) -> set[str]:
    """Return the columns that a pipeline's first step drops. It does not ask for them, so no store need hold them."""
    name = type(estimator).__name__ if type(estimator).__module__.startswith("sklearn.") else None
    if name == "Pipeline":
        return dropped_columns(estimator.steps[0][1])
    if name != "ColumnTransformer" or not hasattr(estimator, "feature_names_in_"):
        return set()
    taken = estimator._transformer_to_input_indices
    read = {at for key, part, _ in estimator.transformers_ if part != "drop" for at in taken[key]}
    return {column for at, column in enumerate(estimator.feature_names_in_) if at not in read}


def known_to_encoders(steps: Sequence[Step]) -> Iterator[Known]:
    for step in steps:
        lists = getattr(step.estimator, "categories_", ())
        is_tolerant = getattr(step.estimator, "handle_unknown", "ignore") != "error"
        names = step.names if step.names and len(step.names) == len(lists) else [None] * len(lists)
        for name, values in zip(names, lists, strict=True):
            yield Known(name, values.tolist(), is_tolerant)


def _keeps_categories(step: Any) -> bool:
    return type(step).__name__ == "SimpleImputer"


def _chosen(transformer: Any, chosen: Any, names: Sequence[str]) -> list[str] | None:
    """The columns that a ColumnTransformer gives to one of its parts, by name or by position."""
    if hasattr(transformer, "feature_names_in_"):
        return list(transformer.feature_names_in_)
    is_listed = isinstance(chosen, list) and all(type(position) is int for position in chosen)
    return [names[position] for position in chosen] if is_listed else None
