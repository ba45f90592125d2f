"""Failed tries and NaN outputs give bounds in every figure, and warnings name their cause."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import harness
from harness.analysis.next_attack import next_attack
from harness.attacks.certify import Certify
from harness.attacks.follow_ups import Purpose
from harness.core.dataset import Split
from harness.core.outcomes import Cause
from harness.models.classifier import Classifier
from harness.stats.calibration import calibration
from harness.stats.summary import run_metrics
from harness.store.attacks import AttackRecord
from tests.planted import CLASSES, RECIPE, first, plant_attack, plant_model
from tests.support import aggregate, attacked, run

SIZE = 200


def between(start, stop):
    return first(stop, SIZE) & ~first(start, SIZE)


def test_every_figure_spans_what_failed_tries_and_nan_outputs_could_have_been(blank):
    # Of 200 samples: 20 broken, 60 failed, 80 held, 20 wrong and 20 with NaN outputs.
    correct, failed, unanswered = ~between(160, 180), between(20, 80), between(180, 200)
    hardened = plant_model(blank, "m", recipe=RECIPE.model_copy(update={"noise": 0.1}))
    plant_attack(blank, hardened, between(0, 20), correct=correct, failed=failed, unanswered=unanswered)
    plant_attack(blank, plant_model(blank, "plain"), between(0, 100))
    comparison = harness.compare(slices="class", by="train.noise")
    result = comparison.to_dict()

    def own(section, **wanted):
        return next(row for row in result[section] if row.items() >= {"model": "m", **wanted}.items())

    expected = {
        "clean_accuracy": (0.8, [0.8, 0.9]),
        "robust_accuracy": (0.4, [0.4, 0.8]),
        "robustness_gap": (0.8 - 0.4, [0.1, 0.5]),
        "success_rate_plain": (1 - 0.4, [0.2, 0.6]),
        "success_rate_conditional": (80 / 160, [20 / 160, 80 / 160]),
        "curve": (0.4, [0.4, 0.8]),
        "worst_case_accuracy": (0.4, [0.4, 0.8]),
    }
    row = own("metrics", budget=0.1)
    for key, (value, (low, high)) in expected.items():
        assert (row[key], *row[f"{key}_bounds"]) == pytest.approx((value, low, high)), key
        assert row[f"{key}_interval"][0] < low < high < row[f"{key}_interval"][1]
    # The classes take turns, so each has a quarter of everything.
    assert list(row["robust_accuracy_by_class_bounds"].values()) == [[0.4, 0.8]] * CLASSES
    assert own("classes")["robust_accuracy_bounds"] == own("worst_case")["robust_accuracy_bounds"] == [0.4, 0.8]
    assert own("slices", metric="robust accuracy, fgsm")["value_bounds"] == [0.4, 0.8]
    assert own("slices", metric="success rate, fgsm")["value"] == 0.5
    assert own("curves")["area_bounds"] == pytest.approx([0.6, 0.85])
    assert own("costs")["robust_accuracy_change_bounds"]["Linf ≤ 0.1"] == pytest.approx([-0.1, 0.3])
    assert own("costs")["latency_ms_ratio"] is None
    assert own("calibration")["accuracy_bounds"] == [0.8, 0.9]

    comparison.write("report.md")
    comparison.write("report.html")
    report = Path("report.md").read_text("utf-8")
    for text in ("40.0 to 80.0", "10.0 to 50.0", "60.0 to 85.0", "-10.0 to +30.0", "12.5% to 50.0%", "+12.5 to +50.0"):
        assert text in report
    assert "NaN or infinite on 20 of 200" in report and "because of a zero or NaN gradient" in report
    assert "×" not in report
    run("card", "name=m", "save=false", "out=card.md").ok()
    card = Path("card.md").read_text("utf-8")
    assert "40.0 to 80.0%" in card and "NaN or infinite on 20 of 200" in card


def test_the_median_distance_is_bounded_where_tries_failed(blank):
    plant_attack(blank, plant_model(blank, "m"), distances=np.arange(1, 6) / 10, failed=first(1, 5), label="fmn")
    (curve,) = harness.compare().to_dict()["curves"]
    assert curve["median_perturbation_bounds"] == pytest.approx([0.3, 0.4])


@pytest.mark.parametrize(("unanswered", "code"), [(2, 0), (100, 2)])
def test_the_gate_passes_in_spite_of_nan_outputs_only_if_they_cannot_matter(blank, unanswered, code):
    plant_attack(blank, plant_model(blank, "old"), first(300))
    plant_attack(blank, plant_model(blank, "new"), first(300), unanswered=~first(1000 - unanswered))
    ran = run("gate", "baseline=old", "candidate=new", "max_drop=0.02", "out=gate.json")
    assert ran.code == code and f"NaN or infinite on {unanswered} of 1000" in ran.out
    assert json.loads(Path("gate.json").read_text())["checks"][0]["drop_bounds"] == pytest.approx(
        [0, unanswered / 1000]
    )


def test_detection_and_shift_are_bounded_by_nan_outputs(blank):
    generator, model = np.random.default_rng(0), plant_model(blank, "m")
    home, foreign = generator.uniform(0.5, 1, SIZE), generator.uniform(0.3, 0.8, SIZE)
    plant_attack(blank, model, first(0, SIZE), confidence=home)
    missing = first(50, SIZE)
    for name, role in (("noise", "foreign"), ("scans", "clean")):
        options = {"dataset": name, "data_hash": name, "role": role, "label": name}
        plant_attack(blank, model, first(0, SIZE), confidence=foreign, unanswered=missing, **options)
    result = harness.compare().to_dict()
    familiar = first(SIZE, 2 * SIZE)
    extremes = [roc_auc_score(familiar, np.r_[home, np.where(missing, end, foreign)]) for end in (1, 0)]
    assert result["detection"][0]["auroc_bounds"] == pytest.approx(extremes)
    assert (result["shift"][0]["accuracy_bounds"], result["shift"][0]["gap_bounds"]) == ([0.75, 1], [0, 0.25])
    assert any("50 of 200 samples of noise" in note for note in result["notes"])


@given(st.lists(st.tuples(st.floats(0, 1), st.booleans(), st.booleans()), min_size=1, max_size=30))
def test_the_calibration_error_is_within_its_bounds_whatever_the_unknown_answers_were(answers):
    confidence, correct, unknown = map(np.array, zip(*answers, strict=True))
    low, high = calibration(np.where(unknown, np.nan, confidence), correct & ~unknown, unknown).bounds
    assert low - 1e-9 <= calibration(confidence, correct).ece <= high + 1e-9
    assert high - low <= 2 * unknown.mean() + 1e-9


class Brightness(torch.nn.Module):
    """Class 1 for a bright image. It has no gradient, and gives NaN for a very dark one."""

    def forward(self, inputs):
        level = (inputs.mean((1, 2, 3)) * 20).round() / 20
        return torch.stack([0.5 - level, level - 0.5], 1) + 0 * (level[:, None] - 0.15).sqrt()


LEVELS = np.repeat([0.0, 0.3, 0.8, 0.8], 10).astype(np.float32)
IMAGES, LABELS = LEVELS[:, None, None, None] * np.ones((1, 1, 8, 8), np.float32), (LEVELS > 0.5).astype(np.int64)


def test_a_result_in_python_gives_bounds_and_causes():
    result = harness.evaluate(Brightness(), IMAGES, LABELS, attack="fgsm", eps=0.1, samples="all")
    assert (result.clean_accuracy, result.clean_accuracy_bounds) == (0.75, (0.75, 1))
    assert (result.robust_accuracy, result.robust_accuracy_bounds, result.success_rate_bounds) == (0, (0, 1), (0, 1))
    assert any("10 of 40 clean samples" in note for note in result.notes)
    assert result.outcomes.groupby("status")["cause"].agg(set).to_dict() == {
        "clean_error": {""},
        "failed": {"no_gradient"},
    }


def test_a_certificate_that_nan_draws_left_open_is_logged_with_both_bounds():
    split = Split((IMAGES * 255).astype(np.uint8), LABELS)
    outcomes = attacked(Classifier(Brightness()), Certify(sigma=0.05, draws=200), split, [0.0], samples="all")
    metrics = run_metrics(outcomes, "certificate", 0.05, (), 40, 1)
    assert (metrics["certified_accuracy"], metrics["certified_accuracy_high"]) == ([0.75], [1])
    assert (metrics["abstention_rate_low"], metrics["abstention_rate"], metrics["nan_output_rate"]) == (
        [0],
        [0.25],
        [0.25],
    )


def test_corruption_error_is_bounded_by_nan_outputs(blank):
    for name, missing in (("m", 20), ("base", 0)):
        model = plant_model(blank, name)
        for severity in range(1, 6):
            options = {"role": "corruption", "version": "1+generated-1", "settings": {"name": "fog", "published": None}}
            failed = between(100, 100 + missing)
            plant_attack(blank, model, first(0, SIZE), failed=failed, label="fog", eps=severity, **options)
    row = next(row for row in harness.compare(baseline="base").to_dict()["corruptions"] if row["model"] == "m")
    # Planted trials predict class 0, which is right for a quarter of the samples.
    assert row["error_bounds"] == pytest.approx([0.675, 0.775]) and row["error"] == row["error_bounds"][1]
    assert row["CE_bounds"] == pytest.approx([0.675 / 0.75, 0.775 / 0.75])


def test_a_mean_of_queries_is_not_shown_as_a_count(blank):
    model = plant_model(blank, "m")
    for label in ("square", "foolbox"):
        plant_attack(blank, model, first(100), label=label, access="scores", queries=172)
    assert [row["attack"] for row in harness.compare().to_dict()["queries"]] == ["square"]


def test_a_result_beyond_the_budget_is_not_blamed_on_the_gradient(blank):
    plant_attack(blank, plant_model(blank, "m"), first(0), failed=first(500), cause=Cause.OVER_BUDGET)
    (warning,) = aggregate("save=false")["warnings"]
    assert "beyond the budget on 50.0%" in warning["message"] and not warning["command"]


@pytest.mark.parametrize("purpose", Purpose)
def test_advice_never_repeats_an_attack_that_failed(purpose):
    for norm, budget in itertools.product(("linf", "l2", "l1", "l0"), (1.0, np.inf)):
        failed, advised = [], []
        while spec := next_attack(IMAGES.follow_ups[purpose], norm, budget, "gradients", failed):
            assert spec not in advised
            settings = {"variant": "standard"} | spec.settings
            failed.append(AttackRecord.model_construct(kind=spec.name, settings=settings, target="", access="labels"))
            advised.append(spec)
        assert advised
