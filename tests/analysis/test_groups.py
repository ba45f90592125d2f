"""Groups of planted models."""

import numpy as np
import pytest

from tests.analysis.helpers import compared, only, report_of
from tests.planted import RECIPE, first, plant_attack, plant_model


def test_groups_get_a_sentence_and_a_warning_on_mixed_recipes(memory):
    for framework, counts in (("torch", (100, 200, 300)), ("tensorflow", (300, 405, 495))):
        for seed, count in enumerate(counts):
            plant_attack(
                memory, plant_model(memory, f"{framework}{seed}", framework=framework, seed=seed), first(count)
            )
    result = report_of(memory, by="framework")
    assert "differ by more than their seeds do: torch is more robust" in result["effects"][0]["sentence"]
    assert result["effects"][0]["effect"] == pytest.approx(0.2)
    assert only(result["groups"], name="torch")["success_rate_std"]["fgsm"] == pytest.approx(0.1)
    assert not any("mixes" in note for note in result["notes"])
    assert "differ by more than their seeds do in 1 of 1" in result["group_verdict"]
    alone = report_of(memory, by="framework", where={"seed": ["0"]})
    assert "One seed" in alone["effects"][0]["sentence"] and "no claim" in alone["group_verdict"]
    unsure = report_of(memory, by="framework", exclude=["torch0", "tensorflow2"])
    assert f"up to {100 * max(map(abs, unsure['effects'][0]['interval'])):.1f} points" in unsure["group_verdict"]
    plant_attack(memory, plant_model(memory, "long", seed=9, recipe=RECIPE.model_copy(update={"epochs": 9})), first(50))
    assert "torch mixes recipes: train.epochs (1, 9)" in repr(compared(memory, by="framework"))


def test_groups_show_the_mean_of_their_median_distances(memory):
    for seed, (framework, scale) in enumerate([("torch", 1), ("torch", 3), ("jax", 5)]):
        model = plant_model(memory, f"m{seed}", framework=framework, seed=seed)
        plant_attack(memory, model, distances=scale * np.linspace(0.5, 1.5, 101), label="boundary", norm="l2", eps=2)
    torch = only(report_of(memory, by="framework")["groups"], name="torch")
    assert torch["median_perturbation"]["boundary"] == pytest.approx(2)
    assert "2 ± 1.41" in repr(compared(memory, by="framework"))


def test_the_terminal_never_cuts_off_an_established_difference(memory):
    for number, team in enumerate("abcdefgh"):
        for seed in range(3):
            model = plant_model(memory, f"{team}{seed}", seed=seed, tags={"team": team})
            plant_attack(memory, model, first(500 + 20 * seed + {6: -60, 7: 60}.get(number, 0)))
    shown = repr(compared(memory, by="team"))
    assert "more, which out=report.md holds" in shown and "g minus h is -12.0 points" in shown
