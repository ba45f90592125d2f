"""A sample that any try broke is broken, and only a strong attack makes that figure a worst case."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import harness
from harness.protocol.traits import Method
from harness.store.memory import MemoryStore
from tests.analysis.helpers import compared, only, ranking_of, report_of, said
from tests.analysis.test_untested import IMAGES, LABELS, Brightest
from tests.planted import first, plant_attack, plant_model
from tests.support import by_name

STRONG = Method(strong=True)
ADVICE = 'use attacks=["strongest@0.1"'


def test_weak_attacks_do_not_outvote_the_one_that_works(memory):
    for name, counts in {"masked": (10, 20, 30, 700), "hardened": (400, 430, 440, 420)}.items():
        model = plant_model(memory, name)
        for label, count in zip(("fgsm", "a", "b", "square"), counts, strict=True):
            plant_attack(memory, model, first(count), label=label, method=Method())
    report = report_of(memory)
    assert report["established"] == [["hardened", "masked"]] and not ranking_of(memory).verdict.pairwise.trade_off_pairs
    assert by_name(report, "mean_success_rate") == pytest.approx({"masked": 0.7, "hardened": 0.44})
    assert by_name(report, "R") == {"masked": 1, "hardened": 3}
    assert "R does not put hardened ahead of masked, because it weighs each attack alone" in said(report)


def test_groups_are_judged_on_their_worst_cases_too(memory):
    for team, counts in {"masked": (10, 20, 700), "hardened": (400, 430, 420)}.items():
        for seed in range(3):
            model = plant_model(memory, f"{team}{seed}", seed=seed, tags={"team": team})
            for label, count in zip("abc", counts, strict=True):
                plant_attack(memory, model, first(count + seed), label=label, method=Method())
    report = report_of(memory, by="team")
    assert report["established"] == [["hardened", "masked"]]
    assert only(report["groups"], name="masked")["mean_success_rate"] == pytest.approx(0.701)


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_beside_named_attacks_the_default_attack_decides_the_verdict_and_stays_out_of_r(memory, norm):
    for name, (named, strongest) in {"masked": (100, 900), "hardened": (110, 300)}.items():
        model = plant_model(memory, name)
        plant_attack(memory, model, first(named), norm=norm)
        plant_attack(memory, model, first(strongest), label="strongest", method=STRONG)
    report = report_of(memory)
    assert by_name(report, "R") == by_name(report_of(memory, attacks=["fgsm"]), "R") == {"masked": 0, "hardened": 1}
    assert only(report["attacks"], label="strongest")["flags"] == ["not in R", "in the verdict"]
    assert report["established"] == [["hardened", "masked"]]
    assert by_name(report_of(memory, attacks=["strongest"]), "R") == {"masked": 1, "hardened": 0}


def test_the_screen_of_groups_shows_the_accuracy_that_the_default_attack_leaves(memory):
    for team, count in {"plain": 900, "hardened": 300}.items():
        for seed in range(3):
            model = plant_model(memory, f"{team}{seed}", seed=seed, tags={"team": team})
            plant_attack(memory, model, first(100), correct=first(950))
            plant_attack(memory, model, first(count + 10 * seed), correct=first(950), label="strongest", method=STRONG)
    comparison = compared(memory, by="team")
    assert comparison.groups["robust_accuracy.Linf ≤ 0.1"].tolist() == pytest.approx([0.64, 0.04])
    assert re.findall(r"^(\w+) +95.0 ± 0.0 +(\S+ ± \S+) +0.00$", repr(comparison), re.MULTILINE) == [
        ("hardened", "64.0 ± 1.0"),
        ("plain", "4.0 ± 1.0"),
    ]
    assert "R does not put hardened ahead of plain, because it leaves out strongest." in comparison.notes


def test_repeats_add_up_in_robust_accuracy_and_not_in_success_rates(memory):
    plant_attack(memory, plant_model(memory, "m"), [first(200), np.roll(first(200), 100)], label="pgd")
    report = report_of(memory)
    row = only(report["metrics"], budget=0.1)
    accuracies = [row[key] for key in ("robust_accuracy", "curve", "worst_case_accuracy")]
    assert accuracies == pytest.approx([0.7] * 3) and row["robustness_gap"] == pytest.approx(0.3)
    rates = [row["success_rate_plain"], row["success_rate_conditional"], report["models"][0]["success_rate"]["pgd"]]
    assert rates == pytest.approx([0.2] * 3)


def test_a_model_does_not_lose_by_having_met_more_repeats_or_budgets(memory):
    often, once = plant_model(memory, "often"), plant_model(memory, "once")
    plant_attack(memory, often, [np.roll(first(200), 100 * repeat) for repeat in range(5)], label="pgd")
    plant_attack(memory, often, first(200)[::-1], label="pgd", eps=0.05)
    plant_attack(memory, once, first(200), label="pgd")
    report = report_of(memory)
    assert not report["established"] and by_name(report, "mean_success_rate") == {"often": 0.2, "once": 0.2}


@pytest.mark.parametrize("seed", range(12))
def test_adding_an_attack_to_a_threat_never_raises_a_robust_accuracy(seed):
    generator = np.random.default_rng(seed)
    store, size = MemoryStore(), 60
    models = {plant_model(store, name): generator.random(size) < 0.9 for name in "ab"}
    common = np.logical_and(*models.values())
    broken = {model.name: np.zeros(size, bool) for model in models}
    before = {model.name: [1, 1] for model in models}
    chosen = []
    for label in "pqrs":
        eps = generator.choice([0.05, 0.1]) if chosen else 0.1
        targeted = bool(chosen) and generator.random() < 0.2
        repeats = generator.integers(1, 4, 2)
        for (model, correct), count in zip(models.items(), repeats, strict=True):
            successes, failed = generator.random((2, count, size)) < generator.random((2, 1, 1)) * [[[0.3]], [[0.05]]]
            options = {"label": label, "eps": float(eps), "targeted": targeted, "method": Method()}
            plant_attack(store, model, successes, correct=correct, failed=failed, **options)
            broken[model.name] |= (successes & ~failed)[: repeats.min()].any(0)
        chosen.append(f"{label}@{eps}")
        report = report_of(store, attacks=chosen)
        for model, correct in models.items():
            bounds = only(report["worst_case"], model=model.name, threat="Linf ≤ 0.1")["robust_accuracy_bounds"]
            assert np.all(np.less_equal(bounds, before[model.name]))
            assert bounds[1] == pytest.approx((correct & ~broken[model.name]).mean())
            before[model.name] = bounds
            if len(report["worst_case"]) == len(models):
                rate = only(report["models"], name=model.name)["mean_success_rate"]
                assert rate == pytest.approx(broken[model.name][common].mean())


@pytest.mark.parametrize(
    ("second", "is_worst_case"),
    [
        ({}, False),
        ({"method": STRONG}, True),
        ({"method": Method(is_standard=True)}, True),
        ({"method": Method(proves=True), "access": "structure"}, True),
        ({"method": STRONG, "eps": 0.05}, False),
        ({"method": STRONG, "targeted": True}, False),
    ],
)
def test_only_a_strong_attack_on_the_whole_threat_makes_a_worst_case(memory, second, is_worst_case):
    for name in ("old", "new"):
        model = plant_model(memory, name)
        plant_attack(memory, model, first(300))
        plant_attack(memory, model, first(300), label="other", **second)
    comparison = compared(memory)
    row = only(comparison.to_dict()["worst_case"], model="new", threat="Linf ≤ 0.1")
    assert row["is_worst_case"] == is_worst_case
    card = harness.card("new", store=memory)
    assert f"0.1 per pixel (Linf), it gets {'' if is_worst_case else 'at most '}70.0% [" in card.markdown
    gate = harness.gate("old", "new", max_drop=0.02, store=memory)
    assert ("worst case with up to 0.1 per pixel (Linf), under " in repr(gate)) == is_worst_case
    for text in (repr(comparison), card.markdown, repr(gate)):
        assert (ADVICE in text) != is_worst_case
        assert second or "worst case" not in text.lower().replace("-", " ")


def test_the_advice_keeps_the_threats_that_have_met_their_best_attack(memory):
    model = plant_model(memory, "m")
    plant_attack(memory, model, first(300))
    plant_attack(memory, model, first(300), label="autoattack", norm="l2", eps=2, method=Method(is_standard=True))
    assert compared(memory).next_steps == [f'For a tighter figure, {ADVICE}, "autoattack@2"], fill=True.']


@pytest.mark.parametrize("access", ["scores", "labels"])
def test_the_strongest_attack_on_a_black_box_gives_a_bound_and_no_advice(memory, access):
    for name, seen in {"old": access, "new": access, "tree": "structure", "net": "gradients"}.items():
        plant_attack(memory, plant_model(memory, name), first(20), label="strongest", access=seen, method=STRONG)
    comparison = compared(memory)
    worst_cases = comparison.worst_case.set_index("model")["is_worst_case"].to_dict()
    assert worst_cases == {"old": False, "new": False, "tree": True, "net": True}
    assert "Each of new and old gave no gradients" in repr(comparison) and "at most 98.0" in repr(comparison)
    gate = harness.gate("old", "new", max_drop=0.02, store=memory)
    assert gate.passed and gate.checks["metric"][1].startswith("robust accuracy (at most)")
    card = harness.card("new", store=memory).markdown
    assert "held up against attacks from outside" in card and "it gets at most 98.0% [" in card
    for text in (repr(comparison), repr(gate), card):
        assert text.count("an attacker who has its weights may break more") == 1 and ADVICE not in text


def test_a_search_of_a_function_is_no_worst_case():
    def is_bright(images):
        return (np.asarray(images).mean((1, 2, 3)) > 0.5).astype(int)

    images = np.repeat([0.1, 0.9], 3)[:, None, None, None] * np.ones((1, 1, 8, 8))
    result = harness.evaluate(is_bright, images.astype(np.float32), is_bright(images), eps=0.01)
    assert (result.robust_accuracy, result.is_worst_case) == (1, False)
    assert sum("gave no gradients" in note for note in result.notes) == 1


def test_a_result_counts_every_sample_that_it_has_an_example_of():
    def flicker(model, inputs, labels, eps):
        return (inputs + eps * (2 * torch.rand(len(inputs), 1, 1, 1) - 1)).clamp(0, 1)

    options = {"eps": 0.2, "repeats": 4, "samples": "all", "attack_settings": {"norm": "linf"}}
    bright = IMAGES.any((1, 2, 3))
    result = harness.evaluate(Brightest(), IMAGES[bright], LABELS[bright], attack=flicker, **options)
    assert result.robust_accuracy == pytest.approx(1 - len(result.examples()) / bright.sum())
    assert result.success_rate == pytest.approx((result.outcomes["status"] == "broken").mean())
    assert result.robust_accuracy < 1 - result.success_rate - 0.05
    assert (result.is_worst_case, result.proved_accuracy) == (False, 0)


@pytest.fixture
def loans():
    generator = np.random.default_rng(0)
    x = pd.DataFrame({"purpose": generator.choice(["car", "shop"], 100), "amount": generator.random(100)})
    y = (x["purpose"] == "shop").astype(int)
    encoder = make_column_transformer((OneHotEncoder(), ["purpose"]), remainder="passthrough")
    return make_pipeline(encoder, LogisticRegression(C=100)).fit(x, y), x, y


@pytest.mark.parametrize("attack", ["exact@0.1", "strongest:norm=linf@0.1"])
def test_a_proved_figure_names_the_features_that_could_not_move(loans, attack):
    options = {"data_settings": {"domain": "table"}, "repeats": 1}
    result = harness.evaluate(*loans, attack=attack, **options)
    assert (result.proved_accuracy, result.robust_accuracy, result.is_worst_case) == (1, 1, True)
    assert result.frozen_features == ["purpose"]
    opening = harness.card(*loans, attacks=[attack], **options).markdown.partition("\n## ")[0]
    assert all(words in opening for words in ("some features could not move", "cannot move purpose", "is proved"))
