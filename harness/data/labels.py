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
        text = file_text(path)
        if not text.lstrip().startswith(("[", "{")):
            lines = text.strip().rstrip("\x1a").splitlines()
            if not all(map(str.strip, lines)):
                raise ValueError("it has an empty line, which would shift the classes after it")
            return lines
        listed = json.loads(text)
        if isinstance(listed, list):
            return [str(name) for name in listed]
        pairs = listed.get("id2label", listed).items()
        by_index = {
            value if type(value) is int else int(key): key if type(value) is int else value for key, value in pairs
        }
        return [str(by_index[index]) for index in range(len(by_index))]
    except (OSError, ValueError, KeyError) as error:
        cause = f"it has no class {error}" if isinstance(error, KeyError) else getattr(error, "strerror", error)
        raise HarnessError(
            f"Cannot read the classes in {path} ({cause}). Set dataset.classes to a list, to {SORTED}, "
            "or to a file with one name per line."
        ) from error


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())
