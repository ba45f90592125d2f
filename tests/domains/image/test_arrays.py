"""Users' data in the forms that people save. The oracle is the same digits as the named dataset holds them."""

import gzip
import json
import tracemalloc
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFile

from harness import HarnessError
from harness.core.source import DataSource
from harness.domains.image.data import array_files, listing
from harness.domains.image.data import images as image_files
from harness.domains.image.data.own import from_arrays, open_own
from harness.domains.image.dataset import ImageSplit
from harness.domains.labels import class_indices
from harness.protocol.order import sample_order

NAMES = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])


def opened(path, **settings):
    return open_own(DataSource(name="file", path=str(path), **settings).anchored())


def refused(path, *phrases, **settings):
    with pytest.raises(HarnessError) as raised:
        opened(path, **settings).test.inputs(slice(None))
    assert all(phrase in str(raised.value) for phrase in phrases), raised.value


@pytest.fixture(scope="module")
def few(digits):
    return ImageSplit(digits.test.pixels[::25].copy(), digits.test.labels[::25])


@pytest.fixture
def folder(few):
    for row, (image, label) in enumerate(zip(few.pixels, few.labels, strict=True)):
        Path("images", str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(f"images/{label}/{row:02}.png")
    return Path("images")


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
        from_arrays(images, np.arange(5), DataSource(name="memory")).test.inputs(slice(None)), images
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
    assert [opened("test.npz", layout=each).shape for each in ("nchw", "nhwc")] == [(3, 5, 3), (3, 3, 5)]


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


@pytest.mark.parametrize(
    ("form", "classes"),
    [
        (lambda y: np.eye(10)[y], ()),
        (lambda y: np.eye(10)[y] * 0.9 + 0.01, ()),
        (lambda y: y[:, None], ()),
        (lambda y: y[None], ()),
        (lambda y: y.astype(np.float32), ()),
        (lambda y: y.astype(str), ()),
        (lambda y: np.char.mod("%.18e", y), ()),
        (lambda y: NAMES[y], tuple(NAMES)),
        (lambda y: NAMES[y].astype(bytes), tuple(NAMES)),
        (lambda y: y + 1, tuple(map(str, range(1, 11)))),
    ],
)
def test_every_form_of_labels_is_the_same_data(few, form, classes):
    np.savez("test.npz", images=few.pixels, labels=form(few.labels))
    assert opened("test.npz", classes=classes).test.hash == few.hash


@pytest.mark.parametrize(
    ("labels", "classes", "phrase"),
    [
        ([0, -1], (), "out of range"),
        ([0, 2], ("cat", "dog"), "out of range"),
        ([0.5, 1], (), "no whole number"),
        ([np.nan, 1], (), "no whole number"),
        (["cat", "dog"], (), "dataset.classes=[cat,dog]"),
        (["cat", "dogs"], ("cat", "dog"), "Did you mean dog?"),
        ([[1, 1], [0, 1]], (), "not one-hot"),
    ],
)
def test_labels_that_would_mislead_are_refused(labels, classes, phrase):
    with pytest.raises(HarnessError) as raised:
        class_indices(np.array(labels), classes, "the data")
    assert phrase in str(raised.value)


@settings(max_examples=25)
@given(st.permutations(list(NAMES)))
def test_names_map_to_the_outputs_as_listed(order):
    indices, names = class_indices(NAMES, tuple(order), "the data")
    assert [names[index] for index in indices] == list(NAMES) and list(names) == order


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffdog\r\ncat\r\n",
        '["dog", "cat"]',
        '{"cat": 1, "dog": 0}',
        '{"cat": "1", "dog": "0"}',
        json.dumps({"id2label": {"1": "cat", "0": "dog"}}),
    ],
)
def test_classes_from_a_file(content):
    Path("classes").write_text(content, encoding="utf-8")
    assert class_indices(np.array(["cat", "dog"]), ("classes",), "")[0].tolist() == [1, 0]
    assert class_indices(np.array(["10", "9", "2"]), ("sorted",), "")[0].tolist() == [0, 2, 1]


def test_npy_idx_and_keras_layouts(few):
    np.save("x_test.npy", few.pixels)
    np.save("y_test.npy", few.labels)
    for name, array in (("t10k-images-idx3-ubyte.gz", few.pixels[:, 0]), ("t10k-labels-idx1-ubyte.gz", few.labels)):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        Path(name).write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes()))
    np.savez("both.npz", x_train=few.pixels[:9], y_train=few.labels[:9], x_test=few.pixels, y_test=few.labels)
    assert {opened(each).test.hash for each in ("x_test.npy", "t10k-images-idx3-ubyte.gz", "both.npz")} == {few.hash}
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


