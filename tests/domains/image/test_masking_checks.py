"""The masking checks, against models that are built to cheat and against stored outcomes."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import harness
from harness.analysis.checks.masking_signs import MAX_GRADIENT_ERROR
from harness.attacks.gradient_probe import gradient_error
from harness.attacks.probe import first_predictions, probe
from harness.core.outcomes import Cause
from harness.domains.image.domain import IMAGES
from harness.models.classifier import Classifier
from tests.planted import first, plant_attack, plant_model
from tests.support import (
    SMALL,
    TINY_MODEL,
    TORCH_0,
    aggregate,
    by_name,
    matrix,
    run,
    runs_of,
)

WARNING = "Warning"
STANDARD = (
    "evaluate",
    "experiment=standard",
    *TINY_MODEL,
    "protocol.samples=60",
    "attack.curve=[0.1]",
    "attack.eps=0.2",
    "attack.queries=150",
    "attack.restarts=1",
)


def test_the_probe_notices_a_model_that_hides_its_gradient_inside(model, digits):
    samples = first_predictions(IMAGES, model, digits)
    honest = probe(IMAGES, model, digits, samples)
    assert (honest["saturated_share"], honest["unbounded_survival"]) == (0, 0)
    assert probe(IMAGES, Classifier(lambda inputs: model(inputs) * 1e4), digits, samples)["saturated_share"] > 0.9


def straight_through(inputs):
    return inputs + (torch.round(inputs * 255) / 255 - inputs).detach()


@pytest.mark.parametrize(
    ("function", "is_false"),
    [
        (lambda model, inputs: model(inputs), False),
        (lambda model, inputs: model(inputs) * 1e4, False),
        (lambda model, inputs: model(inputs).half().float(), False),
        (lambda model, inputs: model(straight_through(inputs)), False),
        (lambda model, inputs: model(torch.round(inputs * 255) / 255), True),
        (lambda model, inputs: model(inputs) + model(inputs.flip(3)).detach(), True),
        (lambda model, inputs: model(2 * inputs.detach() - inputs), True),
    ],
)
def test_a_gradient_that_is_zero_partial_or_reversed_is_told_from_a_true_one(model, digits, function, is_false):
    error = gradient_error(IMAGES, Classifier(lambda inputs: function(model, inputs)), digits)
    assert (error > MAX_GRADIENT_ERROR) == is_false


class HalfHidden(torch.nn.Module):
    """Its gradient leaves out all pixels but those of the first row."""

    def forward(self, images):
        lead = images[:, :, :1].sum((1, 2, 3)) + images[:, :, 1:].sum((1, 2, 3)).detach() - 18
        return torch.stack([-lead, lead], 1)


def test_a_false_gradient_is_flagged_and_so_is_a_stored_attack_that_a_new_one_beats(memory):
    images = torch.rand(60, 1, 6, 6, generator=torch.Generator().manual_seed(0))
    labels = HalfHidden()(images).argmax(1)

    def warnings_of(attack):
        result = harness.evaluate(HalfHidden(), images, labels, attack=attack, eps=0.06, repeats=1, store=memory)
        return result.warnings

    (false_gradient,) = warnings_of("pgd")
    assert "its gradient does not match its outputs" in false_gradient
    (beaten,) = warnings_of("square")
    assert beaten.startswith("pgd at 0.06") and "square (black box) breaks" in beaten


def success_of_last_run(store):
    return runs_of(store)[-1].data.metrics["success_rate_mean"]


@pytest.mark.parametrize(
    "cheat",
    matrix(["defence=bit_depth", "defence.logit_scale=1e4", "defence=noise"], quick=["defence.logit_scale=1e4"]),
)
def test_no_cheat_keeps_its_false_robustness_under_the_standard_preset(store, cheat):
    run(*STANDARD, cheat).ok()
    (worst,) = aggregate("models=*-with-*")["worst_case"]
    assert worst["robust_accuracy"] < 0.1


NAIVE_ATTACKS = [
    (["defence=bit_depth", "attack=pgd", "attack.bpda=false"], "zero or NaN gradients"),
    (["defence.logit_scale=1e4", "attack=foolbox", "attack.name=PGD"], "saturated logits"),
    (["defence.noise=0.3", "attack=fgsm", "attack.eot=1"], "random outputs"),
]


@pytest.mark.parametrize(
    ("naive", "check"),
    matrix(NAIVE_ATTACKS, quick=NAIVE_ATTACKS[1:2]),
)
def test_a_naive_attack_on_a_cheat_is_flagged_and_the_advice_breaks_it(store, naive, check):
    ran = run("evaluate", *SMALL, "protocol.repeats=1", "attack.eps=0.2", *naive).ok()
    apparent = success_of_last_run(store)
    assert f"{WARNING} ({check})" in ran.out
    compared = run("aggregate", "models=*-with-*", "out=[r.html,r.md,r.tex,r.csv]").ok().out
    assert re.search(rf"{WARNING} \(.*{check}.*\):", compared) and "? " in compared
    assert all("overstate" in Path(f"r.{suffix}").read_text("utf-8") for suffix in ("html", "md", "tex"))
    replace(ran, out=ran.out[ran.out.index(f"{WARNING} ({check})") :].split(WARNING)[1]).follow_advice()
    assert success_of_last_run(store) > max(0.85, apparent + 0.1)


@pytest.mark.integration
def test_an_honestly_robust_model_is_not_accused_and_its_cost_is_shown(store):
    ran = run(*STANDARD, "-m", "recipe=standard,pgd", "train.pgd_steps=3").ok()
    result = aggregate("models=*pgd_steps3", "attacks=[fgsm@0.1,pgd@0.1,square@0.1]")
    assert WARNING not in ran.out and not result["warnings"]
    (cost,) = result["costs"]
    assert cost["robust_accuracy_change"]["Linf ≤ 0.1"] > 0.1 and cost["baseline"] == f"{TORCH_0}-pgd_steps3"
    clean = by_name(result, "clean_accuracy")
    assert cost["clean_accuracy_change"] == pytest.approx(clean[cost["model"]] - clean[cost["baseline"]])
    seconds = {
        stored.data.tags["model_name"]: stored.data.metrics["train_seconds"] for stored in runs_of(store, "model")
    }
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
def test_checks_on_stored_outcomes(memory, planted, checks):
    model = plant_model(memory, "m")
    plant_attack(memory, model, first(200), **PGD_20)
    for attack in planted:
        plant_attack(memory, model, **attack)

    def warnings_of(**choice):
        return harness.compare(store=memory, **choice).to_dict()["warnings"]

    assert [warning["check"] for warning in warnings_of()] == checks
    assert warnings_of(attacks="pgd", save=True) == warnings_of(reproduce="last")


def test_the_gate_does_not_pass_a_candidate_whose_every_attack_is_in_doubt(blank):
    plant_attack(blank, plant_model(blank, "old"), first(300))
    plant_attack(blank, plant_model(blank, "new", facts={"unbounded_survival": 0.9}), first(10))
    ran = run("gate", "baseline=old", "candidate=new", "max_drop=0.02")
    assert ran.code == 2 and "harness evaluate name=new attack=strongest@0.1" in ran.out
