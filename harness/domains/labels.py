"""A user's labels as the indices of a model's outputs."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.dataset import LabelSets
from harness.core.errors import HarnessError, suggest
from harness.core.names import tidy_cell
from harness.domains.class_names import SORTED, ClassName, listed_classes, whole_number
from harness.domains.tabular.text_files import as_text

MAX_CLASSES = 100_000
MULTI_LABEL_HINT = "For a model that gives a sample several labels, set model.multi_label=true."


@dataclass(frozen=True)
class Labels:
    """The labels of a dataset, as they were read."""

    indices: NDArray[np.int64]
    class_names: tuple[str, ...]
    # See `Labelled.needs_order`.
    needs_order: bool = False
    sets: LabelSets | None = None

    @property
    def classes(self) -> int:
        return max(len(self.class_names), int(self.indices.max()) + 1, 2)


def one_class_each(labels: Any) -> Any:
    """Refuse labels from Python that give some samples more classes than others, of which NumPy can make no array."""
    may_be_ragged = isinstance(labels, list | tuple) or str(getattr(labels, "dtype", "")) == "object"
    if may_be_ragged and len({len(row) for row in labels if isinstance(row, list | tuple | set)}) > 1:
        raise HarnessError(
            f"The labels give some samples several classes. Give one class per sample. {MULTI_LABEL_HINT}"
        )
    return labels


def class_indices(
    labels: NDArray[Any], classes: tuple[str, ...], title: str, encoding: str | None = None
) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    """Return each label's index, and the classes' names, if any, in the order of the outputs.

    Args:
        labels: Numbers, names or one-hot rows, one per sample.
        classes: The value of `dataset.classes`.
        title: What messages call the data.
        encoding: Of labels that are bytes, and of a file of classes.
    """
    labels = _one_per_sample(labels, title)
    distinct, rows = np.unique(labels, return_inverse=True)
    texts = _texts(distinct.tolist(), encoding, title)
    listed = listed_classes(classes, texts, encoding)
    names = tuple(entry.name for entry in listed)
    positions = _positions(listed, texts)
    # Names that are numbers, as in classes=[3,8], are looked up like any others.
    whole = [None if number is None else str(number) for number in map(whole_number, texts)]
    keys = [text if text in positions else number for text, number in zip(texts, whole, strict=True)]
    if all(key in positions for key in keys):
        indices = [positions[key] for key in keys if key]
    elif all(whole):
        indices = [int(number) for number in whole if number]
    else:
        raise _unmapped(texts, whole, tuple(positions), title)
    stray = [index for index in indices if not 0 <= index < (len(names) or MAX_CLASSES)]
    if stray:
        raise HarnessError(
            f"{title} has the label {stray[0]}, which is out of range: labels count the model's outputs from 0"
            f"{f' to {len(names) - 1}' if names else ''}. Remove such samples, or list the labels in the order of "
            "the outputs, as in dataset.classes=[-1,1]."
        )
    return np.array(indices, np.int64)[rows], names


def _one_per_sample(labels: NDArray[Any], title: str) -> NDArray[Any]:
    labels = labels.reshape(labels.shape[:1] + tuple(side for side in labels.shape[1:] if side != 1))
    if labels.ndim == 2 and labels.dtype.kind in "buif":
        # Smoothed one-hot rows have a clear winner too.
        unclear = np.flatnonzero((labels > 0.5).sum(1) != 1)
        if unclear.size or labels.max() > 1:
            raise HarnessError(
                f"The labels of {title} have {len(labels[0])} columns, but row {unclear[:1].sum()} is not one-hot. "
                f"Save one class per sample. {MULTI_LABEL_HINT}"
            )
        return labels.argmax(1)
    if labels.ndim != 1:
        raise HarnessError(f"The labels of {title} have the shape {labels.shape}. Save one class per sample.")
    if labels.dtype == bool:
        return labels.astype(np.int64)
    return labels.astype(str) if labels.dtype == object else labels


def _unmapped(texts: list[str], whole: list[str | None], names: tuple[str, ...], title: str) -> HarnessError:
    odd = [text for text, number in zip(texts, whole, strict=True) if number is None and text not in names]
    if names:
        unknown = (odd or [text for text in texts if text not in names])[0]
        return HarnessError(
            f"{title} has the label '{unknown}', which dataset.classes lacks. {suggest(unknown, names)}"
        )
    if any(whole) or re.fullmatch(r"nan|-?inf|-?[\d.e+-]+", odd[0]):
        return HarnessError(f"{title} has the label '{odd[0]}', which is no whole number. Give every sample its class.")
    example = ",".join(texts) if len(texts) <= 3 else ",".join([*texts[:3], "..."])
    return HarnessError(
        f"The labels of {title} are names, and nothing says which output of the model each one is. List them in the "
        f"order of the outputs, as in 'dataset.classes=[{example}]', or name a "
        f"file with one per line. dataset.classes={SORTED} takes the order of ImageFolder and Keras."
    )


def _texts(labels: list[Any], encoding: str | None, title: str) -> list[str]:
    if labels and isinstance(labels[0], bytes):
        try:
            lines = b"\n".join(b" ".join(label.splitlines()) for label in labels)
            labels = as_text(lines, encoding, "dataset.encoding", f"the labels of {title}").split("\n")
        except ValueError as error:
            raise HarnessError(f"Cannot read the array of labels in {title}: {error}") from error
    return [tidy_cell(str(label)) for label in labels]


def _positions(listed: list[ClassName], present: list[str]) -> dict[str, int]:
    """Map each spelling of a class to its output."""
    outputs: dict[str, set[int]] = {}
    for index, entry in enumerate(listed):
        for spelling in (entry.name, *entry.aliases):
            outputs.setdefault(spelling, set()).add(index)
    twice = [text for text in present if len(outputs.get(text, ())) > 1]
    if twice:
        raise HarnessError(
            f"dataset.classes lists '{twice[0]}' twice. Give each output its own name, or label by synset id."
        )
    return {spelling: max(indices) for spelling, indices in outputs.items()}
