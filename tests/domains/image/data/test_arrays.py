"""Arrays of images in the forms that people save. The oracle is the same digits as the named dataset holds them."""

import gzip
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from harness.domains.image.data.user_images import from_arrays
from harness.domains.image.dataset import ImageSplit
from harness.domains.settings import DataSettings
from harness.protocol.order import sample_order
from tests.domains.image.support import opened, refused

IMAGE_FORMS = {
    "bytes": lambda x: x,
    "floats to 255": lambda x: x.astype(np.float32),
    "float64 to 1": lambda x: x / 255,
    "float32 to 1": lambda x: x.astype(np.float32) / 255,
    "float16 to 1": lambda x: (x / 255).astype(np.float16),
    "int64": lambda x: x.astype(np.int64),
    "16 bits": lambda x: x.astype(np.uint16) * 257,
    "channels last": lambda x: x.transpose(0, 2, 3, 1),
    "no channel axis": lambda x: x[:, 0],
    "flat rows": lambda x: x.reshape(len(x), -1),
    "fortran order": np.asfortranarray,
}


@pytest.mark.parametrize("form", IMAGE_FORMS)
def test_every_type_and_layout_is_the_same_data(few, form):
    np.savez_compressed("test.npz", x=IMAGE_FORMS[form](few.pixels), y=few.labels)
    dataset = opened("test.npz")
    assert (dataset.test.hash, dataset.shape, dataset.classes) == (few.hash, (1, 28, 28), 10)
    np.testing.assert_array_equal(dataset.test.inputs(np.array([7, 3, 3])), few.inputs(np.array([7, 3, 3])))


def test_floats_between_grey_levels_are_not_rounded():
    images = np.random.default_rng(0).random((5, 3, 8, 8), dtype=np.float32)
    np.testing.assert_array_equal(
        from_arrays(images, np.arange(5), DataSettings(name="memory")).test.inputs(slice(None)), images
    )


def test_colour_arrays_as_bgr_and_rgba():
    colour = np.random.default_rng(0).integers(0, 256, (6, 3, 8, 9), np.uint8)
    last, expected = colour.transpose(0, 2, 3, 1), ImageSplit(colour, np.arange(6)).hash
    np.savez("bgr.npz", x=last[..., ::-1], y=np.arange(6))
    np.savez("rgba.npz", x=np.concatenate([last, np.full((6, 8, 9, 1), 255, np.uint8)], 3), y=np.arange(6))
    assert opened("bgr.npz", bgr=True).test.hash == opened("rgba.npz").test.hash == expected


def test_an_ambiguous_shape_is_asked_about():
    np.savez("test.npz", x=np.full((4, 3, 5, 3), 200, np.uint8), y=np.arange(4))
    refused("test.npz", "dataset.layout")
    assert [opened("test.npz", layout=layout).shape for layout in ("nchw", "nhwc")] == [(3, 5, 3), (3, 3, 5)]


@pytest.mark.parametrize(
    ("change", "phrases"),
    [
        (lambda x: (x / 255 - 0.13) / 0.31, ["standardised", "model.mean", "model.std"]),
        (lambda x: x / 127.5 - 1, ["standardised", "model.range"]),
        (lambda x: x / 255 / 0.31, ["none of [0, 1]"]),
        (lambda x: np.where(x == 255, np.nan, x), ["NaN"]),
        (lambda x: x[:-1], ["one label per image"]),
        (lambda x: x.reshape(-1, 7, 7, 16), ["N×H×W"]),
        (lambda x: x.astype(object), ["pickled"]),
    ],
)
def test_images_that_would_mislead_are_refused(few, change, phrases):
    np.savez("test.npz", x=change(few.pixels), y=few.labels)
    refused("test.npz", *phrases)


def test_npy_idx_and_keras_layouts(few):
    np.save("x_test.npy", few.pixels)
    np.save("y_test.npy", few.labels)
    for name, array in (("t10k-images-idx3-ubyte.gz", few.pixels[:, 0]), ("t10k-labels-idx1-ubyte.gz", few.labels)):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        Path(name).write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes()))
    np.savez("both.npz", x_train=few.pixels[:9], y_train=few.labels[:9], x_test=few.pixels, y_test=few.labels)
    assert {opened(file).test.hash for file in ("x_test.npy", "t10k-images-idx3-ubyte.gz", "both.npz")} == {few.hash}
    assert len(opened("both.npz").train) == 9
    Path("y_test.npy").rename("answers.npy")
    refused("x_test.npy", "dataset.labels")
    assert opened("x_test.npy", labels="answers.npy").test.hash == few.hash
    Path("x_test.npy").write_bytes(Path("x_test.npy").read_bytes()[:-5])
    refused("x_test.npy", "cut short", labels="answers.npy")


def test_a_file_sorted_by_class_is_sampled_at_random(digits):
    assert (np.diff(digits.test.labels) >= 0).all()
    np.savez("sorted.npz", x=digits.test.pixels, y=digits.test.labels)
    split = opened("sorted.npz").test
    assert len(set(split.labels[sample_order(len(split), 0)[:100]])) == 10


def test_memory_does_not_grow_with_the_number_of_images():
    def peak(count):
        np.savez("test.npz", x=np.full((count, 3, 64, 64), 200, np.uint8), y=np.arange(count) % 2)
        tracemalloc.start()
        opened("test.npz").test.inputs(np.arange(100))
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(6000) < 1.2 * peak(600)


def test_reading_rows_takes_little_more_memory_than_they_fill():
    np.savez("test.npz", x=np.full((40, 3, 512, 512), 100.5, np.float16), y=np.arange(40) % 2)
    split = opened("test.npz").test
    tracemalloc.start()
    inputs = split.inputs(np.arange(40))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * inputs.nbytes


def test_a_record_leaves_out_the_keys_that_the_first_release_lacks():
    assert not {"resize", "interpolation", "encoding"} & DataSettings(name="mnist").model_dump().keys()
    source = DataSettings(name="file", size=8, resize=9, interpolation="bicubic", encoding="cp1251")
    assert DataSettings(**source.model_dump(mode="json")) == source


def test_images_that_use_a_sliver_of_the_range_get_a_note(few, folder):
    for row, (image, label) in enumerate(zip(few.pixels, few.labels, strict=True)):
        Path("scans", str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0].astype(np.uint16) * 16).save(f"scans/{label}/{row}.tif")
    np.savez("twice.npz", x=few.pixels / 255 / 255, y=few.labels)
    assert f"only 0 to {255 * 16 / 65535:.3g} of [0, 1], so a budget is 16.1 times" in opened("scans").notes[0]
    assert "a budget is 255 times" in opened("twice.npz").notes[0]

    dark_first = few.pixels.copy()
    dark_first[:-1] //= 16
    np.savez("dark.npz", x=dark_first, y=few.labels)
    assert not opened(folder).notes and not opened("dark.npz").notes
