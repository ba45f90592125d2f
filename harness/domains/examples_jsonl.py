"""Examples as JSON Lines."""

import json
from collections.abc import Mapping, Sequence

import numpy as np

from harness.core.examples import Example


def examples_jsonl(examples: Sequence[Example], texts: Mapping[str, Sequence[str]]) -> bytes:
    """In ASCII with escapes, so that no editor or reader of lines changes a text."""
    lines = []
    for index, example in enumerate(examples):
        row = {
            "sample_id": example.sample_id,
            "label": example.label,
            "prediction": example.prediction,
            "distance": float(f"{example.distance:.6g}"),
            "clean": example.clean,
            "adversarial": example.adversarial,
            **{name: values[index] for name, values in texts.items()},
            **example.measures,
        }
        # A pair of texts comes from the store as an array.
        lines.append(json.dumps(row, default=np.ndarray.tolist) + "\n")
    return "".join(lines).encode()
