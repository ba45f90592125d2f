"""Corruptions: the images, their cache, the published layouts, and the errors that are reported."""

import importlib.resources
import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from harness.core.budgets import SEVERITIES
from harness.core.paths import cache_folder
from harness.domains.image.corruptions import ALEXNET_ERRORS, KINDS, splits
from harness.domains.image.corruptions.cache import cached_rows
from harness.domains.image.corruptions.generate import corrupt
from harness.domains.image.dataset import ImageSplit
from harness.domains.image.domain import IMAGES
from harness.protocol.order import sample_order
from harness.runner.models.train import architecture_of
from harness.store import open_store
from harness.store.records.models import load_weights, model_named
from harness.training.frameworks.torch import build
from tests.support import TORCH_0, TORCH_1, aggregate, matrix, run, runs_of

PHOTOS = Path(str(importlib.resources.files("foolbox")), "data")
FEW = ("protocol.samples=40", "protocol.repeats=1")


def photos(prefix, count, side=None):
    images = (Image.open(path) for path in sorted(PHOTOS.glob(f"{prefix}_*"))[:count])
    arrays = (np.atleast_3d(image.resize((side, side)) if side else image) for image in images)
    return np.stack(list(arrays)).transpose(0, 3, 1, 2).astype(np.float32) / 255


def predictions(name, images):
    store = open_store()
    model = model_named(store, name)
    network = build(architecture_of(model.spec, (1, 28, 28), 10), load_weights(store, model)).eval()
    return network(torch.from_numpy(images)).argmax(1).numpy()


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return cache_folder() / "corruptions"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("prefix", "side"), matrix([("mnist", None), ("cifar10", None), ("imagenet", 64)], quick=[("cifar10", None)])
)
def test_each_severity_changes_small_images_more(kind, prefix, side):
    images = photos(prefix, 8, side)
    changes = [
        np.mean(
            [np.square(corrupt(image, kind, severity, seed) / 255 - image).mean() for seed, image in enumerate(images)]
        )
        for severity in SEVERITIES
    ]
    assert changes[0] > 0 and (np.diff(changes) > 0).all() and changes[-1] < 0.3
    np.testing.assert_array_equal(*(corrupt(images[0], kind, 3, 7) for _ in range(2)))


@pytest.mark.parametrize("kind", matrix(KINDS, quick=[kind for kind in KINDS if kind != "glass_blur"]))
def test_large_images_are_seeded_too(kind):
    (image,) = photos("imagenet", 1, 128)
    first, again = (corrupt(image, kind, 2, 7) for _ in range(2))
    assert first.shape == image.shape and (first == again).all() and 0 < np.abs(first / 255 - image).mean() < 0.4


@pytest.mark.parametrize(("kind", "ours", "theirs"), [("brightness", 2, 1), ("contrast", 3, 1)])
def test_small_images_change_as_in_the_library_where_the_levels_meet(kind, ours, theirs):
    from imagecorruptions import corrupt as library

    (image,) = photos("cifar10", 1)
    expected = library(np.rint(image.transpose(1, 2, 0) * 255).astype(np.uint8), theirs, kind).transpose(2, 0, 1)
    assert np.abs(corrupt(image, kind, ours, 0).astype(int) - expected).max() <= 1


def test_noise_has_the_published_strength():
    grey = np.full((3, 32, 32), 0.5, np.float32)
    spreads = [(corrupt(grey, "gaussian_noise", severity, 0) / 255).std() for severity in SEVERITIES]
    assert spreads == pytest.approx([0.04, 0.06, 0.08, 0.09, 0.10], rel=0.05)


def test_images_are_made_once_and_again_only_if_damaged(empty_cache, digits, monkeypatch):
    made = []
    monkeypatch.setattr(splits, "corrupt", lambda *arguments: made.append(1) or corrupt(*arguments))
    fog = splits.corrupted(digits.test, "fog", 3, None)
    first = fog.inputs(np.array([5, 900, 0]))
    np.testing.assert_array_equal(fog.inputs(np.array([0, 5, 6]))[:2], first[[2, 0]])
    assert len(made) == 4
    with next(empty_cache.iterdir()).open("r+b") as file:
        file.write(b"damage")
    np.testing.assert_array_equal(fog.inputs(np.array([5, 900, 0])), first)
    assert len(made) == 5


