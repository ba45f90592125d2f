"""Image files as people have them. The oracle is the same digits as the named dataset holds them."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageFile

from harness.domains.image.data import array_files, image_files, image_lists
from tests.domains.image.support import opened, refused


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


def test_input_past_a_limit_is_refused_from_its_header(folder, monkeypatch):
    with Path("x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (10**9, 28, 28)})
    refused("x.npy", f"over {array_files.MAX_BYTES // 10**9} GB")
    np.savez("wide.npz", x=np.zeros((1, 2000, 8), np.uint8), y=[0])
    refused("wide.npz", "1024 pixels")
    Image.new("1", (10_000, 9_000)).save(folder / "0" / "huge.png")
    refused(folder, "huge.png", "megapixels")
    monkeypatch.setattr(image_lists, "MAX_SAMPLES", 10)
    refused(folder, "over 10 images")
