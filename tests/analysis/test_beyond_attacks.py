"""Certificates, calibration, shift, slices and the card."""

import re
import shlex
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image
from scipy.special import ndtr
from scipy.stats import binom
from sklearn.metrics import roc_auc_score

from harness.attacks.certify import Certify
from harness.core.outcomes import NO_PREDICTION
from harness.protocol.order import sample_order
from harness.stats.calibration import calibration
from harness.stats.detection import auroc
from harness.stats.intervals import mean_ratio
from harness.store import open_store
from harness.store.evaluations import find_evaluations, load_outcomes
from tests.domains.image.test_corruptions import predictions
from tests.planted import CLASSES, plant_attack, plant_model
from tests.support import TINY_MODEL, TORCH_0, aggregate, run, runs_of, targets_of

FEW = ("protocol.samples=40", "protocol.repeats=1")


def certificates(model, targets, **settings):
    return next(Certify(sigma=0.1, clip=False, **settings).propose(model, targets, [0.0]))


def test_the_certificate_approaches_the_true_radius_of_a_linear_model(linear):
    model, targets, true_radii = linear(2)
    rough, fine = (certificates(model, targets, draws=draws) for draws in (200, 20_000))
    shortfalls = [true_radii.numpy() - each.radii for each in (rough, fine)]
    assert (shortfalls[1] > 0).all() and shortfalls[1].max() < 0.01 < shortfalls[0].mean()
    assert (fine.predictions == targets.labels.numpy()).all() and (rough.predictions == NO_PREDICTION).any()


def test_the_certificate_exceeds_the_true_radius_no_more_often_than_alpha(linear):
    model, targets, true_radii = linear(2)
    many = targets_of(targets.inputs.repeat(40, 1, 1, 1), targets.labels.repeat(40), targets.inputs)
    found = certificates(model, many, draws=200, selection_draws=16, alpha=0.1)
    misclassified = (found.predictions != NO_PREDICTION) & (found.predictions != many.labels.numpy())
    wrong = (found.radii > true_radii.repeat(40).numpy()) | misclassified
    # Not far below alpha either, or the bound would be needlessly loose.
    assert 0.05 * len(wrong) < wrong.sum() <= binom.ppf(0.999, len(wrong), 0.1)


def textbook_ece(confidence, correct):
    edges = np.linspace(0, 1, 16)
    bins = [(low < confidence) & (confidence <= high) for low, high in pairwise(edges)]
    return sum(each.mean() * abs(correct[each].mean() - confidence[each].mean()) for each in bins if each.any())


@given(st.integers(0, 2**32 - 1), st.integers(1, 300))
def test_ece_is_the_textbook_one(seed, size):
    generator = np.random.default_rng(seed)
    confidence, correct = generator.random(size), generator.random(size) < 0.7
    result = calibration(confidence, correct)
    assert result.ece == pytest.approx(textbook_ece(confidence, correct))
    assert calibration(np.tile(confidence, (3, 1)), np.tile(correct, (3, 1))).interval == pytest.approx(result.interval)


@pytest.mark.parametrize("overconfidence", [0, 0.02, 0.2])
@pytest.mark.parametrize("size", [50, 1000])
def test_the_interval_of_ece_covers(overconfidence, size):
    generator, covered = np.random.default_rng(0), []
    for _ in range(300):
        confidence = 1 - 0.7 * generator.random(size) ** 4
        low, high = calibration(confidence, generator.random(size) < confidence - overconfidence).interval
        covered.append(low <= overconfidence <= high)
    assert np.mean(covered) >= 0.93


@given(st.lists(st.integers(0, 9), min_size=1, max_size=40), st.lists(st.integers(0, 9), min_size=1, max_size=40))
def test_auroc_is_scikit_learns(familiar, foreign):
    area, (low, high) = auroc(np.array(familiar), np.array(foreign))
    assert area == pytest.approx(roc_auc_score([1] * len(familiar) + [0] * len(foreign), familiar + foreign))
    assert 0 <= low <= area <= high <= 1 and low < high


