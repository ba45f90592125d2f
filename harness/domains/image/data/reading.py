"""What the readers of a user's images share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.dataset import Shape, Split
from harness.core.errors import HarnessError
from harness.core.source import DataSource
from harness.domains.class_names import SORTED
from harness.domains.labels import class_indices
from harness.domains.model_classes import are_names


@dataclass(frozen=True)
class ReadImages:
    split: Split
    shape: Shape
    class_names: tuple[str, ...]
    dropped_alpha: bool
    # See `Labelled.needs_order`.
    needs_order: bool


def image_labels(
    labels: NDArray[Any], source: DataSource, title: str
) -> tuple[NDArray[np.int64], tuple[str, ...], bool]:
    """The indices, the classes' names, and whether those are only sorted until the model gives their order."""
    if not source.classes and labels.dtype.kind in "USO":
        indices, names = class_indices(labels, (SORTED,), title, source.encoding)
        if are_names(names):
            return indices, names, True
    return *class_indices(labels, source.classes, title, source.encoding), False


def refuse_settings(source: DataSource, form: str, *keys: str) -> None:
    """Raise an error if any of these settings is given, since they do not apply to this form of data."""
    for key in keys:
        if getattr(source, key):
            instead = " model.resize adapts them to a model." if form == "arrays" else ""
            raise HarnessError(f"dataset.{key} does not apply to {form}. Leave it out.{instead}")
