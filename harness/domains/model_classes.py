"""Matching labels that are names to the names that a model has for its outputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.names import plain_word
from harness.core.source import DataSource
from harness.domains.class_names import SORTED, whole_number
from harness.domains.labels import MULTI_LABEL_HINT
from harness.protocol.opening import ModelAtHand

SHORT_NAMES = {"neg": "negative", "pos": "positive", "neu": "neutral"}


@dataclass(frozen=True)
class ModelClasses:
    """What a model says about its classes. None stands for what is unknown until the model has run."""

    names: tuple[str, ...] = ()
    outputs: int | None = None
    # 1 if the model takes single texts, and 2 if it takes pairs.
    parts: int | None = None

    @classmethod
    def of(cls, model: ModelAtHand) -> Self:
        if stored := model.stored:
            # A model that returns labels has one more output, for any other answer, and so has a multi-label one.
            extra = stored.access == "labels" or stored.multi_label is not None
            return cls(stored.class_names, stored.outputs - extra, stored.shape[0])
        if model.network is None:
            return cls()
        # These import torch, which comparisons do without.
        from harness.models.classifier import Reader
        from harness.models.outputs import class_column

        network = model.network()
        reader = network.reader or Reader()
        names = reader.class_names or network.class_names
        if not (kept := model.interface.classes):
            return cls(names, reader.outputs, reader.parts)
        if names:
            names = tuple(names[class_column(name, names, len(names))] for name in kept)
        return cls(names, len(kept), reader.parts)


@dataclass(frozen=True, eq=False)
class Labelled(Dataset):
    # Whether the labels are names whose order the user has not given, so that the model's own names decide.
    needs_order: bool = False


def are_names(labels: Iterable[str]) -> bool:
    return all(whole_number(label) is None for label in set(labels))


def ordered_for(model: ModelAtHand, dataset: Dataset, *, has_usual_order: bool = False) -> DataSource:
    """Return the dataset's source, with classes in the order of the model's names where the labels are names."""
    source = dataset.source
    if source.multi_label:
        return _with_label_order(model, dataset)
    if not (isinstance(dataset, Labelled) and dataset.needs_order):
        return source
    names = ModelClasses.of(model).names
    if ordered := _in_model_order(dataset.class_names, names):
        return source.model_copy(update={"classes": ordered})
    if has_usual_order:
        return source
    title = source.path or "the data"
    labels = dataset.class_names
    if model.network and model.network().multi_label and model.interface.multi_label is None:
        raise HarnessError("The model gives a sample several labels. Set model.multi_label=true.")
    hint = f" {MULTI_LABEL_HINT}" if any(set(label) & set(",;|") for label in labels) else ""
    strangers = [label for label in labels if not any(same_name(label, name) for name in names)]
    if 0 < len(strangers) < len(labels) and len(labels) > len(names):
        raise HarnessError(
            f"{title} has the label {strangers[0]}, and the model's classes are only {', '.join(names[:10])}. "
            f"Remove those samples.{hint}"
        )
    example = ",".join(labels if 2 <= len(labels) <= 3 else [*labels[:3], "..."])
    known = (
        f" The model calls them {', '.join(names[:5])}." if names else " If it returns these names, any order will do."
    )
    raise HarnessError(
        f"The labels of {title} are names, and nothing says which output of the model each one is. List them in the "
        f"order of the outputs, as in 'dataset.classes=[{example}]', or in Python in data_settings. A file "
        f"with one per line will do too, and dataset.classes={SORTED} takes the order of ImageFolder and Keras.{known}"
        f"{hint}"
    )


def _with_label_order(model: ModelAtHand, dataset: Dataset) -> DataSource:
    """The labels of multi-label data are the model's, where it has names. Columns are otherwise in its order."""
    source = dataset.source
    if source.classes:
        return source
    if names := ModelClasses.of(model).names:
        return source.model_copy(update={"classes": names})
    if isinstance(dataset, Labelled) and dataset.needs_order:
        raise HarnessError(
            f"The labels of {source.path or 'the data'} are names, and nothing says which output of the model each "
            f"one is. List them in the order of the outputs, as in 'dataset.classes=[{dataset.output_names[0]},...]', "
            f"or in a file with one per line. dataset.classes={SORTED} takes the order of MultiLabelBinarizer."
        )
    return source


def same_name(first: str, second: str) -> bool:
    first, second = plain_word(first), plain_word(second)
    return SHORT_NAMES.get(first, first) == SHORT_NAMES.get(second, second)


def _in_model_order(labels: Sequence[str], names: Sequence[str]) -> tuple[str, ...] | None:
    """Name each output as the labels spell it. Return None unless each label names one output of its own."""
    ordered = list(names)
    for label in labels:
        outputs = [index for index, name in enumerate(names) if label == name]
        outputs = outputs or [index for index, name in enumerate(names) if same_name(label, name)]
        if len(outputs) != 1:
            return None
        ordered[outputs[0]] = label
    return tuple(ordered) if set(labels) <= set(ordered) else None
