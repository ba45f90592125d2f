"""Images of other numbers of channels than 1 and 3."""

import io
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from harness.domains.image.corruptions import KINDS
from harness.domains.image.corruptions.generate import corrupt
from harness.domains.image.models.defences import defended
from harness.domains.image.pictures import TILE, _tile
from harness.domains.settings import DefenceSettings
from harness.models.classifier import Classifier
from tests.domains.image.support import opened, refused
from tests.support import run


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def levels(dataset):
    return np.rint(dataset.test.inputs(slice(None)) * 255)


@pytest.mark.parametrize("channels", [2, 5, 13])
@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_arrays_keep_all_channels(channels, axes):
    images = noise(3, channels, 16, 16)
    np.savez("test.npz", x=images.transpose(axes), y=np.arange(3))
    np.testing.assert_array_equal(levels(opened("test.npz")), images)
    refused("test.npz", f"{channels} channels", channels=3)
    refused("test.npz", "dataset.bgr", bgr=True)


def test_an_open_layout_is_asked_about_and_an_unlikely_one_is_confirmed():
    np.savez("open.npz", x=noise(2, 13, 8, 9), y=[0, 1])
    refused("open.npz", "dataset.layout")
    assert opened("open.npz", layout="nchw").shape == opened("open.npz", channels=13).shape == (13, 8, 9)
    np.savez("colour.npz", x=noise(2, 8, 8, 3), y=[0, 1])
    refused("colour.npz", "dataset.channels=8", layout="nchw")


@pytest.mark.parametrize("path", ["test.npz", "images"])
def test_a_fourth_channel_is_dropped_as_alpha_unless_it_is_asked_for(path):
    images = noise(2, 4, 8, 8)
    np.savez("test.npz", x=images, y=[0, 1])
    for label, image in enumerate(images):
        Path("images", str(label)).mkdir(parents=True)
        Image.fromarray(image.transpose(1, 2, 0)).save(f"images/{label}/a.png")
    unset, three, four = (opened(path, channels=channels) for channels in (None, 3, 4))
    assert [dataset.dropped_alpha for dataset in (unset, three, four)] == [True, False, False]
    assert unset.test.hash == three.test.hash != four.test.hash
    np.testing.assert_array_equal(levels(unset), images[:, :3])
    np.testing.assert_array_equal(levels(four), images)


def test_a_fourth_band_does_not_weight_the_others_in_resizing():
    Path("images/0").mkdir(parents=True)
    Image.fromarray(noise(16, 16, 4)).save("images/0/a.png")
    three, four = (levels(opened("images", channels=channels, size=9)) for channels in (3, 4))
    np.testing.assert_array_equal(four[:, :3], three)


def test_files_whose_bands_cannot_be_kept_are_named(caplog):
    Path("images/0").mkdir(parents=True)
    for bands, photometric, planes in ((5, "rgb", "contig"), (13, "minisblack", "separate")):
        pixels = noise(8, 8, bands) if planes == "contig" else noise(bands, 8, 8)
        extra = [0] * (bands - (3 if photometric == "rgb" else 1))
        tifffile.imwrite("images/0/a.tif", pixels, photometric=photometric, planarconfig=planes, extrasamples=extra)
        refused("images", "a.tif", ".npz")
    tifffile.imwrite("images/0/a.tif", noise(8, 8, 4), photometric="rgb", extrasamples=[0])
    assert opened("images").dropped_alpha
    refused("images", "a.tif", ".npz", channels=4)
    tifffile.imwrite("images/0/a.tif", noise(6, 8, 8), photometric="minisblack")
    opened("images")
    assert "the first is read" in caplog.text
    Image.new("CMYK", (8, 8), (0, 255, 255, 0)).save("images/0/a.tif")
    assert levels(opened("images"))[0, :, 0, 0].tolist() == [255, 0, 0] and "CMYK" in caplog.text
    refused("images", "is CMYK", channels=4)


@pytest.mark.parametrize("kind", KINDS)
def test_corruptions_move_bands_alike_and_give_each_its_own_noise(kind):
    grey = noise(1, 32, 32) / np.float32(255)
    bands = corrupt(grey.repeat(5, 0), kind, 3, 7)
    assert bands.shape == (5, 32, 32) and (bands[0] == corrupt(grey, kind, 3, 7)[0]).all()
    assert (bands[0] == bands[4]).all() != kind.endswith("_noise")


@pytest.mark.parametrize("channels", [1, 2, 4])
def test_the_jpeg_defence_compresses_each_band(channels):
    images = noise(2, channels, 16, 16)
    model = defended(Classifier(lambda inputs: inputs), DefenceSettings(jpeg=50))
    result = model.preprocess(torch.from_numpy(images) / 255, False)
    file = io.BytesIO()
    Image.fromarray(images[1, -1]).save(file, "JPEG", quality=50)
    np.testing.assert_array_equal((result[1, -1] * 255).round(), np.asarray(Image.open(file)))


@pytest.mark.parametrize("channels", [2, 4, 13])
def test_a_picture_shows_every_band(channels):
    greys = np.arange(channels) * 10
    tile = np.asarray(_tile(np.ones((channels, 8, 8), np.float32) * greys[:, None, None] / 255))
    assert tile.shape == (TILE, TILE, 3) and set(np.unique(tile)) - {255} == set(greys)


def test_every_kind_of_evaluation_says_that_alpha_was_dropped(blank):
    np.savez("test.npz", x=noise(30, 4, 8, 8), y=np.arange(30) % 2)
    Path("net.py").write_text("def predict(images):\n    return images.reshape(len(images), 3 * 8 * 8)[:, :2]\n")
    own = ("model.factory=net.py:predict", "dataset.path=test.npz", "min_accuracy=0")
    assert "dataset.channels=4 keeps it" in run("evaluate", *own, "attack=clean").ok().out
