"""`evade`: the data as an attacker meets it who only wants one class to go unnoticed."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from harness.core.dataset import Dataset, Evasion, class_name
from harness.core.errors import HarnessError, suggest
from harness.core.source import DataSource
from harness.domains.model_classes import same_name
from harness.domains.registry import domain_of


def with_evasion(whole: Dataset, source: DataSource) -> Dataset:
    """Return `whole` with the classes that `source` evades. Several become one, under the label of the first."""
    classes = evaded_classes(source.evade, whole)
    names, split = _names(whole), whole.test
    words = tuple(class_name(names, label) for label in classes)
    attacked = np.isin(split.labels, classes)
    if not attacked.any():
        raise HarnessError(f"{whole.name} has no sample of the class {words[0]}. Set evade to one that it has.")
    if len(classes) >= whole.classes:
        raise HarnessError("evade lists every class, so no answer would be a success. List only those that you flag.")
    class_names = whole.class_names
    if len(classes) > 1:
        spelt = (class_name(names, label) for label in range(whole.classes))
        class_names = tuple(" or ".join(words) if label == classes[0] else name for label, name in enumerate(spelt))
    evasion = Evasion(classes, classes[0], attacked, ~attacked)
    test = replace(split, labels=np.where(attacked, classes[0], split.labels), evasion=evasion)
    # The samples are the same, and may take long to hash.
    vars(test)["hash"] = split.hash
    return replace(
        whole,
        name=f"{whole.name}+evade-{'-'.join(words)}",
        source=source.model_copy(update={"evade": words}),
        class_names=class_names,
        read=lambda name: test if name == "test" else whole.train,
    )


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
    return dataset.class_names or domain_of(dataset.source).data.class_names(dataset.source)


def _label_of(word: str, names: Sequence[str], dataset: Dataset) -> int:
    """A name wins over a position, since classes may be called 1 and 2."""
    fitting = [label for label, name in enumerate(names) if name == word]
    fitting = fitting or [label for label, name in enumerate(names) if not word.isdecimal() and same_name(word, name)]
    if len(fitting) == 1:
        return fitting[0]
    if word.isdecimal() and int(word) < dataset.classes:
        return int(word)
    choices = names or [str(label) for label in np.unique(dataset.test.labels)]
    raise HarnessError(f"evade={word} names no class of {dataset.name}. {suggest(word, choices)}")
