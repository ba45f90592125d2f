"""Whether a model has met the categories that the data and the schema hold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from harness.core.errors import HarnessError, suggest
from harness.domains.table.features import Feature


@dataclass(frozen=True)
class Known:
    column: str
    values: Sequence[Any]
    # Whether the model has an answer for any other value.
    tolerates_others: bool


def known_to_encoders(step: Any, names: Sequence[str] | None = None) -> Iterator[Known]:
    """For the encoders of a scikit-learn pipeline whose columns can be traced to the raw rows."""
    names = getattr(step, "feature_names_in_", names)
    if hasattr(step, "steps"):
        for _, inner in step.steps:
            yield from known_to_encoders(inner, names)
            if type(inner).__name__ != "SimpleImputer":
                break
    elif hasattr(step, "transformers_"):
        for _, inner, _ in step.transformers_:
            yield from known_to_encoders(inner)
    elif names is not None and len(getattr(step, "categories_", ())) == len(names):
        is_tolerant = getattr(step, "handle_unknown", "ignore") != "error"
        for name, values in zip(names, step.categories_, strict=True):
            yield Known(name, values.tolist(), is_tolerant)


def checked_categories(known: Sequence[Known], features: Sequence[Feature]) -> tuple[str, ...]:
    """Notes on the categories that the model tolerates. One that it would fail on is an error."""
    by_name = {feature.name: feature for feature in features}
    notes = []
    for entry in known:
        feature = by_name.get(entry.column)
        if feature is None:
            continue
        if not feature.is_category:
            _require_every_number_known(entry, feature)
            continue
        unseen = [category for category in feature.categories if category not in entry.values]
        if not unseen:
            continue
        named = f"{', '.join(map(repr, unseen[:3]))}{' and more' if len(unseen) > 3 else ''} in {feature.name}"
        if not entry.tolerates_others:
            raise HarnessError(
                f"The model never saw the category {named}, and cannot take it. Correct or remove the rows that have "
                f"it, and take it out of the schema's values. {suggest(str(unseen[0]), map(str, entry.values))}"
            )
        notes.append(f"it never saw {named}, and treats that as unknown")
    return tuple(notes)


def _require_every_number_known(entry: Known, feature: Feature) -> None:
    if entry.tolerates_others or not feature.can_change:
        return
    is_small = feature.is_whole and feature.high - feature.low < len(entry.values)
    if not (is_small and set(range(int(feature.low), int(feature.high) + 1)) <= set(entry.values)):
        raise HarnessError(
            f"The model takes {feature.name} as a category, and would fail on a number between its values. Set its "
            "type to category in the schema."
        )
