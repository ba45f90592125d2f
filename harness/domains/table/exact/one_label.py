"""The part of a multi-label model that decides one label alone, as a classifier of two classes."""

from typing import Any

from harness.domains.table.exact.pipelines import library_name, parts_of
from harness.domains.table.exact.refusal import cannot_encode
from harness.models.loaders.thresholds import THRESHOLD_CLASSIFIERS

ONE_VS_REST, MULTI_OUTPUT = "OneVsRestClassifier", "MultiOutputClassifier"
SCOPE = f"Of multi-label models it takes {ONE_VS_REST} and {MULTI_OUTPUT}, with one label in evade."


def classifier_of_label(model: Any, labels: tuple[int, ...]) -> Any:
    """Return a pipeline whose second class is the one label that is evaded."""
    parts = parts_of(model)
    kind = library_name(parts.classifier)
    if len(labels) != 1:
        raise cannot_encode("a goal on several labels", SCOPE)
    if parts.wrappers or kind not in (ONE_VS_REST, MULTI_OUTPUT):
        raise cannot_encode(f"a multi-label {type(parts.classifier).__name__}", SCOPE)
    members = parts.classifier.estimators_
    member = members[labels[0]]
    if kind == ONE_VS_REST and not _decides_as_alone(member, members[0]):
        raise cannot_encode(f"a {ONE_VS_REST} that overrules the predict of its parts", f"Use {MULTI_OUTPUT}.")
    if list(member.classes_) != [0, 1]:
        raise cannot_encode("a label that was the same throughout training", SCOPE)
    from sklearn.pipeline import Pipeline

    return Pipeline([(str(index), step) for index, step in enumerate([*parts.steps, member])])


def _decides_as_alone(member: Any, first: Any) -> bool:
    """OneVsRestClassifier cuts each member's scores itself, where the kind of its first member suggests."""
    parts = parts_of(member)
    has_own_threshold = library_name(parts.classifier, "catboost") or any(
        library_name(wrapper) in THRESHOLD_CLASSIFIERS for wrapper in parts.wrappers
    )
    return not has_own_threshold and "_ConstantPredictor" not in map(library_name, (member, first))
