"""The published layouts: an array per kind as in CIFAR-10-C, or a folder per kind and severity as in ImageNet-C."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.core.budgets import SEVERITIES
from harness.core.dataset import Shape, Split, shape_text
from harness.core.errors import HarnessError
from harness.core.hashing import digest, file_digest
from harness.domains.image.corruptions import CIFAR_LAYOUT, FOLDER_LAYOUT, IMAGENET_C
from harness.domains.image.data.array_files import DiskArray, open_array
from harness.domains.image.data.downloads import damage_explained

# ImageNet-C has 250,000 files per kind, so a sample of them stands for its content.
FILES_HASHED = 20
FIX = "or download it again"


@dataclass(frozen=True)
class _Arrays:
    """The test split five times over, by rising severity, channels last."""

    path: Path
    array: DiskArray

    @cached_property
    def edition(self) -> str:
        return f"{CIFAR_LAYOUT}-{file_digest(self.path)[:16]}"

    def images(self, rows: NDArray[Any], severity: int) -> NDArray[Any]:
        return self.array[rows + (severity - 1) * self.array.shape[0] // len(SEVERITIES)].transpose(0, 3, 1, 2)


@dataclass(frozen=True)
class _Folders:
    folder: Path
    split: Split
    shape: Shape

    @cached_property
    def edition(self) -> str:
        rows = range(0, len(self.split), max(1, len(self.split) // FILES_HASHED))
        hashes = [file_digest(self._file(row, severity)) for severity in SEVERITIES for row in rows]
        of_imagenet = self.shape == (3, 224, 224) and all("ILSVRC2012_val_" in path for path in self.split.paths)
        return f"{IMAGENET_C if of_imagenet else FOLDER_LAYOUT}-{digest(hashes)[:16]}"

    def images(self, rows: NDArray[Any], severity: int) -> NDArray[Any]:
        from harness.domains.image.data.image_files import decoded

        return decoded([str(self._file(row, severity)) for row in rows], self.shape)

    @cached_property
    def _class_folders(self) -> dict[str, str]:
        """Find the folders by file names that are unique, as ImageNet's are. The clean images may lie in others."""
        files = list(self.folder.glob("1/*/*"))
        published = Counter(file.stem for file in files)
        classes = {file.parent.name for file in files}
        clean = Counter(path.stem for path in map(Path, self.split.paths) if path.parent.name not in classes)
        return {file.stem: file.parent.name for file in files if clean[file.stem] == published[file.stem] == 1}

    def _file(self, row: int, severity: int) -> Path:
        """Find a sample's file by the sample's last folder and its name, whatever the suffix."""
        sample = Path(self.split.paths[row])
        stem = self.folder / str(severity) / self._class_folders.get(sample.stem, sample.parent.name) / sample.stem
        files = (Path(f"{stem}{suffix}") for suffix in (sample.suffix, ".JPEG", ".jpg", ".png"))
        file = next(filter(Path.is_file, files), None)
        if not file:
            raise HarnessError(
                f"There is no {stem}{sample.suffix}, the corrupted {sample}. Use the data that it was made from."
            )
        return file


def open_published(folder: str, kind: str, split: Split, shape: Shape) -> _Arrays | _Folders:
    """The published images of one kind under `folder`, matched to the clean `split` of images of `shape`."""
    root = Path(folder)
    if not root.is_dir():
        raise HarnessError(f"There is no folder {root}. Name the one that holds CIFAR-10-C or ImageNet-C.")
    # Archives unpack into a folder of their own, and ImageNet-C comes in four.
    places = [root, *sorted(child for child in root.iterdir() if child.is_dir())]
    path = next((place / f"{kind}.npy" for place in places if (place / f"{kind}.npy").is_file()), None)
    if path:
        return _Arrays(path, _matching_array(path, split, shape))
    tree = next((place / kind for place in places if (place / kind / "1").is_dir()), None)
    if not tree:
        raise HarnessError(f"{root} has neither {kind}.npy nor {kind}/1/. Add it, or choose kinds with attack.name.")
    if not split.paths:
        raise HarnessError(
            f"{tree} is matched by file name, so it needs the clean images as files: dataset.path=FOLDER."
        )
    return _Folders(tree, split, shape)


def _matching_array(path: Path, split: Split, shape: Shape) -> DiskArray:
    with damage_explained(path, FIX):
        array = open_array(path)
    expected = (len(SEVERITIES) * len(split), *shape[1:], shape[0])
    if array.shape != expected or array.dtype != np.uint8:
        raise HarnessError(
            f"{path} holds {shape_text(array.shape)} of {array.dtype}, and this dataset needs {shape_text(expected)} "
            "bytes. Use the dataset that it was made from."
        )
    labels = path.with_name("labels.npy")
    with damage_explained(labels, FIX):
        if not np.array_equal(open_array(labels)[: len(split)].ravel(), split.labels):
            raise HarnessError(f"{labels} differs from this dataset's labels. Use the dataset that it was made from.")
    return array
