"""Opening texts, and telling them from other data."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from harness.core.dataset import Dataset
from harness.core.source import DataSource
from harness.domains.model_classes import ordered_for
from harness.domains.tabular.records import JSON_SUFFIXES, rows_in
from harness.domains.text.data import datasets
from harness.domains.text.data.advglue import TASKS
from harness.domains.text.data.columns import usual_text_columns
from harness.domains.text.settings import TextSource
from harness.protocol.opening import DataOpener, ModelAtHand


class TextOpener(DataOpener):
    settings = TextSource

    def recognises(self, x: Any, settings: Mapping[str, Any]) -> bool:
        if isinstance(x, str | os.PathLike):
            return Path(x).suffix.lower() in JSON_SUFFIXES
        # Reading an item of anything else, such as a torch Dataset, could change what it gives next.
        if not (isinstance(x, list | tuple | np.ndarray) or hasattr(x, "iloc") or hasattr(x, "column_names")):
            return False
        if not getattr(x, "shape", True) or not len(x):
            return False
        first = rows_in(x.iloc[:1])[0] if hasattr(x, "iloc") else x[0]
        if isinstance(first, Mapping):
            # An image may come with a caption.
            has_image = any(hasattr(value, "getbands") or getattr(value, "ndim", 0) for value in first.values())
            has_other_keys = settings.keys() - TextSource.model_fields.keys()
            return not (has_image or has_other_keys) and bool(usual_text_columns(list(map(str, first))))
        is_pair = isinstance(first, list | tuple | np.ndarray) and len(first) == 2
        return isinstance(first, str) or (is_pair and all(isinstance(part, str) for part in first))

    def open(self, source: DataSource, data_dir: str | None) -> Dataset:
        return datasets.open_texts(TextSource.of(source))

    def from_python(self, x: Any, y: Any, source: DataSource) -> Dataset:
        return datasets.texts_from_python(x, y, TextSource.of(source))

    def parts(self, source: DataSource, model: Callable[[], ModelAtHand]) -> list[DataSource]:
        return [*datasets.parts_of(TextSource.of(source), model)]

    def source_for(self, model: ModelAtHand, dataset: Dataset) -> DataSource:
        return ordered_for(model, dataset, has_usual_order=TextSource.of(dataset.source).task in TASKS)
