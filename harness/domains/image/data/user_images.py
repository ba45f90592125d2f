"""A user's images as a dataset: from arrays, a folder, a list, or a torch Dataset."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.dataset import Shape, Split, SplitName, dataset_name, shape_text
from harness.core.errors import HarnessError, full_disk_explained, suggest
from harness.core.hashing import digest
from harness.domains.class_names import SORTED
from harness.domains.image.data.array_files import (
    DiskArray,
    array_names,
    is_array_file,
    open_array,
    open_member,
    spooled,
)
from harness.domains.image.data.arrays import ArrayPixels
from harness.domains.image.data.downloads import damage_explained
from harness.domains.image.dataset import ImageSplit, UserImages
from harness.domains.image.settings import ImageSource
from harness.domains.label_sets import label_sets_in, read_label_sets
from harness.domains.labels import Labels, class_indices, one_class_each
from harness.domains.model_classes import are_names
from harness.domains.tabular.records import Records, explained

IMAGE_WORDS = ("x", "images", "image", "imgs", "data", "inputs", "arr_0")
# The keys of a dictionary that a torch Dataset returns may also be these.
ITEM_WORDS = ("img", "input", "pixel_values")
LABEL_WORDS = ("y", "labels", "label", "targets", "target", "arr_1")
RESIZING = ("size", "resize", "interpolation")
TEST_FOLDERS = ("test", "val", "valid", "validation")


@dataclass(frozen=True)
class ReadImages:
    split: Split
    shape: Shape
    class_names: tuple[str, ...]
    dropped_alpha: bool
    # See `Labelled.needs_order`.
    needs_order: bool


def open_images(source: ImageSource) -> UserImages:
    """Open the arrays, the folder or the list at `source.path`."""
    if not source.path:
        raise HarnessError("dataset=file needs the data. Add dataset.path=FILE_OR_FOLDER.")
    path = Path(source.path)
    if not path.exists():
        raise HarnessError(f"There is no file or folder {path}. Set dataset.path to your test data.")
    with damage_explained(path, "or set dataset.path to another"):
        read = _reader(path, source)
        test = read(path, source, "test")
    assert test is not None

    def train() -> ReadImages | None:
        # The training split's classes must be numbered as the test split's are.
        classes = test.class_names if source.classes == (SORTED,) else source.classes
        settings = {"classes": classes, "size": test.shape[1:], "channels": test.shape[0]}
        with damage_explained(path, "or set dataset.path to another"):
            return read(path, source.model_copy(update=settings), "train")

    return _dataset(path.name.partition(".")[0], source, test, train)


def from_arrays(images: Any, labels: Any, source: ImageSource) -> UserImages:
    """Make a dataset of arrays, tensors or lists in Python."""
    from harness.domains.image.data.torch_data import as_array, require_no_loader

    require_no_loader(images)
    _refuse_settings(source, "arrays", *RESIZING)
    labels = labels if source.multi_label else one_class_each(labels)
    try:
        images, labels = as_array(images), labels if source.multi_label else as_array(labels)
    except (ValueError, TypeError) as error:
        raise HarnessError(
            "The images and labels must each make one array. Give all images one size, or leave the labels out if "
            "each item has its own."
        ) from error
    return _dataset("arrays", source, _arrays(images, labels, source, "the data"), lambda: None)


def from_items(data: Any, source: ImageSource) -> UserImages:
    """Make a dataset of a torch Dataset or DataLoader, which is read once into a temporary file."""
    from harness.domains.image.data.torch_data import Field, LabelledItems, as_array, seeded_reading

    _refuse_settings(source, "arrays", *RESIZING)
    items = LabelledItems(
        data,
        Field("images", source.images, (*IMAGE_WORDS, *ITEM_WORDS)),
        Field("labels", source.label_place, LABEL_WORDS),
    )
    labels = []
    layout = source.layout

    def images() -> Iterator[NDArray[Any]]:
        nonlocal layout
        for image, label in items:
            # This tells a PIL image without importing Pillow.
            if hasattr(image, "getbands"):
                image = _with_plain_bands(image)
                layout = "nhwc"
            array = as_array(image)
            if array.dtype.kind not in "buif":
                raise HarnessError(f"The data holds a {type(image).__name__}. Give tensors, arrays or PIL images.")
            if array.ndim > 3:
                raise HarnessError(
                    f"The data's items are batches of {shape_text(array.shape)}. Pass the DataLoader itself, or "
                    "single samples."
                )
            labels.append(label)
            yield array

    with full_disk_explained(), seeded_reading():
        array = spooled(images())
    source_as_read = source.model_copy(update={"layout": layout})
    if source.multi_label:
        return _dataset("arrays", source, _arrays(array, labels, source_as_read, "the data"), lambda: None)
    try:
        label_array = np.array(labels)
    except ValueError as error:
        raise HarnessError("The labels of the data differ in shape. Give one class per sample.") from error
    read = _arrays(array, label_array, source_as_read, "the data")
    if not read.class_names:
        read = replace(read, class_names=items.class_names(label_array))
    return _dataset("arrays", source, read, lambda: None)


def _with_plain_bands(image: Any) -> Any:
    """Convert a PIL image whose values are no grey levels or colours, such as the indices of a palette."""
    if image.mode.startswith(("I", "F")) or image.mode in ("L", "RGB", "RGBA"):
        return image
    return image.convert("L" if image.mode in ("1", "LA") else "RGB")


def _reader(path: Path, source: ImageSource) -> Callable[[Path, ImageSource, SplitName], ReadImages | None]:
    """Choose the reader for this form of data. It returns None for a training split that the data lacks."""
    if not path.is_dir() and is_array_file(path):
        _refuse_settings(source, "arrays", *RESIZING)
        return _from_npz if array_names(path) else _from_pair
    _refuse_settings(source, "a folder" if path.is_dir() else "a CSV file", "layout", "bgr")
    return _from_image_files


def _dataset(
    stem: str, source: ImageSource, test: ReadImages, read_train: Callable[[], ReadImages | None]
) -> UserImages:
    split, shape, names = test.split, test.shape, test.class_names
    classes = max(len(names), int(split.labels.max()) + 1, 2)

    def read(name: SplitName) -> Split:
        if name == "test":
            return split
        train = read_train()
        if train is None:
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

    return UserImages(
        dataset_name(stem, split), source, shape, classes, read, names, test.needs_order, test.dropped_alpha
    )


def _from_npz(path: Path, source: ImageSource, split: SplitName) -> ReadImages | None:
    names = array_names(path)
    members = []
    for key, words in (("images", IMAGE_WORDS), ("labels", LABEL_WORDS)):
        spellings = [text for word in words for text in (f"{word}_{split}", f"{split}_{word}", f"{word}{split}")]
        if split == "test":
            spellings += words
        found = [name for spelling in spellings for name in names if name.lower() == spelling]
        if split == "train" and not found:
            return None
        chosen = getattr(source, key) if split == "test" and getattr(source, key) else next(iter(found), words[0])
        if chosen not in names:
            raise HarnessError(f"{path} has no array {chosen}. Set dataset.{key} to its name. {suggest(chosen, names)}")
        members.append(open_member(path, chosen))
    return _arrays(members[0], members[1][:], source, str(path))


def _from_pair(path: Path, source: ImageSource, split: SplitName) -> ReadImages | None:
    if split == "train":
        return None
    images = open_array(path)
    labels = Path(source.label_place) if source.label_place else _labels_beside(path)
    if not labels or not labels.is_file():
        raise HarnessError(f"{path} holds images alone. Set dataset.labels to an .npy or IDX file with their labels.")
    with damage_explained(labels, "or set dataset.labels to another"):
        classes = open_array(labels)[:]
    return _arrays(images, classes, source, str(path))


def _labels_beside(images: Path) -> Path | None:
    """Find the labels' file by the name of the images' file, such as y_test.npy for x_test.npy."""
    swaps = (("images", "labels"), ("x", "y"), ("X", "y"), ("X", "Y"), ("data", "labels"))
    names = (re.sub(rf"(?<![A-Za-z]){old}(?![A-Za-z])", new, images.name).replace("idx3", "idx1") for old, new in swaps)
    return next((path for path in map(images.with_name, names) if path != images and path.is_file()), None)


def _from_image_files(path: Path, source: ImageSource, split: SplitName) -> ReadImages | None:
    # Only image files need Pillow.
    from harness.domains.image.data.image_files import ImagePixels
    from harness.domains.image.data.image_lists import list_csv, list_folder

    if path.is_dir() and not source.labels:
        _refuse_settings(source, "a folder per class", "images")
        origin = _split_folder(path, split)
        if origin is None:
            return None
        entries = list_folder(origin)
    elif split == "train":
        return None
    elif path.is_dir():
        origin = Path(str(source.labels))
        if not origin.is_file():
            raise HarnessError(f"There is no file {origin}. With a folder, dataset.labels lists its images and labels.")
        entries = list_csv(origin, source, None, path)
    else:
        origin = path
        entries = list_csv(path, source, source.label_place or next(iter(source.label_columns), None))
    paths = [entry.name for entry in entries]
    slices = {key: [entry.slices[key] for entry in entries] for key in entries[0].slices}
    cells = [entry.label for entry in entries]
    if source.label_columns:
        records = Records(slices | {source.label_columns[0]: cells}, paths)
        with explained(str(origin)):
            headings = [records.named(heading, "dataset.labels") for heading in source.label_columns]
        labels = label_sets_in(records, headings, source, str(origin))
        slices = {key: texts for key, texts in slices.items() if key not in headings}
    else:
        labels = _labels(np.array(cells), len(cells), source, str(origin))
    pixels = ImagePixels([entry.file for entry in entries], source)
    content = digest(pixels.hash, labels.indices, paths)
    images = ImageSplit(pixels, labels.indices, content, paths, slices, label_sets=labels.sets)
    return ReadImages(images, pixels.shape, labels.class_names, pixels.dropped_alpha, labels.needs_order)


def _split_folder(path: Path, split: SplitName) -> Path | None:
    """Find the split's class folders. Without train/ beside test/ or val/, the whole folder is the test split."""
    parts = {child.name.lower(): child for child in path.iterdir() if child.is_dir()}
    test = next((parts[name] for name in TEST_FOLDERS if name in parts and "train" in parts), None)
    if split == "train":
        return parts["train"] if test else None
    return test or path