def test_the_cache_keeps_to_its_limit_and_drops_the_oldest(empty_cache, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE_GB", "0.001")

    def ask(key, rows=4):
        images = cached_rows(key, (100_000,), range(rows), lambda rows: np.ones((len(rows), 100_000), np.uint8))
        assert images.all() and sum(file.stat().st_blocks * 512 for file in empty_cache.iterdir()) <= 10**6

    for age, key in enumerate("aba"):
        ask(key)
        os.utime(empty_cache / key, (age, age))
    ask("c")
    ask("too large", 20)
    assert sorted(file.name for file in empty_cache.iterdir()) == ["a", "c"]


def test_errors_and_mce_equal_those_computed_directly(store, digits):
    run(
        "evaluate",
        "-m",
        f"name={TORCH_0},{TORCH_1}",
        "attack=corruption",
        "attack.name=fog,contrast",
        "protocol.samples=200",
    ).ok()
    document = aggregate(f"models={TORCH_0}", f"baseline={TORCH_1}", "protocol.samples=200")
    ids = sample_order(1000, 0)[:200]

    def error(name, split):
        return (predictions(name, split.inputs(ids)) != digits.test.labels[ids]).mean()

    errors = {
        name: np.array(
            [
                [error(name, splits.corrupted(digits.test, kind, severity, None)) for severity in SEVERITIES]
                for kind in ("fog", "contrast")
            ]
        )
        for name in (TORCH_0, TORCH_1)
    }
    rises = {name: (values - error(name, digits.test)).sum(1) for name, values in errors.items()}
    (summary,) = document["corruption_summary"]
    np.testing.assert_allclose([row["error_by_severity"] for row in document["corruptions"]], errors[TORCH_0])
    assert summary["mCE"] == pytest.approx((errors[TORCH_0].sum(1) / errors[TORCH_1].sum(1)).mean())
    assert summary["relative_mCE"] == pytest.approx((rises[TORCH_0] / rises[TORCH_1]).mean())
    assert any("not with figures published" in note for note in document["notes"])
    assert [attack["label"] for attack in document["attacks"]] == ["boundary", "fgsm", "single_pixel"]

    named = aggregate("models=torch-*", "attacks=[fgsm,corruption.fog@5]")
    assert sum(model["P"]["corruption.fog@5"] for model in named["models"]) in (0, 1)
    assert len(aggregate("models=torch-*", "attacks=corruption@2")["attacks"]) == 2
    run("aggregate", "attacks=corruption.snow@2").refused("corruption.snow").follow_advice()
    assert any("left out" in note for note in aggregate()["notes"])
    run("aggregate", "models=torch-*", "baseline=alexnet").refused("ImageNet-C only")
    run("aggregate", "models=torch-*", "attacks=corruption.fog@7").refused("1 to 5")


def test_an_attack_runs_on_top_of_a_corruption(store, digits):
    run("evaluate", "-m", f"name={TORCH_0},{TORCH_1}", "dataset.corruption=fog@2", "attack=fgsm", *FEW).ok()
    ids, foggy = sample_order(1000, 0)[:40], splits.corrupted(digits.test, "fog", 2, None)
    metrics = runs_of(store)[-1].data.metrics
    assert metrics["clean_accuracy"] == (predictions(TORCH_1, foggy.inputs(ids)) == foggy.labels[ids]).mean()
    assert aggregate("models=torch-*")["dataset"] == "mnist_5k"
    on_fog = aggregate("models=torch-*", "dataset=*fog@2", "attacks=[fgsm,pgd]", "fill=true")
    assert on_fog["dataset"] == "mnist_5k+fog@2" and len(runs_of(store, "model")) == 4


def test_the_cifar_10_c_layout(store, digits):
    test = digits.test
    Path("C/CIFAR-10-C").mkdir(parents=True)
    # Severity 4 is the clean set, and the others are black.
    np.save(
        "C/CIFAR-10-C/fog.npy",
        np.concatenate([test.pixels * (severity == 4) for severity in SEVERITIES]).transpose(0, 2, 3, 1),
    )
    np.save("C/CIFAR-10-C/labels.npy", np.tile(test.labels, 5))
    words = ("evaluate", f"name={TORCH_0}", "attack=corruption", "attack.published=C", *FEW)
    run(*words).refused("gaussian_noise.npy")
    run(*words, "attack.name=fog").ok()
    document = aggregate(f"models={TORCH_0}")
    (row,), (summary,) = document["corruptions"], document["corruption_summary"]
    assert (
        row["images"] == "cifar-c"
        and row["error_by_severity"][3] == summary["clean_error"] < row["error_by_severity"][2]
    )
    assert IMAGES.corruptions.generated_note not in " ".join(document["notes"])
    on_top = ("evaluate", f"name={TORCH_0}", "attack=fgsm", *FEW)
    clean_again = run(*on_top, "dataset.corruption=fog@4", "dataset.published=C").ok().out
    assert re.search(r"success [^,]*%[^,]*", run(*on_top).ok().out)[0] in clean_again
    np.save("C/CIFAR-10-C/labels.npy", np.tile(test.labels[::-1], 5))
    splits._source.cache_clear()
    run(*words, "attack.name=fog").refused("labels.npy differs")


def test_the_imagenet_c_layout_and_no_alexnet_on_a_subset_of_classes(blank):
    for row in range(8):
        name, white = f"n0{row % 2}/ILSVRC2012_val_{row:08}.JPEG", row % 2
        places = {"val": white, **{f"C/weather/fog/{severity}": white ^ (row < severity) for severity in SEVERITIES}}
        for place, is_white in places.items():
            Path(place, name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (224, 224), (255 * is_white, 9, 0)).save(Path(place, name))
    Path("red.py").write_text("def predict(batch): return batch[:, 0].mean((1, 2)) * 4 - 2")
    data = ("dataset.path=val", "dataset.classes=sorted", "model.factory=red.py:predict")
    run("evaluate", *data, "attack=corruption", "attack.name=fog", "attack.published=C").ok()
    ran, document = run("aggregate", "out=report.html").ok(), aggregate()
    (summary,) = document["corruption_summary"]
    assert document["corruptions"][0]["error_by_severity"] == [severity / 8 for severity in SEVERITIES]
    assert (summary["baseline"], summary["mCE"]) == (None, None) and "all 1,000 classes" in ran.out
    assert "No attack has run" in ran.out and "1 of 15 kinds" in ran.out
    run("aggregate", "baseline=alexnet").refused("all 1,000 classes")


@pytest.mark.integration
def test_alexnets_constants_on_a_flat_imagenet_with_all_classes(blank):
    """The model knows two of the 1,000 classes, and the samples drawn are of others."""
    Image.new("RGB", (300, 260), "yellow").save("clean.JPEG")
    Image.new("RGB", (224, 224), "black").save("foggy.JPEG")
    Path("val").mkdir()
    names = [f"ILSVRC2012_val_{row:08}.JPEG" for row in range(1000)]
    for severity in SEVERITIES:
        Path(f"C/fog/{severity}/n01440764").mkdir(parents=True)
    for name in names:
        os.link("clean.JPEG", f"val/{name}")
        for severity in SEVERITIES:
            os.link("foggy.JPEG", f"C/fog/{severity}/n01440764/{name}")
    Path("val.txt").write_text("".join(f"{name} {row}\n" for row, name in enumerate(names)))
    Path("net.py").write_text("def predict(batch): return (batch.mean((1, 2, 3)) < 0.5) * 1")
    data = ("dataset.path=val", "dataset.labels=val.txt", "dataset.resize=256", "dataset.size=224")
    attack = ("attack=corruption", "attack.name=fog", "attack.published=C", "protocol.samples=8")
    run("evaluate", *data, *attack, "model.factory=net.py:predict", "min_accuracy=0").ok()
    (summary,) = aggregate()["corruption_summary"]
    assert (summary["baseline"], summary["mCE"]) == ("alexnet", pytest.approx(1 / ALEXNET_ERRORS["fog"]))


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("attack=corruption attack.name=fogg", "Did you mean fog?"),
        ("attack=corruption@6", "1 to 5"),
        ("attack=corruption attack.eps=0.1", "1 to 5"),
        ("attack=corruption attack.published=absent", "no file or folder"),
        ("dataset.corruption=fog", "KIND@SEVERITY"),
        ("attack=certify attack.alpha=1", "attack.alpha"),
        ("attack=clean@0.1", "no budget"),
    ],
)
def test_a_mistake_is_refused_before_any_work(words, phrase):
    run("evaluate", *words.split()).refused(phrase)
    assert not list(Path().iterdir())


def test_a_corrupted_split_has_an_identity_of_its_own(digits):
    other = ImageSplit(digits.test.pixels[::-1].copy(), digits.test.labels)
    cases = [(digits.test, "fog", 1), (digits.test, "fog", 2), (digits.test, "snow", 1), (other, "fog", 1)]
    assert len({digits.test.hash, *(splits.corrupted(*case, None).hash for case in cases)}) == 5