@pytest.mark.parametrize("distance", [0, 1, 3])
def test_the_interval_of_auroc_covers(distance):
    generator = np.random.default_rng(0)
    intervals = np.array(
        [auroc(generator.normal(distance, 1, 200), generator.normal(0, 1, 200))[1] for _ in range(500)]
    )
    assert ((intervals[:, 0] <= ndtr(distance / 2**0.5)) & (ndtr(distance / 2**0.5) <= intervals[:, 1])).mean() >= 0.93


def test_the_interval_of_mce_covers():
    generator, rates = np.random.default_rng(0), np.array([[0.1], [0.3], [0.6]])
    lots = generator.random((500, 2, 3, 400))
    intervals = np.array([mean_ratio(1.0 * (own < rates / 2), 1.0 * (other < rates))[1] for own, other in lots])
    assert ((intervals[:, 0] <= 0.5) & (intervals[:, 1] >= 0.5)).mean() >= 0.93
    assert mean_ratio(np.ones((1, 50)), np.zeros((1, 50))) is None


def test_calibration_under_attack_uses_only_attacks_that_run_to_their_end(store):
    run("evaluate", "-m", f"name={TORCH_0}", "attack=pgd", "attack.stop_early=true,false", *FEW).ok()
    document = aggregate(f"models={TORCH_0}", "attacks=[boundary,pgd:stop_early=true,pgd:stop_early=false]")
    assert [row["condition"] for row in document["calibration"]] == ["clean", "pgd:stop_early=false@0.1"]
    stopped, ended = (
        load_outcomes(open_store(), [each]).trials[0.1][0] for each in find_evaluations(open_store())[-2:]
    )
    broken = np.isfinite(stopped["distance"])
    assert (stopped[["status", "queries"]] == ended[["status", "queries"]]).all()
    assert ended["confidence"][broken].mean() > stopped["confidence"][broken].mean() + 0.1


def test_shift_and_foreign_data(store, digits):
    thin = np.minimum(digits.test.pixels, np.roll(digits.test.pixels, 1, 3))
    noise = np.random.default_rng(0).integers(0, 256, (60, 28, 28), np.uint8)
    np.savez("thin.npz", x=thin, y=digits.test.labels)
    np.savez("noise.npz", x=noise, y=np.arange(60) % 30)
    run("evaluate", f"name={TORCH_0}", "attack=clean", "dataset.path=thin.npz", "protocol.samples=200").ok()
    run("evaluate", f"name={TORCH_0}", "attack=clean", "dataset.path=noise.npz").refused("out of range")
    run("evaluate", f"name={TORCH_0}", "attack=ood", "dataset.path=noise.npz").ok()
    document = aggregate(f"models={TORCH_0}")
    (shift,), (detection,), ids = document["shift"], document["detection"], sample_order(1000, 0)[:200]
    accuracy = (predictions(TORCH_0, thin[ids].astype(np.float32) / 255) == digits.test.labels[ids]).mean()
    assert (document["dataset"], shift["accuracy"]) == ("mnist_5k", accuracy)
    assert shift["gap"] == pytest.approx(document["models"][0]["clean_accuracy"] - accuracy)
    home, foreign = (load_outcomes(open_store(), [find_evaluations(open_store())[each]]).samples for each in (0, -1))
    scores = [*home["confidence"][:40], *foreign["confidence"]]
    assert detection["auroc"] == pytest.approx(roc_auc_score([1] * 40 + [0] * 60, scores))
    np.savez("large.npz", x=np.full((9, 32, 32), 200, np.uint8), y=np.arange(9))
    run("evaluate", f"name={TORCH_0}", "attack=ood", "dataset.path=large.npz").refused("1×28×28", "1×32×32")


def test_a_planted_weak_class_is_found_and_an_even_model_is_not_accused(blank):
    generator, labels = np.random.default_rng(0), np.arange(800) % CLASSES
    broken = {"weak": generator.random(800) < np.where(labels == 2, 0.6, 0.3), "even": generator.random(800) < 0.3}
    for name, outcomes in broken.items():
        plant_attack(blank, plant_model(blank, name), outcomes)
    rows = [row for row in aggregate("slices=class")["slices"] if row["metric"] == "success rate, fgsm"]
    assert (
        all(row["value"] == broken[row["model"]][labels == int(row["slice"])].mean() for row in rows) and len(rows) == 8
    )
    assert [(row["model"], row["slice"]) for row in rows if row["beyond_noise"]] == [("weak", "2")]
    run("aggregate", "slices=colour").refused("no column colour", "class")


