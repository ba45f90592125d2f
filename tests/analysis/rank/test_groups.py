"""Groups of planted models."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from harness.analysis.checks.confounds import OtherSettings
from tests.analysis.helpers import compared, in_full, only, ranking_of, report_of, said
from tests.planted import RECIPE, first, plant_attack, plant_model


def mixed(store, **query):
    return ranking_of(store, **query).grouping.other_settings.mixed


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
    assert mixed(memory, by="framework") == {}
    assert "beyond noise and the spread of seeds" in result["verdict"]
    alone = report_of(memory, by="framework", where={"seed": ["0"]})
    assert "One seed" in alone["effects"][0]["sentence"] and "no claim" in alone["verdict"]
    unsure = report_of(memory, by="framework", exclude=["torch0", "tensorflow2"])
    assert f"up to {100 * max(map(abs, unsure['effects'][0]['interval'])):.1f} points" in unsure["verdict"]
    plant_attack(memory, plant_model(memory, "long", seed=9, recipe=RECIPE.model_copy(update={"epochs": 9})), first(50))
    assert "torch mixes recipes: train.epochs (1, 9)" in repr(compared(memory, by="framework"))


def test_groups_show_the_mean_of_their_median_distances(memory):
    for seed, (framework, scale) in enumerate([("torch", 1), ("torch", 3), ("jax", 5)]):
        model = plant_model(memory, f"m{seed}", framework=framework, seed=seed)
        plant_attack(memory, model, distances=scale * np.linspace(0.5, 1.5, 101), label="boundary", norm="l2", eps=2)
    torch = only(report_of(memory, by="framework")["groups"], name="torch")
    assert torch["median_perturbation"]["boundary"] == pytest.approx(2)
    assert "2 ± 1.41" in in_full(memory, by="framework")


def test_the_terminal_never_cuts_off_an_established_difference(memory):
    for number, team in enumerate("abcdefgh"):
        for seed in range(3):
            model = plant_model(memory, f"{team}{seed}", seed=seed, tags={"team": team})
            plant_attack(memory, model, first(500 + 20 * seed + {6: -60, 7: 60}.get(number, 0)))
    shown = in_full(memory, by="team")
    assert 'more, which write("report.md") holds' in shown and "g minus h is -12.0 points" in shown


def plant_runs(store, steps=("2", "10"), seeds=3):
    for method, base in (("ours", 200), ("theirs", 500)):
        for number, step in enumerate(steps):
            for seed in range(seeds):
                model = plant_model(store, f"{method}{step}-{seed}", seed=seed, tags={"method": method, "step": step})
                plant_attack(store, model, first(base - 100 * number + 20 * seed))


def test_several_keys_form_a_group_of_each_combination_and_a_line_along_the_number(memory):
    plant_runs(memory)
    plant_attack(memory, plant_model(memory, "other", tags={"method": "ours"}), first(900))
    comparison = compared(memory, by=["step", "method"])
    result = comparison.to_dict()
    assert result["by"] == ["tags.step", "tags.method"] and len(result["groups"]) == 5
    assert result["leaders"] == ["step 10 / ours"] and "step 10 / ours is the most robust" in result["verdict"]
    points = comparison.lines[["line", "x", "success_rate"]].round(6).to_numpy().tolist()
    assert points == [["ours", 2, 0.22], ["ours", 10, 0.12], ["theirs", 2, 0.52], ["theirs", 10, 0.42]]
    seeds = stats.ttest_1samp([0.2, 0.22, 0.24], 0).confidence_interval().high - 0.22
    samples = stats.binomtest(220, 1000).proportion_ci().high - 0.22
    assert result["lines"][0]["success_rate_interval"][1] == pytest.approx(0.22 + np.hypot(seeds, samples))
    assert comparison.lines["robust_accuracy"].round(6).tolist() == [0.78, 0.88, 0.48, 0.58]
    assert set(comparison.lines["clean_accuracy"]) == {1} and "78.0 [72.3, 83.6]" in comparison.text(details=True)
    comparison.write("lines.svg")
    figure = Path("lines.svg").read_text("utf-8")
    assert all(f">{text}" in figure for text in ("ours<", "theirs<", "step<", "Clean accuracy<", "Robust accuracy"))


@pytest.mark.parametrize(
    ("steps", "by", "lines"),
    [(("0.5", "1e-3"), "step", 2), (("2026.9", "2026.10"), "step", 0), (("1", "nan"), "step", 0), (("1",), "seed", 0)],
)
def test_only_quantities_get_a_line(memory, steps, by, lines):
    plant_runs(memory, steps, seeds=2)
    assert len(report_of(memory, by=by)["lines"]) == lines


def plant_checkpoints(store, seed_key):
    """Two methods with two trainings each, whose three checkpoints are nearly alike."""
    for method, counts in (("ours", (200, 300)), ("theirs", (400, 500))):
        for seed, count in enumerate(counts):
            for epoch in range(3):
                tags = {"method": method, seed_key: str(seed), "epoch": str(epoch)}
                model = plant_model(store, f"{method}-{seed}-{epoch}", tags=tags, own=True)
                plant_attack(store, model, first(count + epoch))


def test_the_names_of_the_seeds_curves_are_no_recipe(memory):
    for index, (method, seed) in enumerate(np.ndindex(2, 2)):
        tags = {"method": str(method), "seed": str(seed), "curve": f"run{index}", "step": "1"}
        plant_attack(memory, plant_model(memory, f"run{index}-step1", tags=tags, own=True), first(100 + index))
    assert ranking_of(memory, by="method").grouping.other_settings == OtherSettings(mixed={}, confounded=[])


def test_a_group_whose_tries_all_failed_is_not_shown_as_the_best(memory):
    plant_attack(memory, plant_model(memory, "masked", framework="jax"), first(0), failed=True)
    plant_attack(memory, plant_model(memory, "plain"), first(300))
    assert [group["name"] for group in report_of(memory, by="framework")["groups"]] == ["torch", "jax"]
    assert in_full(memory).count("0.00 to 1.00") >= 2


@pytest.mark.parametrize("seed_key", ["seed", "folder"])
def test_checkpoints_of_one_training_count_as_one_seed(memory, seed_key):
    plant_checkpoints(memory, seed_key)
    result = report_of(memory, by="method")
    assert result["effects"][0]["seeds"] == [2, 2] and not result["established"]
    assert any("ours mixes recipes: tags.epoch (0, 1, 2)" in note for note in result["notes"])
    last = report_of(memory, by="method", where={"tags.epoch": ["2"]})
    assert last["effects"][0]["interval"] == pytest.approx(result["effects"][0]["interval"], abs=0.002)
    assert "more seeds" in said(last) and mixed(memory, by="method", where={"tags.epoch": ["2"]}) == {}
    assert "epoch 0 minus epoch 1" in report_of(memory, by="epoch")["effects"][0]["sentence"]


def test_own_models_without_tags_for_their_training_count_as_seeds(memory):
    for number, count in enumerate((200, 210, 220, 400, 410, 420)):
        tags = {"method": "ours" if count < 300 else "theirs", "epoch": "10"}
        plant_attack(memory, plant_model(memory, f"m{number}", tags=tags, own=True), first(count))
    result = report_of(memory, by="method")
    assert result["effects"][0]["seeds"] == [3, 3] and result["leaders"] == ["ours"]
