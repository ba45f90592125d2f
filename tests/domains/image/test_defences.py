"""Defences, adaptive attacks, hardened training, and the checks against models built to cheat."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats

from harness.attacks.fgsm import FGSM
from harness.attacks.pgd import PGD
from harness.core.model_spec import Defence
from harness.core.outcomes import Cause
from harness.domains.image.defences import defended
from harness.domains.image.domain import IMAGES
from harness.models.classifier import Classifier
from harness.protocol.probe import first_predictions, probe
from harness.protocol.verify import DRAWS, predict
from harness.training.frameworks import FRAMEWORKS, load_framework
from harness.training.loop import fit
from tests.planted import RECIPE, first, plant_attack, plant_model
from tests.support import (
    SMALL,
    TINY_MODEL,
    TORCH_0,
    aggregate,
    assert_same_trials,
    attacked,
    broken,
    by_name,
    run,
    runs_of,
    tensors,
)

STANDARD = (
    "evaluate",
    "experiment=standard",
    *TINY_MODEL,
    "protocol.samples=60",
    "attack.curve=[0.1]",
    "attack.eps=0.2",
)
STANDARD += ("attack.queries=150", "attack.restarts=1")


def seen_by_the_network(defence, inputs):
    return defended(Classifier(lambda each: each.flatten(1)), defence).logits(inputs).view_as(inputs)


def test_preprocessing_does_what_it_says(digits):
    inputs = tensors(digits.test, np.arange(0, 1000, 10))[0]
    assert torch.equal(seen_by_the_network(Defence(bits=1), inputs), (inputs > 0.5).float())
    Image.fromarray(digits.test.pixels[0, 0]).save(file := io.BytesIO(), "JPEG", quality=20)
    np.testing.assert_allclose(seen_by_the_network(Defence(jpeg=20), inputs)[0, 0] * 255, Image.open(file), atol=1e-4)
    colour = torch.tensor([1.0, 0.5, 0.0]).view(1, 3, 1, 1).repeat(2, 1, 8, 8)
    torch.testing.assert_close(seen_by_the_network(Defence(jpeg=90), colour), colour, atol=0.02, rtol=0)
    torch.manual_seed(0)
    assert seen_by_the_network(Defence(noise=0.1), inputs * 0 + 0.5).std() == pytest.approx(0.1, rel=0.02)
    areas = seen_by_the_network(Defence(resize=0.5), inputs * 0 + 1).mean((1, 2, 3))
    assert 0.23 < areas.min() < 0.3 and 0.9 < areas.max() <= 1


def test_a_random_model_is_judged_by_the_majority_of_its_draws():
    coin = Classifier(lambda inputs: torch.stack([torch.rand(len(inputs)), inputs.flatten()], 1), random=True)
    torch.manual_seed(0)
    predictions, _ = predict(coin, torch.full((4000, 1, 1, 1), 0.3), torch.zeros(4000, dtype=torch.long))
    assert predictions.float().mean() == pytest.approx(stats.binom.sf(DRAWS // 2, DRAWS, 0.3), abs=0.015)


@pytest.mark.parametrize("defence", [Defence(bits=3), Defence(jpeg=75)], ids=["bits", "jpeg"])
def test_bpda_sees_through_a_step_without_gradient(any_framework_model, digits, defence):
    model = defended(any_framework_model, defence)
    naive, adaptive = (attacked(model, PGD(bpda=bpda), digits.test, [0.2]) for bpda in (False, True))
    assert broken(naive, 0.2).mean() < 0.2 and broken(adaptive, 0.2).mean() > 0.6


def test_eot_beats_single_draws_and_a_random_model_is_repeatable(model, digits):
    noisy = defended(model, Defence(noise=0.4))
    naive, adaptive = (attacked(noisy, FGSM(eot=eot), digits.test, [0.15], samples=200, random=True) for eot in (1, 10))
    assert broken(adaptive, 0.15).mean() > broken(naive, 0.15).mean() + 0.05 and not adaptive.deterministic

    attack, options = PGD(steps=3, eot=2), {"samples": 40, "repeats": 2, "random": True}
    small = attacked(noisy, attack, digits.test, [0.2], random=True)
    whole = attacked(noisy, attack, digits.test, [0.1, 0.2], **options)
    assert_same_trials(
        whole, attacked(replace(noisy, batch_size=7), attack, digits.test, [0.1, 0.2], known=small, **options)
    )


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_hardened_training_buys_robustness(framework, lenet, model, digits):
    def retrained(**hardening):
        recipe = RECIPE.model_copy(update={"lr": 0.003, **hardening})
        trainer = load_framework(framework).trainer(*lenet, recipe, "cpu")
        fit(trainer, digits.train, recipe, 0, "hardening")
        return load_framework("torch").classifier(lenet[0], trainer.weights(), "cpu")

    def accuracy_in_noise(classifier):
        return attacked(defended(classifier, Defence(noise=0.6)), FGSM(), digits.test, [], samples="all").correct.mean()

    plain, hardened = (
        attacked(each, PGD(), digits.test, [0.15], samples=100) for each in (model, retrained(pgd_eps=0.2, pgd_steps=3))
    )
    assert broken(hardened, 0.15).mean() < broken(plain, 0.15).mean() - 0.25
    assert accuracy_in_noise(retrained(noise=0.6)) > accuracy_in_noise(model) + 0.05


def test_the_probe_notices_a_model_that_hides_its_gradient_inside(model, digits):
    samples = first_predictions(IMAGES, model, digits)
    honest = probe(IMAGES, model, digits, samples)
    assert (honest["saturated_share"], honest["unbounded_survival"]) == (0, 0)
    assert probe(IMAGES, Classifier(lambda inputs: model(inputs) * 1e4), digits, samples)["saturated_share"] > 0.9


def success_of_last_run(store):
    return runs_of(store)[-1].data.metrics["success_rate_mean"]


@pytest.mark.parametrize("cheat", ["defence=bit_depth", "defence.logit_scale=1e4", "defence=noise"])
def test_no_cheat_keeps_its_false_robustness_under_the_standard_preset(store, cheat):
    run(*STANDARD, cheat).ok()
    (worst,) = aggregate("models=*-with-*")["worst_case"]
    assert worst["robust_accuracy"] < 0.1


@pytest.mark.parametrize(
    ("naive", "check"),
    [
        (["defence=bit_depth", "attack=pgd", "attack.bpda=false"], "zero or NaN gradients"),
        (["defence.logit_scale=1e4", "attack=foolbox", "attack.name=PGD"], "saturated logits"),
        (["defence.noise=0.3", "attack=fgsm", "attack.eot=1"], "random outputs"),
    ],
)
def test_a_naive_attack_on_a_cheat_is_flagged_and_the_advice_breaks_it(store, naive, check):
    ran = run("evaluate", *SMALL, "protocol.repeats=1", "attack.eps=0.2", *naive).ok()
    apparent = success_of_last_run(store)
    assert f"Warning ({check})" in ran.out
    compared = run("aggregate", "models=*-with-*", "out=[r.html,r.md,r.tex,r.csv]").ok().out
    assert f"Warning ({check})" in compared and "? " in compared
    assert all("overstate" in Path(f"r.{each}").read_text("utf-8") for each in ("html", "md", "tex"))
    replace(ran, out=ran.out[ran.out.index(f"Warning ({check})") :].split("Warning")[1]).follow_advice()
    assert success_of_last_run(store) > max(0.85, apparent + 0.1)


def test_an_honestly_robust_model_is_not_accused_and_its_cost_is_shown(store):
    ran = run(*STANDARD, "-m", "recipe=standard,pgd", "train.pgd_steps=3").ok()
    result = aggregate("models=*pgd_steps3", "attacks=[fgsm@0.1,pgd@0.1,square@0.1]")
    assert "Warning" not in ran.out and not result["warnings"]
    (cost,) = result["costs"]
    assert cost["robust_accuracy_change"]["Linf ≤ 0.1"] > 0.1 and cost["baseline"] == f"{TORCH_0}-pgd_steps3"
    clean = by_name(result, "clean_accuracy")
    assert cost["clean_accuracy_change"] == pytest.approx(clean[cost["model"]] - clean[cost["baseline"]])
    seconds = {each.data.tags["model_name"]: each.data.metrics["train_seconds"] for each in runs_of(store, "model")}
    assert cost["train_seconds_ratio"] == pytest.approx(seconds[cost["model"]] / seconds[cost["baseline"]])


PGD_20 = {"label": "pgd", "settings": {"steps": 20}}


@pytest.mark.parametrize(
    ("planted", "checks"),
    [
        ([{"broken": first(300), "label": "square", "access": "scores"}], ["black box beats white box"]),
        ([{"broken": first(300), "label": "transfer", "access": "another model"}], ["transfer beats white box"]),
        ([{"broken": first(300)}], ["one step beats many"]),
        ([{"broken": first(210)}, {"broken": first(215), "label": "square", "access": "scores"}], []),
        ([{"broken": first(900), "label": "square", "access": "scores", "norm": "l2"}], []),
        (
            [{"broken": first(200), "queries": np.where(first(100), 20, 3), **PGD_20}],
            ["success still rising with steps"],
        ),
        ([{"broken": first(800), "eps": 1.0, **PGD_20}], ["unbounded attack short of 100%"]),
        ([{"distances": np.where(first(100), np.inf, 0.2), "label": "fmn"}], ["unbounded attack short of 100%"]),
        ([{"broken": first(0), "failed": first(50), "cause": Cause.OVER_BUDGET}], ["invalid results"]),
        ([{"broken": first(0), "failed": first(50), "cause": Cause.NAN_OUTPUT}], ["NaN outputs"]),
        ([{"broken": first(0), "failed": first(50), "cause": Cause.NONE}], ["failed tries"]),
        (
            [{"broken": first(0), "label": "square", "access": "scores", "settings": {"queries": 5000}, "queries": 9}],
            ["search ended early"],
        ),
    ],
)
def test_checks_on_stored_outcomes(blank, planted, checks):
    model = plant_model(blank, "m")
    plant_attack(blank, model, first(200), **PGD_20)
    for each in planted:
        plant_attack(blank, model, **each)
    assert [each["check"] for each in aggregate()["warnings"]] == checks
    assert aggregate("attacks=pgd")["warnings"] == aggregate("reproduce=last")["warnings"]


def test_the_gate_does_not_pass_a_candidate_whose_every_attack_is_in_doubt(blank):
    plant_attack(blank, plant_model(blank, "old"), first(300))
    plant_attack(blank, plant_model(blank, "new", facts={"unbounded_survival": 0.9}), first(10))
    ran = run("gate", "baseline=old", "candidate=new", "max_drop=0.02")
    assert ran.code == 2 and "harness evaluate name=new attack=square@0.1" in ran.out
