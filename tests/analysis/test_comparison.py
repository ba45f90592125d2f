"""Comparisons and gates of planted outcomes, whose right answers are known."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.planted import CLASSES, RECIPE, first, plant_attack, plant_model
from tests.support import aggregate, by_name, run


def only(rows, **wanted):
    (row,) = (row for row in rows if wanted.items() <= row.items())
    return row


def test_metrics_equal_counting_by_hand(blank):
    generator = np.random.default_rng(0)
    correct, small, large, other = (generator.random(400) < share for share in (0.9, 0.2, 0.4, 0.3))
    twice = np.array([other, other & (generator.random(400) < 0.5)])
    reach = generator.uniform(0, 4, 400).astype(np.float32)
    model = plant_model(blank, "m")
    plant_attack(blank, model, small, correct=correct, eps=0.05)
    plant_attack(blank, model, large, correct=correct)
    plant_attack(blank, model, twice, correct=correct, label="pgd")
    plant_attack(blank, model, distances=reach, correct=correct, label="ddn", norm="l2", eps=1.0)
    result = aggregate()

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
    assert [each["robust_accuracy"] for each in result["classes"] if each["attack"] == "fgsm"] == pytest.approx(
        by_class
    )
    assert only(result["worst_case"], norm="linf")["robust_accuracy"] == pytest.approx((held & ~small & ~other).mean())
    smaller = only(result["metrics"], attack="fgsm", budget=0.05)
    assert smaller["worst_case_accuracy"] == pytest.approx((correct & ~small).mean())
    assert smaller["robust_accuracy_by_class"]["1"] == pytest.approx((correct & ~small)[1::CLASSES].mean())
    heights = [correct.mean(), (correct & ~small).mean(), expected["curve"]]
    assert only(result["curves"], attack="fgsm")["area"] == pytest.approx(np.dot(heights, [0.25, 0.5, 0.25]))
    assert only(result["curves"], attack="ddn")["median_perturbation"] == pytest.approx(np.median(reach[correct]))
    assert only(result["metrics"], attack="ddn", budget=1.5)["curve"] == pytest.approx((correct & (reach > 1.5)).mean())


def test_a_stopped_attack_gives_no_median_and_no_curve_below_its_budget(blank):
    plant_attack(blank, plant_model(blank, "m"), distances=np.linspace(1.9, 3, 100), stop=2.0, eps=2.0, norm="l2")
    result = aggregate()
    assert (result["curves"][0]["median_perturbation"], result["curves"][0]["area_budgets"]) == (None, [2, 4])


def test_noise_and_saturation_are_marked_beside_r(blank):
    for name, fgsm, pixel in (("a", 100, 200), ("b", 500, 202)):
        model = plant_model(blank, name)
        for label, count in (("fgsm", fgsm), ("pixel", pixel), ("walk", 1000)):
            plant_attack(blank, model, first(count), label=label)
    result = aggregate()
    assert by_name(result, "R") == {"a": 0, "b": 2} and by_name(result, "R_interval") == {"a": [0, 2], "b": [1, 3]}
    assert [each["flags"] for each in result["attacks"]] == [[], ["within noise"], ["within noise", "saturated"]]
    assert "R ~=" in run("aggregate").out and "not established" in result["verdict"]
    assert "is real" in aggregate("attacks=fgsm")["verdict"]


def test_a_failed_attack_does_not_win_the_ranking(blank):
    plant_attack(blank, plant_model(blank, "honest"), first(300))
    plant_attack(blank, plant_model(blank, "masked"), first(0), failed=first(900))
    result = aggregate()
    masked = only(result["models"], name="masked")
    assert (masked["rank"], masked["R_interval"], masked["attack_failed_rate"]) == (2, [0, 1], {"fgsm": 0.9})
    assert only(result["worst_case"], model="masked")["robust_accuracy"] == pytest.approx(0.1)
    assert "0.0 to 90.0" in run("aggregate").out


def test_unlike_evidence_is_never_pooled(blank):
    first_model, second_model = plant_model(blank, "a"), plant_model(blank, "b")
    plant_attack(blank, first_model, first(100), eps=8 / 255)
    plant_attack(blank, second_model, first(100), eps=0.031)
    run("aggregate").refused("0.031", "8/255")
    plant_attack(blank, second_model, first(100), eps=8 / 255, data_hash="edited")
    run("aggregate", "attacks=fgsm@8/255").refused("no outcomes")
    plant_attack(blank, second_model, first(100), eps=8 / 255, version="2")
    # Version 1 is that of the present code, so it is b that can be evaluated again.
    run("aggregate", "attacks=fgsm@8/255").refused("version", "name=b")
    plant_model(blank, "c", dataset="cifar10")
    run("aggregate").refused("where.dataset=cifar10")


def test_two_budgets_without_a_default_need_a_choice(blank):
    model = plant_model(blank, "m")
    for eps in (0.2, 0.3):
        plant_attack(blank, model, first(100), eps=eps)
    run("aggregate").refused("fgsm@0.2, fgsm@0.3")


def test_no_common_sample_is_an_error(blank):
    plant_attack(blank, plant_model(blank, "a"), first(0), correct=first(600))
    plant_attack(blank, plant_model(blank, "b"), first(0), correct=~first(600))
    run("aggregate").refused("every model", "b gets 400", "exclude")


def test_groups_get_a_sentence_and_a_warning_on_mixed_recipes(blank):
    for framework, counts in (("torch", (100, 200, 300)), ("tensorflow", (300, 405, 495))):
        for seed, count in enumerate(counts):
            plant_attack(blank, plant_model(blank, f"{framework}{seed}", framework=framework, seed=seed), first(count))
    result = aggregate("by=framework")
    assert "differ by more than their seeds do: torch is more robust" in result["effects"][0]["sentence"]
    assert result["effects"][0]["effect"] == pytest.approx(0.2)
    assert only(result["groups"], name="torch")["success_rate_std"]["fgsm"] == pytest.approx(0.1)
    assert not any("mixes" in note for note in result["notes"])
    assert "differ by more than their seeds do in 1 of 1" in result["group_verdict"]
    alone = aggregate("by=framework", "where.seed=0")
    assert "One seed" in alone["effects"][0]["sentence"] and "no claim" in alone["group_verdict"]
    unsure = aggregate("by=framework", "exclude=[torch0,tensorflow2]")
    assert f"up to {100 * max(map(abs, unsure['effects'][0]['interval'])):.1f} points" in unsure["group_verdict"]
    plant_attack(blank, plant_model(blank, "long", seed=9, recipe=RECIPE.model_copy(update={"epochs": 9})), first(50))
    assert "torch mixes recipes: train.epochs (1, 9)" in run("aggregate", "by=framework").ok().out


def test_groups_show_the_mean_of_their_median_distances(blank):
    for seed, (framework, scale) in enumerate([("torch", 1), ("torch", 3), ("jax", 5)]):
        model = plant_model(blank, f"m{seed}", framework=framework, seed=seed)
        plant_attack(blank, model, distances=scale * np.linspace(0.5, 1.5, 101), label="boundary", norm="l2", eps=2)
    torch = only(aggregate("by=framework")["groups"], name="torch")
    assert torch["median_perturbation"]["boundary"] == pytest.approx(2)
    assert "2 ± 1.41" in run("aggregate", "by=framework").ok().out


def test_the_terminal_never_cuts_off_an_established_difference(blank):
    for number, team in enumerate("abcdefgh"):
        for seed in range(3):
            model = plant_model(blank, f"{team}{seed}", seed=seed, tags={"team": team})
            plant_attack(blank, model, first(500 + 20 * seed + {6: -60, 7: 60}.get(number, 0)))
    shown = run("aggregate", "by=team").ok().out
    assert "more, which out=report.md holds" in shown and "g minus h is -12.0 points" in shown


def test_extending_notes_what_moved(blank):
    for name, count in (("a", 100), ("b", 300), ("c", 500)):
        plant_attack(blank, plant_model(blank, name), first(count))
    aggregate("exclude=c")
    notes = aggregate("extend=last", "models=c")["notes"]
    assert [note for note in notes if note.startswith("Moved")] == ["Moved: b, R 1.00 to 0.50, rank 2 to 2."]


GATE = ("gate", "baseline=old", "candidate=new", "max_drop=0.02")


@pytest.mark.parametrize(
    ("candidate", "code", "phrase"),
    [
        ({"broken": first(302)}, 0, "PASS"),
        ({"broken": first(100)}, 0, "PASS"),
        ({"broken": first(400)}, 1, "FAIL"),
        # More robust, at the cost of clean errors that a success rate would hide.
        ({"broken": first(0), "correct": ~first(100)}, 1, "FAIL"),
        ({"broken": first(318)}, 2, "max_drop=0.027"),
        ({"broken": np.roll(first(300), 100), "test_size": 10_000}, 2, "protocol.samples="),
        ({"broken": first(0), "failed": first(1)}, 2, "an attack failed"),
    ],
)
def test_the_gates_exit_code(blank, candidate, code, phrase):
    plant_attack(blank, plant_model(blank, "old"), first(300), test_size=candidate.get("test_size", 1000))
    plant_attack(blank, plant_model(blank, "new"), **candidate)
    ran = run(*GATE, "out=gate.json")
    assert (ran.code, ran.err) == (code, "") and phrase in ran.out
    assert json.loads(Path("gate.json").read_text())["verdict"] == ["pass", "fail", "inconclusive"][code]


def test_the_gate_takes_the_worst_case_per_sample(blank):
    old, new = plant_model(blank, "old"), plant_model(blank, "new")
    for model, label, broken in ((old, "fgsm", first(300)), (old, "pgd", first(300)), (new, "fgsm", first(300))):
        plant_attack(blank, model, broken, label=label)
    run(*GATE).refused("no outcomes of pgd@0.1 for new", "harness evaluate name=new attack=pgd@0.1")
    plant_attack(blank, new, first(300)[::-1], label="pgd")
    assert run(*GATE).code == 1


def test_the_gate_refuses_one_model_under_two_names(store):
    run("train", "model=lenet1", "train.epochs=2", "name=new").ok()
    run("gate", "baseline=torch*s0*", "candidate=new", "max_drop=0.02").refused("the same model")
    run("gate", "baseline=torch*", "candidate=new", "max_drop=0.02").refused("several models")


def test_more_samples_settle_a_gate_of_real_models(store):
    gate = ("gate", "baseline=torch*s0*", "candidate=tensorflow*s0*", "max_drop=0.03", "attacks=fgsm")
    assert run(*gate).code == 2
    assert "same 1000 samples" in run(*gate, "protocol.samples=all", "fill=true").ok().out


def test_success_against_queries_and_the_attackers_time(blank):
    queries = np.where(first(100), 10, np.where(first(400), 150, 1000))
    plant_attack(blank, plant_model(blank, "m"), first(400), queries=queries, label="square", access="scores")
    (row,) = aggregate("rate_limit=1/60")["queries"]
    curve = dict(zip(row["queries"], row["success_rates"], strict=True))
    assert (curve[5], curve[10], curve[100], curve[200], curve[1000]) == (0, 0.1, 0.1, 0.4, 0.4)
    assert (row["median_queries"], row["seconds_per_success"]) == pytest.approx((150, 60 * queries.sum() / 400))
    assert "1.1 days" in run("aggregate", "rate_limit=1/60").ok().out
