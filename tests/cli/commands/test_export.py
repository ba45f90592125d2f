"""`export`, and the pictures of `diff`, on models that are also run by hand."""

import base64
import csv
import io
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from harness.attacks.gradient.fgsm import FGSM
from harness.core.outcomes import Status
from harness.domains.image.pictures import CAPTION, GAP, LEFT, TILE
from harness.store import open_store
from harness.store.records.evaluations import find_evaluations, load_examples, load_outcomes
from tests.by_hand import EPS, IMAGES, LABELS, evaluate, fgsm, mlp
from tests.phrases import ATTACKING_AGAIN, WARNING
from tests.support import fingerprint, run

NAMES = ["zéro", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


@pytest.fixture(scope="module")
def two_models(built_once, blank_database):
    def fill(folder):
        shutil.copytree(blank_database, folder / "mlruns")
        np.savez(folder / "digits.npz", x=IMAGES.numpy(), y=LABELS.numpy())
        (folder / "names.txt").write_text("\n".join(NAMES), encoding="utf-8")
        data = (f"dataset.path={folder}/digits.npz", f"dataset.classes={folder}/names.txt")
        for seed, name in enumerate("ab"):
            torch.export.save(torch.export.export(mlp(seed), (IMAGES[:4],)), folder / f"{name}.pt2")
            model = (f"model.path={folder}/{name}.pt2", f"name={name}")
            run("evaluate", *model, *data, f"attack=fgsm@{EPS}", f"store={folder}/mlruns").ok()

    return built_once("two_models", fill)


@pytest.fixture
def store(two_models):
    return Path(shutil.copytree(two_models / "mlruns", "mlruns"))


def exported(*arguments):
    ran = run("export", "name=a", *arguments, "out=examples.npz").ok()
    with np.load("examples.npz", allow_pickle=False) as arrays:
        return dict(arrays), ran


def assert_adversarial(arrays, eps, order=np.inf):
    ids = arrays["sample_id"]
    assert len(ids) == len(set(ids)) > 0
    np.testing.assert_array_equal(arrays["clean"], IMAGES[ids])
    np.testing.assert_array_equal(arrays["label"], LABELS[ids])
    np.testing.assert_array_equal(arrays["prediction"], mlp()(torch.from_numpy(arrays["adversarial"])).argmax(1))
    assert (arrays["prediction"] != arrays["label"]).all()
    distances = np.linalg.norm((arrays["adversarial"] - arrays["clean"]).reshape(len(ids), -1), order, 1)
    np.testing.assert_allclose(arrays["distance"], distances, atol=1e-5)
    assert distances.max() <= eps + 1e-5 and arrays["adversarial"].min() >= 0 and arrays["adversarial"].max() <= 1


def broken_by_hand(seed=0):
    right, held = fgsm(mlp(seed))
    return np.flatnonzero(right & ~held).tolist()


def test_it_writes_every_example_that_fgsm_by_hand_finds_and_stores_nothing(store):
    before = fingerprint(store)
    arrays, ran = exported("attacks=fgsm")
    assert arrays["sample_id"].tolist() == broken_by_hand() and len(arrays["sample_id"]) > 8
    assert_adversarial(arrays, EPS)
    assert arrays["label_name"].tolist() == [NAMES[label] for label in arrays["label"]]
    assert arrays["prediction_name"].tolist() == [NAMES[prediction] for prediction in arrays["prediction"]]
    assert ATTACKING_AGAIN in ran.err and WARNING not in ran.out and fingerprint(store) == before


@pytest.mark.parametrize(
    ("settings", "chosen", "eps", "order"),
    [
        (("attack=pgd@0.2", "attack.steps=1", "attack.curve=[0.1]"), "pgd@0.1", 0.1, np.inf),
        (("attack=pgd@0.2", "attack.steps=5", "attack.targeted=true"), "pgd", 0.2, np.inf),
        (("attack=boundary@0.7", "attack.steps=30"), "boundary@1.5", 1.5, 2),
    ],
)
def test_a_sample_that_any_repeat_broke_has_one_example(store, settings, chosen, eps, order):
    run("evaluate", "name=a", *settings, "protocol.repeats=3").ok()
    arrays, ran = exported(f"attacks={chosen}")
    outcomes = load_outcomes(open_store(store), find_evaluations(open_store(store))[-1:])
    broken = outcomes.status(eps, 3) == Status.BROKEN
    assert arrays["sample_id"].tolist() == sorted(outcomes.samples["id"][broken.any(0)])
    assert (broken.any(0) & ~broken[0]).any() and WARNING not in ran.out
    assert_adversarial(arrays, eps, order)


def test_the_first_attack_gives_a_samples_example_and_kept_ones_need_no_attack(store):
    run("evaluate", "name=a", "attack=fgsm@0.2", "attack.curve=[0.001]").ok()
    arrays, _ = exported(f"attacks=[fgsm@{EPS},fgsm@0.2]")
    assert arrays["sample_id"][arrays["attack"] == f"fgsm@{EPS}"].tolist() == broken_by_hand()
    right, held = fgsm(mlp(), eps=0.2)
    assert set(arrays["sample_id"]) == {*broken_by_hand(), *np.flatnonzero(right & ~held)}

    arrays, ran = exported(f"attacks=fgsm@{EPS}", "protocol.samples=10")
    assert 0 < len(arrays["sample_id"]) <= 8 and ATTACKING_AGAIN not in ran.err
    assert exported("attacks=fgsm@0.001")[0]["adversarial"].shape == (0, 1, 8, 8)


def test_it_says_which_stored_successes_did_not_come_again(store, monkeypatch):
    propose = FGSM.propose
    monkeypatch.setattr(FGSM, "propose", lambda self, model, batch, budgets: propose(self, model, batch, [EPS / 2]))
    arrays, ran = exported()
    kept = {
        example.sample_id for example in load_examples(open_store(store), find_evaluations(open_store(store))[0].run_id)
    }
    right, held = fgsm(mlp(), eps=EPS / 2)
    again = set(np.flatnonzero(right & ~held).tolist())
    lost = set(broken_by_hand()) - kept - again
    assert set(arrays["sample_id"]) == kept | again
    assert f"{len(lost)} samples ({min(lost)}, " in ran.out and "but not broken this time" in ran.out
    assert "another prediction or distance" in ran.out
    assert_adversarial(arrays, EPS)


def test_a_kept_example_that_fails_verification_is_left_out(store, monkeypatch):
    def spoiled(*arguments):
        harmless, too_far, *others = load_examples(*arguments)
        spoiled.ids = {harmless.sample_id, too_far.sample_id}
        return [replace(harmless, adversarial=harmless.clean), replace(too_far, adversarial=1 - too_far.clean), *others]

    monkeypatch.setattr("harness.api.export.load_examples", spoiled)
    arrays, ran = exported()
    assert set(arrays["sample_id"]) == set(broken_by_hand()) - spoiled.ids
    assert re.search(rf"{WARNING}: a under fgsm@0.08: 2 samples .* not confirmed by a fresh prediction", ran.out)


def test_what_cannot_be_exported_is_refused(store, two_models, monkeypatch):
    run("export", "name=a").refused("out=examples.npz")
    run("export", "name=a", "out=examples.csv").refused(".npz")
    run("export", "name=a", "attacks=pgd@0.1", "out=examples.npz").refused("harness evaluate", "fill=true")
    shutil.copy(two_models / "digits.npz", "mine.npz")
    torch.export.save(torch.export.export(mlp(3), (IMAGES[:4],)), "mine.pt2")
    run("evaluate", "model.path=mine.pt2", "name=mine", "dataset.path=mine.npz", "attack=fgsm@0.1").ok()
    run("export", "name=mine", "out=mine.npz").refused("would overwrite test data")
    np.savez("mine.npz", x=IMAGES.numpy()[::-1], y=LABELS.numpy()[::-1])
    run("export", "name=mine", "out=examples.npz").refused("no longer holds")
    evaluate(mlp(2), store=store, name="object")
    run("export", "name=object", "out=examples.npz").refused("examples()")
    monkeypatch.setattr(FGSM, "identity", lambda self, dataset: "later")
    run("export", "name=b", "out=examples.npz").refused("has changed", "harness evaluate")
    assert not Path("examples.npz").exists()


def test_the_list_and_pictures_of_diff_show_what_differs_by_hand(store):
    run("diff", "baseline=a", "candidate=b", "pictures=2", "out=[diff.csv,diff.png,diff.html]").ok()
    with Path("diff.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["outcome"] == "broken"]
    for side, own, other in (("baseline", 0, 1), ("candidate", 1, 0)):
        expected = set(broken_by_hand(own)) & set(np.flatnonzero(fgsm(mlp(other))[1]).tolist())
        assert {int(row["sample_id"]) for row in rows if row["fails"] == side} == expected != set()
    assert all(row["label_name"] == NAMES[LABELS[int(row["sample_id"])]] for row in rows)

    embedded = re.search(r"base64,([^\"]+)", Path("diff.html").read_text(encoding="utf-8"))[1]
    for file, top, left in (("diff.png", 2 * (CAPTION + GAP), LEFT), (io.BytesIO(base64.b64decode(embedded)), 0, 0)):
        first_tile = np.asarray(Image.open(file))[top : top + TILE : TILE // 8, left : left + TILE : TILE // 8, 0]
        np.testing.assert_allclose(first_tile / 255, IMAGES[int(rows[0]["sample_id"]), 0], atol=0.01)