def test_image_files_as_people_have_them(folder, few):
    def resave(row, change, suffix=".png", **options):
        (path,) = folder.glob(f"*/{row:02}.png")
        image = change(Image.open(path).copy())
        path.unlink()
        image.save(path.with_suffix(suffix), "PNG", **options)

    sideways = Image.Exif()
    sideways[0x0112] = 6
    resave(0, lambda image: image.convert("RGBA"))
    resave(1, lambda image: image.convert("RGB"), ".PNG")
    resave(2, lambda image: Image.fromarray(np.asarray(image).astype(np.uint16) * 257))
    resave(3, lambda image: image.transpose(Image.Transpose.ROTATE_90), exif=sideways)
    resave(4, lambda image: image.convert("P"), ".JPG")
    resave(5, lambda image: Image.fromarray(np.pad(np.asarray(image), ((0, 0), (6, 6)), constant_values=0)))
    resave(6, lambda image: image.resize((112, 112), Image.Resampling.BICUBIC))
    for litter in (
        ".DS_Store",
        "0/._00.png",
        "0/Thumbs.db",
        "0/notes.txt",
        ".ipynb_checkpoints/00.png",
        "__MACOSX/0/1.png",
    ):
        (folder / litter).parent.mkdir(parents=True, exist_ok=True)
        (folder / litter).write_bytes(b"litter")
    (folder / "0" / "loop").symlink_to(folder.absolute())
    dataset = opened(folder)
    read, expected = dataset.test.inputs(slice(None)), few.inputs(slice(None))
    assert dataset.shape == (1, 28, 28) and dataset.test.paths[:2] == ["0/00.png", "0/01.PNG"]
    np.testing.assert_array_equal(dataset.test.labels, few.labels)
    np.testing.assert_array_equal(np.delete(read, 6, 0), np.delete(expected, 6, 0))
    assert np.abs(read[6] - expected[6]).mean() < 0.02


def test_a_damaged_image_is_named(folder):
    (folder / "3" / "broken.jpg").write_bytes(b"<html>")
    refused(folder, "broken.jpg")
    (folder / "3" / "broken.jpg").write_bytes((folder / "0" / "00.png").read_bytes()[:-120])
    assert not ImageFile.LOAD_TRUNCATED_IMAGES
    refused(folder, "broken.jpg")


def test_a_format_that_pillow_lacks_does_not_stop_the_others(folder, monkeypatch):
    monkeypatch.setattr(image_files, "FORMATS", ("NEWER", *image_files.FORMATS))
    monkeypatch.setattr(image_files, "_known_formats", image_files._known_formats.__wrapped__)
    assert opened(folder).shape == (1, 28, 28)


CSV_FORMS = {
    "plain": lambda rows: "path,label,site\n" + "".join(f"{path},{label},{site}\n" for path, label, site in rows),
    "excel": lambda rows: (
        "\ufeffsep=;\r\nTest set;;\r\n;;\r\nsite;File Name;Label;\r\n"
        + "".join(f'{site};"{path}";{label},0;\r\n' for path, label, site in rows).replace("/", "\\")
        + ";;\r\nChecked in May\r\n"
    ),
    "pandas, shuffled": lambda rows: (
        ",path,label,site\n"
        + "".join(f"{index},./{path}, {label} ,{site}\n" for index, (path, label, site) in enumerate(rows[::-1]))
    ),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("form", CSV_FORMS)
def test_a_csv_as_spreadsheets_save_it(folder, few, form, encoding):
    clean = opened(folder).test
    sites = ["Zürich" if row % 3 else "Oslo" for row in range(len(few))]
    (folder / "list.csv").write_text(CSV_FORMS[form](list(zip(clean.paths, few.labels, sites, strict=True))), encoding)
    split = opened(folder / "list.csv").test
    assert (split.content_hash, split.paths, split.slices) == (clean.hash, clean.paths, {"site": sites})


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("path,label\n0/00.png,0\n0/99.png,0\n", "line 3 names 0/99.png"),
        ("path,label\n0/00.png,0\n0/01.png,\n", "line 3 lacks its label"),
        ("path,label\n0/00.png,0\n,1\n0/01.png,0\n", "line 3 lacks its path"),
        ("path,label\n0/00.png,0\n0/00.png,1\n", "2 times"),
        ("path,a,b\n0/00.png,0,1\n", "dataset.labels"),
        ("just text", "no line has"),
        ('path,label,note\n0/00.png,0,"a\n0/01.png,0,b\n', "line 2 has a stray quote"),
        ('path,label,note\n0/00.png,0,"a\n0/01.png,0,b"\n', "line 2 has a stray quote"),
        ('path,note,label\n0/00.png,"a,0\n0/01.png,b",1\n', "line 2 has a stray quote"),
    ],
)
def test_a_csv_that_would_mislead_is_refused(folder, content, phrase):
    (folder / "list.csv").write_text(content)
    refused(folder / "list.csv", phrase)


