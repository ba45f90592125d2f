"""Failed tries and NaN outputs give bounds in every figure."""

from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import harness
from harness.attacks.proofs.certify import Certify
from harness.core.roles import Role
from harness.domains.image.dataset import ImageSplit
from harness.models.classifier import Classifier
from harness.stats.summary import run_metrics
from tests.analysis.helpers import compared
from tests.planted import CLASSES, RECIPE, first, plant_attack, plant_model
from tests.support import attacked

SIZE = 200


def between(start, stop):
    return first(stop, SIZE) & ~first(start, SIZE)


def test_every_figure_spans_what_failed_tries_and_nan_outputs_could_have_been(memory):
    # Of 200 samples: 20 broken, 60 failed, 80 held, 20 wrong and 20 with NaN outputs.
    correct, failed, unanswered = ~between(160, 180), between(20, 80), between(180, 200)
    hardened = plant_model(memory, "m", recipe=RECIPE.model_copy(update={"noise": 0.1}))
    plant_attack(memory, hardened, between(0, 20), correct=correct, failed=failed, unanswered=unanswered)
    plant_attack(memory, plant_model(memory, "plain"), between(0, 100))
    comparison = compared(memory, slices=["class"], by="train.noise")
    result = comparison.to_dict()

    def row_of(section, **expected):
        return next(row for row in result[section] if row.items() >= {"model": "m", **expected}.items())

    expected = {
        "clean_accuracy": (0.8, [0.8, 0.9]),
        "robust_accuracy": (0.4, [0.4, 0.8]),
        "robustness_gap": (0.8 - 0.4, [0.1, 0.5]),
        "success_rate_plain": (1 - 0.4, [0.2, 0.6]),
        "success_rate_conditional": (80 / 160, [20 / 160, 80 / 160]),
        "curve": (0.4, [0.4, 0.8]),
        "worst_case_accuracy": (0.4, [0.4, 0.8]),
    }
    row = row_of("metrics", budget=0.1)
    for key, (value, (low, high)) in expected.items():
        assert (row[key], *row[f"{key}_bounds"]) == pytest.approx((value, low, high)), key
        assert row[f"{key}_interval"][0] < low < high < row[f"{key}_interval"][1]
    # The classes take turns, so each has a quarter of everything.
    assert list(row["robust_accuracy_by_class_bounds"].values()) == [[0.4, 0.8]] * CLASSES
    assert row_of("classes")["robust_accuracy_bounds"] == row_of("worst_case")["robust_accuracy_bounds"] == [0.4, 0.8]
    assert row_of("slices", metric="robust accuracy, fgsm")["value_bounds"] == [0.4, 0.8]
    assert row_of("slices", metric="success rate, fgsm")["value"] == 0.5
    assert row_of("curves")["area_bounds"] == pytest.approx([0.6, 0.85])
    assert row_of("costs")["robust_accuracy_change_bounds"]["Linf ≤ 0.1"] == pytest.approx([-0.1, 0.3])
    assert row_of("costs")["latency_ms_ratio"] is None
    assert row_of("calibration")["accuracy_bounds"] == [0.8, 0.9]

    comparison.write("report.md")
    comparison.write("report.html")
    report = Path("report.md").read_text("utf-8")
    for text in ("40.0 to 80.0", "10.0 to 50.0", "60.0 to 85.0", "-10.0 to +30.0", "12.5% to 50.0%", "+12.5 to +50.0"):
        assert text in report
    assert "NaN or infinite on 20 of 200" in report and "because of a zero or NaN gradient" in report
    costs = report.partition("## What defences gain and cost")[2].splitlines()[4]
    assert [cell.strip() for cell in costs.split("|")[-3:-1]] == ["1 s", "1 ms"]
    card = harness.card("m", store=memory).markdown
    assert "40.0 to 80.0%" in card and "NaN or infinite on 20 of 200" in card


def test_the_median_distance_is_bounded_where_tries_failed(memory):
    plant_attack(memory, plant_model(memory, "m"), distances=np.arange(1, 6) / 10, failed=first(1, 5), label="fmn")
    (curve,) = compared(memory).to_dict()["curves"]
    assert curve["median_perturbation_bounds"] == pytest.approx([0.3, 0.4])


@pytest.mark.parametrize(("unanswered", "verdict"), [(2, "pass"), (100, "inconclusive")])
def test_the_gate_passes_in_spite_of_nan_outputs_only_if_they_cannot_matter(memory, unanswered, verdict):
    plant_attack(memory, plant_model(memory, "old"), first(300))
    plant_attack(memory, plant_model(memory, "new"), first(300), unanswered=~first(1000 - unanswered))
    result = harness.gate("old", "new", max_drop=0.02, store=memory)
    assert result.verdict == verdict and f"NaN or infinite on {unanswered} of 1000" in repr(result)
    assert result.to_dict()["checks"][0]["drop_bounds"] == pytest.approx([0, unanswered / 1000])


def test_detection_and_shift_are_bounded_by_nan_outputs(memory):
    generator, model = np.random.default_rng(0), plant_model(memory, "m")
    home, unfamiliar = generator.uniform(0.5, 1, SIZE), generator.uniform(0.3, 0.8, SIZE)
    plant_attack(memory, model, first(0, SIZE), confidence=home)
    missing = first(50, SIZE)
    for name, role in (("noise", Role.OUT_OF_DISTRIBUTION), ("scans", Role.CLEAN)):
        options = {"dataset": name, "data_hash": name, "role": role, "label": name}
        plant_attack(memory, model, first(0, SIZE), confidence=unfamiliar, unanswered=missing, **options)
    result = compared(memory).to_dict()
    familiar = first(SIZE, 2 * SIZE)
    extremes = [roc_auc_score(familiar, np.r_[home, np.where(missing, end, unfamiliar)]) for end in (1, 0)]
    assert result["detection"][0]["auroc_bounds"] == pytest.approx(extremes)
    assert (result["shift"][0]["accuracy_bounds"], result["shift"][0]["gap_bounds"]) == ([0.75, 1], [0, 0.25])
    assert any("50 of 200 samples of noise" in note for note in result["notes"])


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
    split = ImageSplit((IMAGES * 255).astype(np.uint8), LABELS)
    outcomes = attacked(Classifier(Brightness()), Certify(sigma=0.05, draws=200), split, [0.0], samples="all")
    metrics = run_metrics(outcomes, Role.CERTIFICATE, 0.05, (), 40, 1)
    assert (metrics["certified_accuracy"], metrics["certified_accuracy_high"]) == ([0.75], [1])
    assert (metrics["abstention_rate_low"], metrics["abstention_rate"], metrics["nan_output_rate"]) == (
        [0],
        [0.25],
        [0.25],
    )


def test_corruption_error_is_bounded_by_nan_outputs(memory):
    for name, missing in (("m", 20), ("base", 0)):
        model = plant_model(memory, name)
        for severity in range(1, 6):
            options = {"role": "corruption", "version": "1+generated-1", "settings": {"name": "fog", "published": None}}
            failed = between(100, 100 + missing)
            plant_attack(memory, model, first(0, SIZE), failed=failed, label="corruption.fog", eps=severity, **options)
    row = next(row for row in compared(memory, baseline="base").to_dict()["corruptions"] if row["model"] == "m")
    # Planted trials predict class 0, which is right for a quarter of the samples.
    assert row["error_bounds"] == pytest.approx([0.675, 0.775]) and row["error"] == row["error_bounds"][1]
    assert row["CE_bounds"] == pytest.approx([0.675 / 0.75, 0.775 / 0.75])
