"""Examples that are shown as text with the changes marked, and exported as JSON Lines."""

import json
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from harness.core.dataset import Dataset
from harness.core.examples import Example, Gallery
from harness.protocol.display import Display, Line, ShownExample


class MarkedDisplay(Display):
    examples_suffix = ".jsonl"

    @abstractmethod
    def lines(self, example: Example) -> list[Line]:
        """Mark the example's changes, with a line for each part of its sample."""

    def shown(self, gallery: Gallery, class_names: Sequence[str]) -> list[ShownExample]:
        return [ShownExample(self.caption(example, class_names), self.lines(example)) for example in gallery.examples]

    def examples_file(self, dataset: Dataset, examples: Sequence[Example], more: Mapping[str, Sequence[Any]]) -> bytes:
        """The file is ASCII with escapes, so that no editor or reader of lines changes a text."""
        lines = []
        for index, example in enumerate(examples):
            row = {
                "sample_id": example.sample_id,
                "label": example.label,
                "prediction": example.prediction,
                "distance": float(f"{example.distance:.6g}"),
                "clean": example.clean,
                "adversarial": example.adversarial,
                **{name: values[index] for name, values in more.items()},
                **example.measures,
            }
            # A pair of texts comes from the store as an array.
            lines.append(json.dumps(row, default=np.ndarray.tolist) + "\n")
        return "".join(lines).encode()