def test_slices_by_a_users_column(store, digits):
    lines = ["file;label;site"]
    for row in range(0, 1000, 8):
        site = "<b>rare" if row % 200 == 0 else "dim" if row % 16 else "plain"
        Image.fromarray(digits.test.pixels[row, 0] // (4 if site == "dim" else 1)).save(f"{row:03}.png")
        lines.append(f"{row:03}.png;{digits.test.labels[row]};{site}")
    Path("list.csv").write_text("\n".join(lines))
    run("evaluate", f"name={TORCH_0}", "dataset.path=list.csv", "attack=fgsm@0.1").ok()
    words = (f"models={TORCH_0}", "dataset=list-*", "slices=site")
    rows = {row["slice"]: row for row in aggregate(*words)["slices"] if row["metric"] == "robust accuracy, fgsm"}
    assert [(each["samples"], each["too_small"]) for each in rows.values()] == [(5, True), (60, False), (60, False)]
    assert rows["dim"]["worst"] and rows["dim"]["beyond_noise"]
    assert "1 of 3" in run("aggregate", *words, "out=report.html").ok().out
    assert (
        "&lt;b&gt;rare" in Path("report.html").read_text() and "too small to judge" in Path("report.html").read_text()
    )


def test_the_card_says_what_the_runs_hold_and_its_commands_reproduce_it(store, blank_database, monkeypatch):
    name = "<i>net`s *1*"
    run("train", "model=lenet1", "train.epochs=4", f"name={name}").ok()
    run("card", f"name={TORCH_0}", "out=thin.md").ok()
    untested = Path("thin.md").read_text().partition("## What was not tested")[2].partition("##")[0]
    assert all(each in untested for each in ("corruptions", "Certification", "Patch, semantic", "bounded in L1."))

    small = ("protocol.samples=60", "attack.queries=20", "attack.steps=3", "attack.draws=50", "attack.name=fog")
    run("evaluate", f"name={name}", "experiment=audit", *small).ok()
    before = len(runs_of(store))
    run("card", f"name={name}").ok()
    run("card", f"name={name}").ok()
    assert len(runs_of(store)) == before and len(runs_of(store, "card")) == 2
    card, page = (next(Path().glob(f"*.card{suffix}")).read_text() for suffix in (".md", ".html"))
    for rendered in (MarkdownIt().enable("table").render(card), page):
        assert "&lt;i&gt;net`s *1*" in rendered and "<i>" not in rendered
    headings = re.findall(r"^## (.*)", card, re.MULTILINE)
    assert {"Threat models", "Corruptions", "Calibration", "Certificate", "Worst slices"} <= set(headings)
    assert re.findall(r"<h2>(.*)</h2>", page) == headings and page.count("<svg") == 3
    logged = runs_of(store)[-1].data
    assert all(logged.params[key] in card for key in ("model_hash", "data_hash"))
    assert f"Clean accuracy: {100 * logged.metrics['clean_accuracy']:.1f}" in card and "Train adversarially" in card
    assert "Certification (attack" not in card and "steps=3" in card

    shutil.copytree(blank_database, "elsewhere/mlruns")
    monkeypatch.chdir("elsewhere")
    for command in card.partition("```sh\n")[2].splitlines()[:-1]:
        run(*shlex.split(command)[1:]).ok()
    again = next(Path().glob("*.card.md")).read_text()
    assert [line for line in card.splitlines() if "[" in line] == [line for line in again.splitlines() if "[" in line]


def test_a_model_without_runs_gets_the_command_for_its_card(store):
    run("train", *TINY_MODEL, "seed=5", "name=new").ok()
    run("card", "name=new").refused("experiment=audit")
    run("card", "name=torch-*").refused("several models")
    run("aggregate", "attacks=certify").refused("cannot enter R")