def test_every_row_of_a_csv_is_read_or_named(folder, caplog):
    (folder / "1" / "04.png").rename(folder / "1" / "04.jpe")
    (folder / "1" / "05.png").rename(folder / "1" / "05")
    rows = ["camera,path,label", '"a\nb",1/05,1', "# 1,0/00.png,0", "# checked", "main,1/04.jpe,1", "main,gone.dcm,1"]
    (folder / "list.csv").write_text("\n".join(["Saved as,list.csv", *rows]))
    split = opened(folder / "list.csv").test
    assert split.labels.tolist() == [0, 1, 1] and split.slices == {"camera": ["# 1", "main", "a b"]}
    said = caplog.text
    assert all(text in said for text in ("line 1 (Saved", "line 5 (# 1", "line 6 (# checked)", "gone.dcm"))


def test_lists_in_a_named_encoding(folder):
    (folder / "list.csv").write_text("0/00.png,кот\n1/04.png,пёс\n", "cp1251")
    Path("classes.txt").write_text("\n".join(["пёс", "кот"]), "cp1251")
    dataset = opened(folder / "list.csv", classes="classes.txt", encoding="windows-1251")
    assert (dataset.test.labels.tolist(), dataset.class_names) == ([1, 0], ("пёс", "кот"))
    assert class_indices(np.array(["é".encode("cp1252"), b"a"]), ("a", "é"), "")[0].tolist() == [1, 0]


def test_a_csv_finds_names_that_another_system_spelt(folder):
    (folder / "0" / "00.png").rename(folder / "0" / unicodedata.normalize("NFD", "Größe  1.PNG"))
    (folder / "list.csv").write_text("0/größe  1.png,0\n1/04.png,1\n", "cp1252")
    assert opened(folder / "list.csv").test.labels.tolist() == [0, 1]


def test_input_past_a_limit_is_refused_from_its_header(folder, monkeypatch):
    with Path("x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (10**9, 28, 28)})
    refused("x.npy", f"over {array_files.MAX_BYTES // 10**9} GB")
    np.savez("wide.npz", x=np.zeros((1, 2000, 8), np.uint8), y=[0])
    refused("wide.npz", "1024 pixels")
    Image.new("1", (10_000, 9_000)).save(folder / "0" / "huge.png")
    refused(folder, "huge.png", "megapixels")
    monkeypatch.setattr(listing, "MAX_SAMPLES", 10)
    refused(folder, "over 10 images")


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
    assert not {"resize", "interpolation", "encoding"} & DataSource(name="mnist").model_dump().keys()
    source = DataSource(name="file", size=8, resize=9, interpolation="bicubic", encoding="cp1251")
    assert DataSource(**source.model_dump(mode="json")) == source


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


def test_ids_that_lost_their_leading_zeros_are_named_as_the_cause(folder):
    Path("ids.csv").write_text("id,label\n0,0\n1,0\n")
    refused(folder / "0", "line 3 (1,0)", "leading zeros", labels="ids.csv")


@pytest.mark.parametrize(("header", "separator"), [("", " "), ("", "\t"), ("id,name\n", ",")])
def test_a_file_of_classes_may_number_its_lines(few, header, separator):
    Path("classes.txt").write_text(header + "".join(f"{index}{separator}{name}\n" for index, name in enumerate(NAMES)))
    for labels in (NAMES[few.labels], few.labels):
        np.savez("test.npz", x=few.pixels, y=labels)
        dataset = opened("test.npz", classes="classes.txt")
        assert dataset.test.labels.tolist() == few.labels.tolist() and dataset.classes == 10
