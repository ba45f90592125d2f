"""A user's labels as the indices of a model's outputs."""

import json
import re
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.data.sheet import file_text
from harness.errors import HarnessError, suggest

MAX_CLASSES = 100_000
# The order that torchvision's ImageFolder and Keras's image_dataset_from_directory give.
SORTED = "sorted"
WHOLE_NUMBER = re.compile(r"[-+]?\d{1,9}([.,]0*)?")


def class_indices(
    labels: NDArray[Any], classes: tuple[str, ...], title: str
) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    """The indices, and the classes' names in the order of the outputs where they have names."""
    labels = _one_per_sample(labels, title)
    distinct, rows = np.unique(labels, return_inverse=True)
    texts = [
        _tidy(each.decode(errors="replace") if isinstance(each, bytes) else str(each)) for each in distinct.tolist()
    ]
    names = _names(classes, texts)
    positions = {name: index for index, name in enumerate(names)}
    # Names that are numbers, as in classes=[3,8], are looked up like any others.
    whole = [str(int(re.split("[.,]", text)[0])) if WHOLE_NUMBER.fullmatch(text) else None for text in texts]
    keys = [text if text in positions else number for text, number in zip(texts, whole, strict=True)]
    if all(key in positions for key in keys):
        indices = [positions[key] for key in keys if key]
    elif all(whole):
        indices = [int(number) for number in whole if number]
    else:
        raise _unmapped(texts, whole, names, title)
    if stray := [index for index in indices if not 0 <= index < (len(names) or MAX_CLASSES)]:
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
        if (unclear := np.flatnonzero((labels > 0.5).sum(1) != 1)).size or labels.max() > 1:
            raise HarnessError(
                f"The labels of {title} have {len(labels[0])} columns, but row {unclear[:1].sum()} is not one-hot. "
                "Save one class per sample."
            )
        return labels.argmax(1)
    if labels.ndim != 1:
        raise HarnessError(f"The labels of {title} have the shape {labels.shape}. Save one class per sample.")
    return labels.astype(np.int64) if labels.dtype == bool else labels.astype(str) if labels.dtype == object else labels


def _unmapped(texts: list[str], whole: list[str | None], names: tuple[str, ...], title: str) -> HarnessError:
    odd = [text for text, number in zip(texts, whole, strict=True) if number is None and text not in names]
    if names:
        unknown = (odd or [text for text in texts if text not in names])[0]
        return HarnessError(
            f"{title} has the label '{unknown}', which dataset.classes lacks. {suggest(unknown, names)}"
        )
    if any(whole) or re.fullmatch(r"nan|-?inf|-?[\d.e+-]+", odd[0]):
        return HarnessError(f"{title} has the label '{odd[0]}', which is no whole number. Give every sample its class.")
    return HarnessError(
        f"The labels of {title} are names, and nothing says which output of the model each one is. List them in the "
        f"order of the outputs, as in 'dataset.classes=[{','.join(texts[:3])}{',...' * (len(texts) > 3)}]', or name a "
        f"file with one per line. dataset.classes={SORTED} takes the order of ImageFolder and Keras."
    )


def _names(classes: tuple[str, ...], present: list[str]) -> tuple[str, ...]:
    if classes == (SORTED,):
        return tuple(sorted(present))
    names = tuple(map(_tidy, _read_names(Path(classes[0])) if len(classes) == 1 else classes))
    if twice := [name for name in present if names.count(name) > 1]:
        raise HarnessError(f"dataset.classes lists '{twice[0]}' twice. Give each output its own name.")
    return names


def _read_names(path: Path) -> list[str]:
    """One per line; or JSON: a list, name to index, index to name, or a Hugging Face config."""
    try:
        text = file_text(path).strip().rstrip("\x1a")
        if path.suffix.lower() == ".json" or text.startswith(("[", "{")):
            listed = json.loads(text)
            return [str(name) for name in listed] if isinstance(listed, list) else _in_order(listed)
        if not (lines := text.splitlines()) or not all(map(str.strip, lines)):
            raise ValueError("it has an empty line, which would shift the classes after it")
        return lines
    except (OSError, ValueError, AttributeError) as error:
        raise HarnessError(
            f"Cannot read the classes in {path} ({getattr(error, 'strerror', error)}). Set dataset.classes to a "
            f"list, to {SORTED}, or to a file with one name per line."
        ) from error


def _in_order(mapping: dict[str, Any]) -> list[str]:
    mapping = mapping.get("id2label", mapping)
    pairs = [(str(key), str(value)) for key, value in mapping.items()]
    swapped = [(value, key) for key, value in pairs]
    # JSON's keys are always text, so a number among the values marks those as the indices.
    for reading in [swapped] if any(isinstance(each, int | float) for each in mapping.values()) else [pairs, swapped]:
        by_index = {int(re.split("[.,]", index)[0]): name for index, name in reading if WHOLE_NUMBER.fullmatch(index)}
        if sorted(by_index) == list(range(len(pairs))):
            return [by_index[index] for index in range(len(pairs))]
    raise ValueError(f"its indices are not 0 to {len(pairs) - 1}, each once")


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())
