"""A user's image files as a split: from a folder per class, or from a list."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from harness.core.dataset import SplitName
from harness.core.errors import HarnessError
from harness.core.hashing import digest
from harness.core.source import DataSource
from harness.domains.image.data.images import ImagePixels
from harness.domains.image.data.listing import Entry, list_csv, list_folder
from harness.domains.image.data.reading import ReadImages, image_labels, refuse_settings
from harness.domains.image.dataset import ImageSplit

TEST_FOLDERS = ("test", "val", "valid", "validation")


def read_class_folders(path: Path, source: DataSource, split: SplitName) -> ReadImages | None:
    refuse_settings(source, "a folder per class", "images")
    parts = {child.name.lower(): child for child in path.iterdir() if child.is_dir()}
    test = next((parts[name] for name in TEST_FOLDERS if name in parts and "train" in parts), None)
    if split == "train" and not test:
        return None
    chosen = parts["train"] if split == "train" else test or path
    return _files(list_folder(chosen), source, str(chosen))


def read_listed_folder(path: Path, source: DataSource, split: SplitName) -> ReadImages | None:
    labels = Path(str(source.labels))
    if not labels.is_file():
        raise HarnessError(f"There is no file {labels}. With a folder, dataset.labels lists its images and labels.")
    if split == "train":
        return None
    return _files(list_csv(labels, source.encoding, source.images, None, path), source, str(labels))


def read_csv(path: Path, source: DataSource, split: SplitName) -> ReadImages | None:
    if split == "train":
        return None
    return _files(list_csv(path, source.encoding, source.images, source.labels), source, str(path))


def _files(entries: Sequence[Entry], source: DataSource, title: str) -> ReadImages:
    labels, names, needs_order = image_labels(np.array([entry.label for entry in entries]), source, title)
    pixels = ImagePixels([entry.file for entry in entries], source)
    paths = [entry.name for entry in entries]
    slices = {key: [entry.slices[key] for entry in entries] for key in entries[0].slices}
    split = ImageSplit(pixels, labels, digest(pixels.hash, labels, paths), paths, slices)
    return ReadImages(split, pixels.shape, names, pixels.dropped_alpha, needs_order)
