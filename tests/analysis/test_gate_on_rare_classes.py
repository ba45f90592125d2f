"""The gate on unbalanced data, where a loss on a rare class hardly moves the accuracy."""

import numpy as np
import pytest

import harness
from harness.protocol.order import sample_order
from harness.stats.rare_classes import rare_classes
from tests.analysis.test_untested import Brightest

SIZE = 4000
IS_RARE = np.arange(SIZE) % 100 == 0
BRIGHTNESS = np.where(IS_RARE, np.linspace(0.6, 1, SIZE), np.linspace(0.05, 0.3, SIZE))
IMAGES = (BRIGHTNESS[:, None, None, None] * (np.arange(64) == 0).reshape(1, 8, 8)).astype(np.float32)
LABELS = IS_RARE.astype(int)
ORDER = sample_order(SIZE, 0)
# The start of the order that holds 30 of the 40 rare samples.
NEEDED = int(np.flatnonzero(IS_RARE[ORDER])[29]) + 1
QUICK = {"attacks": "fgsm@0.05", "repeats": 1, "min_accuracy": 0}


def gate(cut, **options):
    return harness.gate(Brightest(0.5), Brightest(cut), IMAGES, LABELS, max_drop=0.02, **QUICK, **options)


def test_a_candidate_that_misses_a_rare_class_fails_on_enough_of_its_samples():
    result = gate(0.85)
    report = result.to_dict()
    assert report["samples"] == NEEDED and report["verdict"] == "fail" and "of class 1" in report["summary"]
    assert result.checks["verdict"].tolist() == ["pass", "pass", "fail", "fail"]
    rare = BRIGHTNESS[ORDER[:NEEDED]][IS_RARE[ORDER[:NEEDED]]]
    assert result.checks["candidate"][2:].tolist() == pytest.approx([(rare > 0.85).mean(), (rare > 0.9).mean()])


@pytest.mark.parametrize(
    ("cut", "options", "verdict", "phrase"),
    [
        (0.51, {}, "pass", "no rare class shows one beyond 2 points"),
        (0.51, {"samples": 500}, "inconclusive", f" samples={NEEDED}"),
        (0.51, {"settle": True, "samples": 1000}, "pass", "PASS"),
        # Five of 40 are lost under attack: too few to show a drop, and too many to pass.
        (0.595, {"samples": "all"}, "inconclusive", "max_class_drop=0.12"),
        (0.595, {"samples": "all", "max_class_drop": 0.13}, "pass", "beyond 13 points"),
        (0.85, {"max_class_drop": 1}, "pass", "on the same 1000 samples"),
    ],
)
def test_the_verdict(cut, options, verdict, phrase):
    result = gate(cut, **options)
    assert result.verdict == verdict and phrase in repr(result)


def test_stored_runs_that_hold_none_of_a_rare_class_do_not_pass(memory):
    is_rare = np.isin(np.arange(SIZE), ORDER[-5:])
    images = np.where(is_rare[:, None, None, None], IMAGES[0], IMAGES[1])
    for name, cut in (("old", 0.5), ("new", 0.85)):
        options = {"name": name, "store": memory, "min_accuracy": 0, "repeats": 1}
        harness.evaluate(Brightest(cut), images, is_rare.astype(int), attack="fgsm@0.05", **options)
    result = harness.gate("old", "new", max_drop=0.02, store=memory)
    assert result.verdict == "inconclusive" and f" samples={SIZE}" in repr(result)


@pytest.mark.parametrize(("classes", "size"), [(2, 20), (10, 50), (10, 1000), (100, 1000), (1000, 5000)])
def test_chance_alone_seldom_makes_a_class_rare(classes, size):
    generator = np.random.default_rng(0)
    assert np.mean([bool(rare_classes(generator.integers(classes, size=size), size)) for _ in range(200)]) <= 0.05


def test_the_start_of_the_order_gives_an_estimate():
    assert rare_classes(np.arange(500) % 50 == 0, 10_000) == {1: 1500}
    assert rare_classes(np.zeros(500, int), 10_000, classes_present=2) == {1: 10_000}
