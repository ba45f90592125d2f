"""Comparisons of planted outcomes, whose right answers are known."""

import numpy as np
import pytest

from tests.analysis.helpers import compared, in_full, only, report_of
from tests.planted import CLASSES, first, plant_attack, plant_model
from tests.support import by_name


def test_metrics_equal_counting_by_hand(memory):
    generator = np.random.default_rng(0)
    correct, small, large, other = (generator.random(400) < share for share in (0.9, 0.2, 0.4, 0.3))
    twice = np.array([other, other & (generator.random(400) < 0.5)])
    reach = generator.uniform(0, 4, 400).astype(np.float32)
    model = plant_model(memory, "m")
    plant_attack(memory, model, small, correct=correct, eps=0.05)
    plant_attack(memory, model, large, correct=correct)
    plant_attack(memory, model, twice, correct=correct, label="pgd")
    plant_attack(memory, model, distances=reach, correct=correct, label="ddn", norm="l2", eps=1.0)
    result = report_of(memory)

    assert result["models"][0]["success_rate"] == pytest.approx(
        {"fgsm": large[correct].mean(), "pgd": twice[:, correct].mean(), "ddn": (reach[correct] <= 1).mean()}
    )
    held = correct & ~large
    by_class = [held[label::CLASSES].mean() for label in range(CLASSES)]
    expected = {
        "clean_accuracy": correct.mean(),
        "robust_accuracy": held.mean(),
        "robustness_gap": correct.mean() - held.mean(),
        "success_rate_plain": 1 - held.mean(),
        "success_rate_conditional": large[correct].mean(),
        "curve": (held & ~small).mean(),
        "worst_case_accuracy": (held & ~small & ~other).mean(),
        "worst_class": np.argmin(by_class),
        "worst_class_robust_accuracy": min(by_class),
    }
    row = only(result["metrics"], attack="fgsm", budget=0.1)
    assert {key: row[key] for key in expected} == pytest.approx(expected)
    assert [row["robust_accuracy"] for row in result["classes"] if row["attack"] == "fgsm"] == pytest.approx(by_class)
    assert only(result["worst_case"], norm="linf")["robust_accuracy"] == pytest.approx((held & ~small & ~other).mean())
    smaller = only(result["metrics"], attack="fgsm", budget=0.05)
    assert smaller["worst_case_accuracy"] == pytest.approx((correct & ~small).mean())
    assert smaller["robust_accuracy_by_class"]["1"] == pytest.approx((correct & ~small)[1::CLASSES].mean())
    heights = [correct.mean(), (correct & ~small).mean(), expected["curve"]]
    assert only(result["curves"], attack="fgsm")["area"] == pytest.approx(np.dot(heights, [0.25, 0.5, 0.25]))
    assert only(result["curves"], attack="ddn")["median_perturbation"] == pytest.approx(np.median(reach[correct]))
    assert only(result["metrics"], attack="ddn", budget=1.5)["curve"] == pytest.approx((correct & (reach > 1.5)).mean())


def test_a_stopped_attack_gives_no_median_and_no_curve_below_its_budget(memory):
    plant_attack(memory, plant_model(memory, "m"), distances=np.linspace(1.9, 3, 100), stop=2.0, eps=2.0, norm="l2")
    result = report_of(memory)
    assert (result["curves"][0]["median_perturbation"], result["curves"][0]["area_budgets"]) == (None, [2, 4])


def test_noise_and_saturation_are_marked_beside_r(memory):
    for name, fgsm, pixel in (("a", 100, 200), ("b", 500, 202)):
        model = plant_model(memory, name)
        for label, norm, count in (("fgsm", "linf", fgsm), ("pixel", "l0", pixel), ("walk", "l2", 1000)):
            plant_attack(memory, model, first(count), label=label, norm=norm, eps=1 if norm == "l0" else 0.1)
    result = report_of(memory)
    assert by_name(result, "R") == {"a": 0, "b": 2} and by_name(result, "R_interval") == {"a": [0, 2], "b": [1, 3]}
    assert [row["flags"] for row in result["attacks"]] == [[], ["within noise"], ["within noise", "saturated"]]
    assert "R ~=" in in_full(memory) and result["established"] == [["a", "b"]]
    assert "beyond noise" in result["verdict"] and "within noise" not in in_full(memory)


def test_a_failed_attack_does_not_win_the_ranking(memory):
    plant_attack(memory, plant_model(memory, "honest"), first(300))
    plant_attack(memory, plant_model(memory, "masked"), first(0), failed=first(900))
    result = report_of(memory)
    masked = only(result["models"], name="masked")
    assert (masked["rank"], masked["R_interval"], masked["attack_failed_rate"]) == (2, [0, 1], {"fgsm": 0.9})
    assert only(result["worst_case"], model="masked")["robust_accuracy"] == pytest.approx(0.1)
    assert "0.0 to 90.0" in in_full(memory) and "10.0 to 100.0" in repr(compared(memory))


def test_a_worst_case_pools_the_attacks_of_one_threat_only(memory):
    model = plant_model(memory, "m")
    plant_attack(memory, model, first(100))
    plant_attack(memory, model, np.roll(first(200), 100), label="aimed", targeted=True)
    plant_attack(memory, model, np.roll(first(400), 300), label="ddn", norm="l2")
    cases = compared(memory).worst_case.set_index("threat")
    # Reaching a target is a misclassification too, but not the other way round.
    assert cases["robust_accuracy"].to_dict() == {"Linf ≤ 0.1": 0.7, "Linf ≤ 0.1 targeted": 0.8, "L2 ≤ 0.1": 0.6}
    assert cases["attacks"]["Linf ≤ 0.1"] == ["aimed", "fgsm"]
