"""ImageNet's files as people have them, and its published resizing."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from harness import HarnessError
from harness.core.budgets import SEVERITIES
from harness.domains.image.corruptions import splits
from harness.domains.labels import class_indices
from tests.domains.image.support import opened, refused

SYNSETS = {
    "n01440764": "tench, Tinca tinca",
    "n01484850": "great white shark, white shark",
    "n02012849": "crane",
    "n03126707": "crane",
    "n03710637": "maillot",
    "n03710721": "maillot, tank suit",
}
IDS = list(SYNSETS)
NAME_FILES = {
    "keras": json.dumps(
        {index: [key, names.split(",")[0].replace(" ", "_")] for index, (key, names) in enumerate(SYNSETS.items())}
    ),
    "synsets": "".join(f"{key} {names}\n" for key, names in SYNSETS.items()),
    "tabs": "".join(f"{key}\t{names}\r\n" for key, names in SYNSETS.items()),
}
LABELS = [3, 0, 2]
STEMS = [f"ILSVRC2012_val_{row:08}" for row in (1, 2, 3)]


def picture(path, width=12, height=10, seed=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8))
    image.save(path, "PNG")
    return image


@pytest.fixture
def val():
    for seed, stem in enumerate(STEMS):
        picture(f"val/{stem}.JPEG", seed=seed)
    Path("val.txt").write_text("".join(f"{stem}.JPEG {label}\n" for stem, label in zip(STEMS, LABELS, strict=True)))
    Path("synsets.txt").write_text(NAME_FILES["synsets"])


@pytest.mark.parametrize("layout", NAME_FILES)
def test_labels_by_synset_id_or_by_name(layout):
    Path("classes").write_text(NAME_FILES[layout])
    labels = ["n03126707", "tench", "great_white_shark", "great white shark", "n02012849", "n03710721"]
    indices, names = class_indices(np.array(labels), ("classes",), "the data")
    assert indices.tolist() == [3, 0, 1, 1, 2, 5] and len(set(names)) == len(names) == 6
    for name in ("crane", "maillot"):
        with pytest.raises(HarnessError, match=f"'{name}' twice"):
            class_indices(np.array([name]), ("classes",), "the data")


def test_training_folders_are_numbered_by_the_same_synsets(val):
    for split in ("train", "val"):
        picture(f"data/{split}/{IDS[3]}/a.png")
    dataset = opened("data", classes="synsets.txt")
    assert dataset.train.labels.tolist() == dataset.test.labels.tolist() == [3] and dataset.classes == 6


def test_a_flat_folder_with_either_list_of_labels(val):
    rows = [f"{stem},{IDS[label]} 1 2 30 40 {IDS[label]} 5 6 7 8 \n" for stem, label in zip(STEMS, LABELS, strict=True)]
    Path("LOC_val_solution.csv").write_text("ImageId,PredictionString\n" + "".join(reversed(rows)))
    listed, kaggle = (
        opened("val", labels="val.txt"),
        opened("val", labels="LOC_val_solution.csv", classes="synsets.txt"),
    )
    assert listed.test.labels.tolist() == LABELS and listed.test.hash == kaggle.test.hash
    refused("val", "dataset.labels")
    refused("val.txt", "dataset.path to their folder")


def test_the_devkits_numbering_is_refused(val):
    Path("ILSVRC2012_validation_ground_truth.txt").write_text("490\n361\n171\n")
    refused("val", "devkit", labels="ILSVRC2012_validation_ground_truth.txt")
    Path("map_clsloc.txt").write_text("n02119789 1 kit_fox\nn02100735 2 English_setter\n")
    refused("val", "devkit", labels="val.txt", classes="map_clsloc.txt")


def test_ids_that_could_be_labels_are_asked_about():
    for row in range(2):
        picture(f"images/{row}.png")
    Path("list.csv").write_text("label,id\n1,0\n0,1\n")
    refused("images", "dataset.images", labels="list.csv")
    assert opened("images", labels="list.csv", images="id").test.labels.tolist() == [1, 0]


# The sizes and corners that torchvision's formulas give, worked by hand: 341.3 and 383.6 are rounded down, and
# the margins 58.5 and 79.5 to the even number.
@pytest.mark.parametrize(
    ("size", "resized", "corner"),
    [((500, 375), (341, 256), (58, 16)), ((333, 499), (256, 383), (16, 80)), ((224, 224), (256, 256), (16, 16))],
)
@pytest.mark.parametrize(("interpolation", "resampling"), [(None, "BILINEAR"), ("bicubic", "BICUBIC")])
def test_resizing_and_cropping_as_torchvision_does(size, resized, corner, interpolation, resampling):
    (left, top), image = corner, picture("val/0/a.png", *size)
    expected = np.asarray(image.resize(resized, Image.Resampling[resampling]))[top : top + 224, left : left + 224]
    (pixels,) = opened("val", size=224, resize=256, interpolation=interpolation).test.inputs(slice(None))
    np.testing.assert_array_equal(pixels, expected.transpose(2, 0, 1) / np.float32(255))


def test_each_resizing_is_a_dataset_of_its_own_and_a_stray_key_is_refused(val):
    keys = [{}, {"resize": 9}, {"resize": 10}, {"resize": 9, "interpolation": "bicubic"}]
    assert len({opened("val", labels="val.txt", size=8, **settings).test.hash for settings in keys}) == 4
    refused("val", "needs a dataset.size", labels="val.txt", resize=9)
    refused("val", "needs a dataset.size", labels="val.txt", resize=9, size=10)
    refused("val", "dataset.interpolation", labels="val.txt", interpolation="bicubic")


def test_published_images_are_matched_by_name_and_not_cropped_again(val):
    for severity in SEVERITIES:
        images = [
            picture(f"C/fog/{severity}/{IDS[label]}/{stem}.JPEG", 8, 8, label)
            for stem, label in zip(STEMS, LABELS, strict=True)
        ]
    foggy = splits.corrupted(opened("val", labels="val.txt", size=8, resize=9).test, "fog", 5, "C")
    np.testing.assert_array_equal(foggy.inputs(slice(None)), np.stack(images).transpose(0, 3, 1, 2) / np.float32(255))
