"""A user's own data as a dataset, whichever form it has."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.dataset import Dataset, Shape, Split, SplitName, shape_text
from harness.core.errors import HarnessError, suggest
from harness.core.hashing import digest
from harness.core.source import DataSource
from harness.domains.class_names import SORTED
from harness.domains.downloads import reading
from harness.domains.image.data.array_files import DiskArray, array_names, is_array_file, open_array, open_member
from harness.domains.image.data.arrays import ArrayPixels
from harness.domains.image.data.images import ImagePixels
from harness.domains.image.data.listing import Entry, list_csv, list_folder
from harness.domains.labels import class_indices

IMAGE_WORDS = ("x", "images", "image", "imgs", "data", "inputs", "arr_0")
LABEL_WORDS = ("y", "labels", "label", "targets", "target", "arr_1")
TEST_FOLDERS = ("test", "val", "valid", "validation")
RESIZING = ("size", "resize", "interpolation")


@dataclass(frozen=True)
class Read:
    split: Split
    shape: Shape
    class_names: tuple[str, ...]
    dropped_alpha: bool


def open_own(source: DataSource) -> Dataset:
    if not source.path:
        raise HarnessError("dataset=file needs the data. Add dataset.path=FILE_OR_FOLDER.")
    path = Path(source.path)
    if not path.exists():
        raise HarnessError(f"There is no file or folder {path}. Set dataset.path to your test data.")
    with reading(path, "or set dataset.path to another"):
        if path.is_dir():
            _refuse_settings(source, "a folder", "layout", "bgr")
            read = _from_listed_folder if source.labels else _from_folder
        elif is_array_file(path):
            _refuse_settings(source, "arrays", *RESIZING)
            read = _from_npz if array_names(path) else _from_pair
        else:
            _refuse_settings(source, "a CSV file", "layout", "bgr")
            read = _from_csv
        test = read(path, source, "test")
    assert test is not None

    def train() -> Read | None:
        # Its classes must be numbered as the test split's are.
        classes = test.class_names if source.classes == (SORTED,) else source.classes
        settings = {"classes": classes, "size": test.shape[1:], "channels": test.shape[0]}
        with reading(path, "or set dataset.path to another"):
            return read(path, source.model_copy(update=settings), "train")

    return _dataset(path.name.partition(".")[0], source, test, train)


def from_arrays(images: Any, labels: Any, source: DataSource) -> Dataset:
    _refuse_settings(source, "arrays", *RESIZING)
    return _dataset("arrays", source, _arrays(_as_array(images), _as_array(labels), source, "the data"), lambda: None)


def _as_array(values: Any) -> Any:
    try:
        return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    except (ValueError, TypeError) as error:
        raise HarnessError("The images and labels must each make one array. Give all images one size.") from error


def _dataset(stem: str, source: DataSource, test: Read, read_train: Callable[[], Read | None]) -> Dataset:
    split, shape, names = test.split, test.shape, test.class_names
    classes = max(len(names), int(split.labels.max()) + 1, 2)

    def read(name: SplitName) -> Split:
        if name == "test":
            return split
        if (train := read_train()) is None:
            raise HarnessError(
                f"{source.path} has no training split. To evaluate your own model on it, add model=file "
                "model.path=FILE; for a stored one, name=NAME. To train, give an .npz with x_train, y_train, x_test "
                "and y_test, or a folder with train/ and test/."
            )
        if train.shape != shape or train.split.labels.max() >= classes:
            raise HarnessError(
                f"The training split of {source.path} has other images or classes than its test split "
                f"({shape_text(shape)}, {classes} classes). Make them alike."
            )
        return train.split

    plain_stem = re.sub(r"[^\w-]+", "_", stem)[:40] or "data"
    return Dataset(f"{plain_stem}-{split.hash[:8]}", source, shape, classes, read, names, test.dropped_alpha)


def _refuse_settings(source: DataSource, form: str, *keys: str) -> None:
    if given := [key for key in keys if getattr(source, key)]:
        instead = " model.resize adapts them to a model." if form == "arrays" else ""
        raise HarnessError(f"dataset.{given[0]} does not apply to {form}. Leave it out.{instead}")


def _from_folder(path: Path, source: DataSource, split: SplitName) -> Read | None:
    _refuse_settings(source, "a folder per class", "images")
    parts = {child.name.lower(): child for child in path.iterdir() if child.is_dir()}
    test = next((parts[name] for name in TEST_FOLDERS if name in parts and "train" in parts), None)
    if split == "train" and not test:
        return None
    chosen = parts["train"] if split == "train" else test or path
    return _files(list_folder(chosen), source, str(chosen))


def _from_listed_folder(path: Path, source: DataSource, split: SplitName) -> Read | None:
    if not (labels := Path(str(source.labels))).is_file():
        raise HarnessError(f"There is no file {labels}. With a folder, dataset.labels lists its images and labels.")
    if split == "train":
        return None
    return _files(list_csv(labels, source.encoding, source.images, None, path), source, str(labels))


def _from_csv(path: Path, source: DataSource, split: SplitName) -> Read | None:
    if split == "train":
        return None
    return _files(list_csv(path, source.encoding, source.images, source.labels), source, str(path))


def _files(entries: Sequence[Entry], source: DataSource, title: str) -> Read:
    labels, names = class_indices(np.array([entry.label for entry in entries]), source.classes, title, source.encoding)
    pixels, paths = ImagePixels([entry.file for entry in entries], source), [entry.name for entry in entries]
    slices = {key: [entry.slices[key] for entry in entries] for key in entries[0].slices}
    split = Split(pixels, labels, digest(pixels.hash, labels, paths), paths, slices)
    return Read(split, pixels.shape, names, pixels.dropped_alpha)


def _from_npz(path: Path, source: DataSource, split: SplitName) -> Read | None:
    names = array_names(path)
    members = []
    for key, words in (("images", IMAGE_WORDS), ("labels", LABEL_WORDS)):
        spellings = [each for word in words for each in (f"{word}_{split}", f"{split}_{word}", f"{word}{split}")]
        spellings += words if split == "test" else ()
        found = [name for spelling in spellings for name in names if name.lower() == spelling]
        if split == "train" and not found:
            return None
        chosen = getattr(source, key) if split == "test" and getattr(source, key) else next(iter(found), words[0])
        if chosen not in names:
            raise HarnessError(f"{path} has no array {chosen}. Set dataset.{key} to its name. {suggest(chosen, names)}")
        members.append(open_member(path, chosen))
    return _arrays(members[0], members[1][:], source, str(path))


def _from_pair(path: Path, source: DataSource, split: SplitName) -> Read | None:
    if split == "train":
        return None
    images, labels = open_array(path), Path(source.labels) if source.labels else _labels_beside(path)
    if not labels or not labels.is_file():
        raise HarnessError(f"{path} holds images alone. Set dataset.labels to an .npy or IDX file with their labels.")
    with reading(labels, "or set dataset.labels to another"):
        classes = open_array(labels)[:]
    return _arrays(images, classes, source, str(path))


def _labels_beside(images: Path) -> Path | None:
    """Such as y_test.npy for x_test.npy."""
    swaps = (("images", "labels"), ("x", "y"), ("X", "y"), ("X", "Y"), ("data", "labels"))
    names = (re.sub(rf"(?<![A-Za-z]){old}(?![A-Za-z])", new, images.name).replace("idx3", "idx1") for old, new in swaps)
    return next((path for path in map(images.with_name, names) if path != images and path.is_file()), None)


def _arrays(images: DiskArray | NDArray[Any], labels: NDArray[Any], source: DataSource, title: str) -> Read:
    # MATLAB has no vectors, and saves a row.
    labels = labels[0] if labels.shape == (1, *images.shape[:1]) else labels
    if labels.shape[:1] != images.shape[:1]:
        raise HarnessError(
            f"{title} has images of the shape {images.shape} and labels of the shape {labels.shape}. "
            "Give one label per image, with the samples along the first axis."
        )
    pixels = ArrayPixels(images, source, title)
    indices, names = class_indices(labels, source.classes, title, source.encoding)
    return Read(pixels.split(indices), pixels.shape, names, pixels.dropped_alpha)
