"""Showing and exporting images. Pillow is imported on use, since arrays need none."""

import io
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from harness.core.dataset import Dataset
from harness.core.examples import Example, Gallery
from harness.core.source import DataSource
from harness.domains.image.threats import THREATS
from harness.protocol.display import Display, ShownExample

COLUMNS = {"sample_id": np.int64, "label": np.int64, "prediction": np.int64, "distance": np.float32}


class ImageDisplay(Display):
    units = "pixels in [0, 1]"
    audit = "audit"
    out_of_scope = "Attacks that change the scene, or that survive printing"
    examples_suffix = ".npz"

    def assumed(self, source: DataSource) -> str:
        return "A changed image still shows its class, which no one has checked."

    def shown(self, gallery: Gallery, class_names: Sequence[str]) -> list[ShownExample]:
        norm = gallery.norm
        return [
            ShownExample(
                self.caption(example, class_names),
                [[THREATS[norm](norm).described(example)]] if norm else [],
                partial(_images, example, norm),
            )
            for example in gallery.examples
        ]

    def picture(self, galleries: Sequence[Gallery], class_names: Sequence[str]) -> bytes:
        from harness.domains.image.pictures import gallery_picture

        return gallery_picture(galleries, class_names)

    def examples_file(self, dataset: Dataset, examples: Sequence[Example], more: Mapping[str, Sequence[Any]]) -> bytes:
        """The file loads without pickle. Its images stay floats, since rounding to bytes would undo some attacks."""
        arrays: dict[str, Any] = {name: np.array(values, None if values else str) for name, values in more.items()}
        for name, dtype in COLUMNS.items():
            arrays[name] = np.array([getattr(example, name) for example in examples], dtype)
        for name in ("clean", "adversarial"):
            # As lists, they are stacked one at a time while they are written.
            arrays[name] = [getattr(example, name) for example in examples] or np.zeros((0, *dataset.shape), np.float32)
        file = io.BytesIO()
        np.savez(file, **arrays)
        return file.getvalue()


def _images(example: Example, norm: str | None) -> dict[str, bytes]:
    from harness.domains.image.pictures import example_images

    return example_images(example, norm)
