"""The verdict on planted outcomes, whose right answers are known."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from harness.analysis.comparison import rank_table
from harness.analysis.rates.success_rates import read_rates
from harness.core.outcomes import Cause
from harness.protocol.traits import Method
from harness.report.data import ranking_json
from harness.report.wording.verdict import verdict_text
from tests.analysis.helpers import compared, only, ranking_of, report_of, said
from tests.planted import RECIPE, first, plant_attack, plant_model
from tests.support import by_name

# Each is expected in one test, and ruled out in another.
SETTLE, TRADE_OFF, NO_WINNER, NOISE, SAME_TEAM = (
    "settle",
    "trade-off",
    "No clear winner",
    "noise of",
    "For the same team",
)


def plant(store, counts, labels=("fgsm", "pgd"), **run):
    """`counts` are the samples of 1,000 that each attack breaks, by model. A digit that ends a name is its seed.

    Each attack has a threat of its own.
    """
    for name, row in counts.items():
        team = name.rstrip("012")
        model = plant_model(store, name, seed=int(name.removeprefix(team) or 0), tags={"team": team})
        for label, norm, count in zip(labels, ("linf", "l2"), row, strict=False):
            plant_attack(store, model, first(count), label=label, norm=norm, **run)


def test_the_winner_and_its_lead_are_named_beside_a_saturated_attack(memory):
    plant(memory, {"a": (400, 1000), "b": (200, 1000), "c": (401, 1000)})
    result = report_of(memory)
    assert result["headline"] == "b is the most robust" and "a lead of 10.0 points, beyond" in result["verdict"]
    assert "Of the 3 pairs of models, 2 can be ordered" in said(result) and SETTLE not in said(result)
    assert (result["established"], result["leaders"]) == ([["b", "a"], ["b", "c"]], ["b"])
    assert by_name(result, "mean_success_rate") == pytest.approx({"b": 0.6, "a": 0.7, "c": 0.7005})
    assert by_name(result, "possible_ranks") == {"b": [1, 1], "a": [2, 3], "c": [2, 3]}
    assert by_name(result, "rank_interval") == {"b": [1, 3], "a": [1, 3], "c": [1, 3]}
    assert "2 to 3" in repr(compared(memory))


@pytest.mark.parametrize(("test_size", "advice"), [(1000, "more than the data holds"), (10_000, "add settle=true")])
def test_a_tie_for_first_says_how_many_samples_should_settle_it(memory, test_size, advice):
    plant(memory, {"a": (300,), "b": (304,), "c": (600,)}, test_size=test_size)
    result = report_of(memory)
    assert result["headline"] == f"{NO_WINNER}: a and b tie for first"
    assert f"samples should {SETTLE} it" in result["verdict"] and advice in said(result)
    assert "If the true lead is the measured 0.4 points, about " in result["verdict"]


def test_models_that_are_level_get_no_sample_size(memory):
    plant(memory, {"a": (300,), "b": (300,)})
    verdict = compared(memory).verdict
    assert f"{NO_WINNER}: a and b tie for first" in verdict and "level on these samples" in verdict


def test_level_models_that_err_on_other_samples_get_the_size_that_shows_one_point(memory):
    plant(memory, {"a": (300,)})
    plant_attack(memory, plant_model(memory, "b"), np.roll(first(300), 50))
    size = re.search(r"differ by one point, about ([\d,]+) samples should settle it", compared(memory).verdict)[1]
    # They differ on 10% of the samples. The interval's correction for small samples adds a little.
    by_normal_theory = 2 * 1.96**2 * 0.1 / 0.01**2
    assert by_normal_theory <= int(size.replace(",", "")) <= 1.05 * by_normal_theory


def test_opposite_wins_beyond_noise_are_a_trade_off(memory):
    plant(memory, {"a": (100, 500), "b": (400, 450)})
    result = report_of(memory)
    assert f"{TRADE_OFF}: a beats b with up to 0.1 per pixel (Linf), but loses with up to 0.1 in" in result["verdict"]
    assert "R does not put a ahead of b" in said(result) and NOISE not in said(result)
    assert result["established"] == [["a", "b"]]


@pytest.mark.parametrize(
    ("counts", "headline", "pair"),
    [
        ({"a": (100, 500), "b": (501, 100)}, "there is a trade-off between a and b", "a beats b"),
        ({"a": (100, 500), "b": (501, 100), "c": (302, 302)}, "there is a trade-off among a, b and c", "a beats b"),
        # The model that wins elsewhere is no leader.
        ({"a": (100, 500), "b": (101, 500), "c": (900, 100)}, "a and b tie for first", "a beats c"),
    ],
)
def test_leaders_that_each_win_under_some_threat_do_not_tie(memory, counts, headline, pair):
    plant(memory, counts)
    result = report_of(memory)
    assert result["headline"] == f"{NO_WINNER}: {headline}" and f"{TRADE_OFF}: {pair} with" in result["verdict"]


def test_the_attack_whose_noise_turns_r_around_is_named(memory):
    plant(memory, {"a": (200, 996), "b": (300, 994), "c": (500, 995)})
    result = report_of(memory)
    assert list(by_name(result, "R")) == ["b", "a", "c"] and result["leaders"] == ["a"]
    assert f"R does not put a ahead of b, because it magnifies the {NOISE} pgd." in said(result)
    assert TRADE_OFF not in said(result)


@pytest.mark.parametrize(
    ("failed", "established", "phrase"),
    [(100, [["masked", "honest"]], "a lead of at least 20.0 points"), (500, [], "Failed tries outweigh the gap")],
)
def test_failed_tries_count_against_every_claim(memory, failed, established, phrase):
    plant(memory, {"honest": (300,)})
    plant_attack(memory, plant_model(memory, "masked"), first(0), failed=first(failed))
    result = report_of(memory)
    assert result["established"] == established and phrase in said(result)
    assert only(result["models"], name="masked")["mean_success_rate_bounds"] == [0, failed / 1000]


def test_with_groups_the_one_verdict_is_on_them(memory):
    plant(memory, {f"ours{seed}": (200 + 9 * seed, 995) for seed in range(3)})
    plant(memory, {f"theirs{seed}": (400 + 5 * seed, 994) for seed in range(3)})
    comparison = compared(memory, by="team")
    assert comparison.established == [("ours", "theirs")]
    assert comparison.verdict.startswith("ours is the most robust.") and "a lead of 9." in comparison.verdict
    assert "of pgd" in said(comparison.to_dict())
    shown = comparison.text(details=True)
    assert shown.count("the most robust") == 1 and NO_WINNER not in shown
    assert [row["sentence"].endswith(").") for row in comparison.to_dict()["effects"]] == [False, True]


def test_groups_within_the_spread_of_their_seeds_need_more_seeds(memory):
    plant(memory, {"a0": (100,), "a1": (500,), "b0": (450,), "b1": (200,)})
    comparison = compared(memory, by="team")
    assert "a and b tie for first" in comparison.verdict and "Two seeds are too few" in comparison.verdict
    assert "train more seeds" in comparison.next_steps[-1]
    assert not comparison.established and compared(memory).established


def test_a_group_with_one_seed_is_left_out_of_the_verdict(memory):
    plant(memory, {"a0": (100,), "a1": (105,), "b0": (500,), "b1": (506,), "lone": (10,)})
    result = report_of(memory, by="team")
    assert "no claim about lone" in result["verdict"] and result["established"] == [["a", "b"]]
    ranks = {group["name"]: group["possible_ranks"] for group in result["groups"]}
    assert ranks == {"lone": [1, 3], "a": [1, 2], "b": [2, 3]}


def test_a_table_of_rates_gets_a_verdict_without_pairing():
    Path("rates.csv").write_text("model,fgsm,pgd\nA,20,100\nB,40,100\n")
    table = read_rates(Path("rates.csv"))
    assert rank_table(table, 1000).verdict.established == [("A", "B")]
    needed = str(verdict_text(rank_table(table, 50))).partition("about ")[2].split()[0]
    assert rank_table(table, int(needed)).verdict.leaders == ["A"]
    assert rank_table(table, None).models[0].mean_success_rate.value == pytest.approx(0.6)


def test_no_verdict_contradicts_its_own_figures():
    generator = np.random.default_rng(0)
    for _ in range(100):
        rates = generator.choice([0, 1, 20, 22, 50, 99, 100], (4, 3))
        lines = [f"m{index},{','.join(map(str, row))}%" for index, row in enumerate(rates)]
        Path("rates.csv").write_text("\n".join(["model,fgsm %,pgd %,square %", *lines]))
        ranking = rank_table(read_rates(Path("rates.csv")), int(generator.choice([20, 300, 10**6])))
        models, verdict = {model.name: model for model in ranking.models}, said(ranking_json(ranking))
        established = [(models[better], models[worse]) for better, worse in ranking.verdict.established]
        assert ("beyond noise" in verdict) == bool(established) and len(verdict_text(ranking).sentences) <= 3
        assert ("R does not put" in verdict) == any(one.rank >= other.rank for one, other in established)
        winners = [name for name, model in models.items() if model.possible_ranks == (1, 1)]
        assert ("is the most robust" in verdict) == bool(winners) != (NO_WINNER in verdict)


def plant_grid(store, broken):
    for (method, team), count in broken.items():
        for seed in range(3):
            model = plant_model(store, f"{method}-{team}{seed}", seed=seed, tags={"method": method, "team": team})
            plant_attack(store, model, first(count + seed))


def test_with_several_keys_the_verdict_says_what_each_does_alone(memory):
    plant_grid(memory, {("ours", "a"): 200, ("ours", "b"): 202, ("theirs", "a"): 500, ("theirs", "b"): 499})
    verdict = compared(memory, by=["method", "team"]).verdict
    assert verdict.startswith("method ours is more robust than theirs.")
    assert "a lead of at least 29.7 points under these attacks" in verdict
    assert "For the same method, these seeds cannot tell which team is more robust" in verdict
    assert "For the same" not in said(report_of(memory, by="method"))


def test_a_key_that_has_a_winner_is_named_beside_the_winning_group(memory):
    plant_grid(memory, {("ours", "a"): 200, ("ours", "b"): 300, ("theirs", "a"): 500, ("theirs", "b"): 600})
    verdict = compared(memory, by=["method", "team"]).verdict
    assert verdict.startswith("ours / a is the most robust") and f"{SAME_TEAM}, method ours is more robust" in verdict


@pytest.mark.parametrize(
    "others",
    [
        {("ours", "b"): 700, ("theirs", "b"): 400},
        {("ours", "b"): 700, ("theirs", "b"): 701},
        {("ours", "b"): 700},
        {("ours", "b"): 800, ("third", "b"): 700},
    ],
    ids=["reversed", "level", "not varied", "beaten by another"],
)
def test_nothing_is_said_of_a_key_whose_effect_is_not_the_same_everywhere(memory, others):
    plant_grid(memory, {("ours", "a"): 200, ("theirs", "a"): 500} | others)
    text = said(report_of(memory, by=["method", "team"]))
    assert SAME_TEAM not in text and not re.search("method (ours|theirs) is more robust", text)


def test_a_note_that_holds_for_several_attacks_is_said_once(memory):
    plant(memory, {"a": (300, 500), "b": (301, 501)})
    (note,) = (note for note in compared(memory).notes if "tells no models apart" in note)
    assert note.startswith("Each of fgsm, pgd: ")


@pytest.mark.parametrize(("errors", "is_behind"), [(50, False), (300, True)])
def test_a_winner_whose_clean_errors_outweigh_its_lead_is_not_simply_recommended(memory, errors, is_behind):
    right = first(1000 - errors)
    plant_attack(memory, plant_model(memory, "hardened"), first(100), correct=right)
    plant_attack(memory, plant_model(memory, "plain"), first(200))
    comparison = compared(memory)
    comparison.write("report.html")
    assert comparison.verdict.startswith("hardened is the most robust")
    figures = "(70.0% against 100.0% for plain), which leaves it behind under attack too (60.0% against 80.0%)"
    assert (figures in comparison.verdict) == is_behind
    assert ("but it is less accurate" in Path("report.html").read_text(encoding="utf-8")) == is_behind


def test_the_verdict_gives_the_lead_its_cost_and_what_is_open_in_three_sentences(memory):
    plant_attack(memory, plant_model(memory, "hardened"), first(95), correct=first(950))
    plant_attack(memory, plant_model(memory, "plain"), first(380))
    assert compared(memory).verdict == (
        "hardened is the most robust. With up to 0.1 per pixel (Linf), attacks fool it on at least 10.0% of the 950 "
        "samples that both get right, and plain on 40.0%: a lead of 30.0 points, beyond noise. It costs 5.0 points of "
        "clean accuracy (95.0% against 100.0% for plain). Only weak attacks have run, and a stronger one may change "
        "this."
    )


@pytest.mark.parametrize(("hardened", "is_told"), [(200, True), (800, False)])
def test_the_headline_tells_that_adversarial_training_wins_although_the_frameworks_tie(memory, hardened, is_told):
    for framework, (eps, count), seed in product(("torch", "jax"), ((0, 500), (0.2, hardened)), range(3)):
        recipe = RECIPE.model_copy(update={"pgd_eps": eps})
        model = plant_model(memory, f"{framework}-{eps}-{seed}", framework=framework, seed=seed, recipe=recipe)
        plant_attack(memory, model, first(count + seed))
    result = report_of(memory, by=["pgd_eps", "framework"])
    assert len(result["leaders"]) == 2 and "cannot tell which framework" in result["verdict"]
    assert result["headline"].startswith("Adversarial training wins: pgd_eps 0.2 is more robust than 0") == is_told
    assert "Adversarial" not in report_of(memory, where={"framework": ["jax"]})["verdict"]


@pytest.mark.parametrize(("left_open", "is_proved"), [(0, True), (2, True), (3, False)])
def test_a_proved_accuracy_above_an_unbroken_one_cannot_be_reversed(memory, left_open, is_proved):
    exact = {"label": "exact", "version": "2", "access": "structure", "method": Method(proves=True)}
    # The solver's time-outs on b may all be safe, so only those on a narrow the gap.
    for name, broken, failed in (("a", 300, left_open), ("b", 303, 50)):
        options = {"failed": first(failed)[::-1], "cause": Cause.TIME_LIMIT, **exact}
        plant_attack(memory, plant_model(memory, name), first(broken), **options)
    result = report_of(memory)
    assert result["proved_order"] == [{"better": "a", "worse": "b", "threat": "Linf ≤ 0.1"}] * is_proved
    assert ("no attack can reverse that order on these samples" in result["verdict"]) == is_proved
    assert not result["established"] and len(verdict_text(ranking_of(memory)).sentences) == 3
    assert ("tie for first" in result["headline"]) != is_proved
    assert ("% of these samples are still open" in result["verdict"]) != is_proved


EXACT = {"label": "exact", "version": "2", "access": "structure", "cause": Cause.TIME_LIMIT}


def test_an_order_that_only_clean_errors_prove_stays_out_of_the_verdict(memory):
    for name, errors in (("a", 0), ("b", 50)):
        options = {"correct": ~first(errors)[::-1], "method": Method(proves=True), **EXACT}
        plant_attack(memory, plant_model(memory, name), first(300), **options)
    text = verdict_text(ranking_of(memory))
    assert "tie for first" in text.headline and "level on these samples" in str(text) and "ahead" not in str(text)
    assert any("clean errors count too, proofs put a ahead of b" in remark for remark in text.remarks)


@pytest.mark.parametrize(("names", "words"), [("ab", "for a, 90.0% of these samples are still"), ("a", "900 samples")])
def test_a_verdict_says_what_the_solver_left_open(memory, names, words):
    for name, broken in zip(names, (100, 500), strict=False):
        plant_attack(memory, plant_model(memory, name), first(broken), method=Method(strong=True), **EXACT)
    text = verdict_text(ranking_of(memory))
    assert f"{words} open" in str(text).lower() and len(text.sentences) == 3


@pytest.mark.parametrize(
    ("norms", "words"),
    [(["linf"] * 2, "2 budgets,"), (["linf", "l2"], "2 threats,"), (["linf", "l2", "l2"], "2 threats at 3 budgets")],
)
def test_two_budgets_are_not_counted_as_two_threats(memory, norms, words):
    for name, broken in (("a", 100), ("b", 300)):
        model = plant_model(memory, name)
        for index, norm in enumerate(norms, 1):
            plant_attack(memory, model, first(broken), label=f"attack{index}", norm=norm, eps=index / 10)
    assert f"On average over {words}" in str(verdict_text(ranking_of(memory)))


def test_a_proof_of_the_opposite_order_is_not_counted_for_the_leader(memory):
    for name, counts in {"a": (100, 300), "b": (900, 200)}.items():
        model = plant_model(memory, name)
        for norm, count in zip(("linf", "l2"), counts, strict=True):
            options = EXACT | {"label": f"exact_{norm}", "norm": norm}
            plant_attack(memory, model, first(count), method=Method(proves=True), **options)
    text = str(verdict_text(ranking_of(memory)))
    assert "a ahead of b with up to 0.1 per pixel (Linf), but behind it with up to 0.1 in distance (L2)" in text
    assert "pair" not in text