def _arrays(images: DiskArray | NDArray[Any], labels: Any, source: ImageSource, title: str) -> ReadImages:
    if not source.multi_label and labels.shape == (1, *images.shape[:1]):
        # MATLAB has no vectors, and saves a row.
        labels = labels[0]
    if not source.multi_label and labels.shape[:1] != images.shape[:1]:
        raise HarnessError(
            f"{title} has images of the shape {images.shape} and labels of the shape {labels.shape}. "
            "Give one label per image, with the samples along the first axis."
        )
    pixels = ArrayPixels(images, source, title)
    read = _labels(labels, images.shape[0], source, title)
    split = replace(pixels.split(read.indices), label_sets=read.sets)
    return ReadImages(split, pixels.shape, read.class_names, pixels.dropped_alpha, read.needs_order)


def _labels(labels: Any, count: int, source: ImageSource, title: str) -> Labels:
    """Read the labels of so many images. Names are only sorted until the model gives their order."""
    if source.multi_label:
        return read_label_sets(labels, count, source, title)
    if not source.classes and labels.dtype.kind in "USO":
        indices, names = class_indices(labels, (SORTED,), title, source.encoding)
        if are_names(names):
            return Labels(indices, names, needs_order=True)
    return Labels(*class_indices(labels, source.classes, title, source.encoding))


def _refuse_settings(source: ImageSource, form: str, *keys: str) -> None:
    """Raise an error if any of these settings is given, since they do not apply to this form of data."""
    if source.label_columns and form != "a CSV file":
        raise HarnessError(f"dataset.labels lists columns, which only a CSV file of images has, and not {form}.")
    for key in keys:
        if getattr(source, key):
            instead = " model.resize adapts them to a model." if form == "arrays" else ""
            raise HarnessError(f"dataset.{key} does not apply to {form}. Leave it out.{instead}")
