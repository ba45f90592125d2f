"""Adversarial images as an .npz file, which loads without pickle."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from harness.core.dataset import Shape
from harness.core.examples import Example

COLUMNS = {"sample_id": np.int64, "label": np.int64, "prediction": np.int64, "distance": np.float32}


def examples_npz(shape: Shape, examples: Sequence[Example], texts: Mapping[str, Sequence[str]]) -> bytes:
    """The images stay floats, since rounding them to bytes would undo some attacks."""
    arrays: dict[str, Any] = {name: np.array(values, str) for name, values in texts.items()}
    for name, dtype in COLUMNS.items():
        arrays[name] = np.array([getattr(example, name) for example in examples], dtype)
    for name in ("clean", "adversarial"):
        # As lists, they are stacked one at a time while they are written.
        arrays[name] = [getattr(example, name) for example in examples] or np.zeros((0, *shape), np.float32)
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()
