"""`evade`: the data as an attacker meets it who only wants one class to go unnoticed."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from harness.core.dataset import Dataset, Evasion, class_name
from harness.core.errors import HarnessError, suggest
from harness.core.names import EVADE_MARK
from harness.core.source import DataSource
from harness.domains.model_classes import same_name
from harness.domains.registry import domain_of

# The samples' labels, what is asked of them, and the classes' names.
_Evaded = tuple[NDArray[np.int64], Evasion, tuple[str, ...]]


def with_evasion(whole: Dataset, source: DataSource) -> Dataset:
    """Return `whole` with the classes that `source` evades. Several become one, under the label of the first."""
    classes = evaded_classes(source.evade, whole)
    names, split = _names(whole), whole.test
    words = tuple(class_name(names, label) for label in classes)
    labels, evasion, class_names = (_hiding_labels if split.label_sets else _leaving_classes)(whole, classes, words)
    test = replace(split, labels=labels, evasion=evasion)
    # The samples are the same, and may take long to hash.
    vars(test)["hash"] = split.hash
    return replace(
        whole,
        name=f"{whole.name}{EVADE_MARK}{'-'.join(words)}",
        source=source.model_copy(update={"evade": words}),
        class_names=class_names,
        read=lambda name: test if name == "test" else whole.train,
    )


def _hiding_labels(whole: Dataset, labels: tuple[int, ...], words: tuple[str, ...]) -> _Evaded:
    """Samples with all these labels are attacked, and those with none are harmless. Class 1 is having any."""
    assert whole.test.label_sets is not None
    has = whole.test.label_sets.members[:, labels]
    has_all, has_any = np.asarray(has.all(1)), np.asarray(has.any(1))
    if not has_all.any():
        raise HarnessError(
            f"{whole.name} has no sample with the label {' and '.join(words)}. Set evade to one that it has, or to "
            "a list of labels that come together."
        )
    name = " and ".join(words)
    return has_any.astype(np.int64), Evasion(labels, 1, has_all, ~has_any), (f"not {name}", name)


def _leaving_classes(whole: Dataset, classes: tuple[int, ...], words: tuple[str, ...]) -> _Evaded:
    names, split = _names(whole), whole.test
    attacked = np.isin(split.labels, classes)
    if not attacked.any():
        raise HarnessError(f"{whole.name} has no sample of the class {words[0]}. Set evade to one that it has.")
    if len(classes) >= whole.classes:
        raise HarnessError("evade lists every class, so no answer would be a success. List only those that you flag.")
    class_names = whole.class_names
    if len(classes) > 1:
        spelt = (class_name(names, label) for label in range(whole.classes))
        class_names = tuple(" or ".join(words) if label == classes[0] else name for label, name in enumerate(spelt))
    return np.where(attacked, classes[0], split.labels), Evasion(classes, classes[0], attacked, ~attacked), class_names


def evaded_classes(
    words: Sequence[str], dataset: Dataset, models_names: Callable[[], Sequence[str]] = tuple
) -> tuple[int, ...]:
    """Return the label of each class that is named or numbered. The model's names serve where the data has none."""
    names = _names(dataset)
    if not (names or all(word.isdecimal() for word in words)):
        names = tuple(models_names())
    return tuple(sorted({_label_of(word, names, dataset) for word in words}))


def spelt_for(dataset: Dataset, classes: Sequence[int]) -> tuple[str, ...]:
    """Return the value of `evade` that stands for these labels, whichever model is evaluated."""
    return tuple(class_name(_names(dataset), label) for label in classes)


def _names(dataset: Dataset) -> tuple[str, ...]:
    return dataset.output_names or domain_of(dataset.source).data.class_names(dataset.source)


def _label_of(word: str, names: Sequence[str], dataset: Dataset) -> int:
    """A name wins over a position, since classes may be called 1 and 2."""
    fitting = [label for label, name in enumerate(names) if name == word]
    fitting = fitting or [label for label, name in enumerate(names) if not word.isdecimal() and same_name(word, name)]
    if len(fitting) == 1:
        return fitting[0]
    if word.isdecimal() and int(word) < (len(names) if dataset.source.multi_label else dataset.classes):
        return int(word)
    choices = names or [str(label) for label in np.unique(dataset.test.labels)]
    kind = "label" if dataset.source.multi_label else "class"
    raise HarnessError(f"evade={word} names no {kind} of {dataset.name}. {suggest(word, choices)}")
