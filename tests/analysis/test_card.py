"""The robustness card."""

import re
from pathlib import Path

import pytest

import harness
from harness.protocol.traits import Method
from tests.analysis.helpers import compared, refused
from tests.phrases import CERTIFICATION
from tests.planted import first, plant_attack, plant_model


def test_a_thin_card_lists_what_was_not_tested(memory):
    model = plant_model(memory, "m")
    for label, norm in (("fgsm", "linf"), ("single_pixel", "l0"), ("boundary", "l2")):
        plant_attack(memory, model, first(100), label=label, norm=norm, eps=1 if norm == "l0" else 0.1)
    untested = harness.card("m", store=memory).markdown.partition("## What was not tested")[2].partition("##")[0]
    assert all(
        subject in untested
        for subject in ("corruptions", CERTIFICATION, "survive printing", "threats: L1 (", "patch (")
    )


@pytest.mark.parametrize(
    ("broken", "failed", "samples", "answer"),
    [
        (900, 0, 1000, "This model is highly vulnerable: with up to 0.1 per pixel (Linf), its accuracy on 1,000"),
        (300, 0, 1000, "This model is vulnerable"),
        (20, 0, 1000, "This model held up against weak attacks only"),
        (20, 300, 1000, "cannot"),
        (2, 0, 20, "loses 10.0 points of its accuracy on 20 images to weak attacks"),
    ],
)
def test_the_card_opens_with_no_more_than_the_evidence_shows(memory, broken, failed, samples, answer):
    model = plant_model(memory, "net")
    plant_attack(memory, model, first(broken, samples), failed=first(failed, samples)[::-1])
    card = harness.card("net", store=memory)
    assert answer in card.markdown.split("\n\n")[1]
    assert f"of {samples:,} images right" in card.markdown and "The attacker has the model itself" in card.markdown
    assert card.markdown.count("**Linf:**") == 1


def test_a_model_without_runs_gets_the_command_for_its_card(memory):
    plant_model(memory, "new")
    plant_model(memory, "newer")
    with refused("harness evaluate name=new experiment=audit"):
        harness.card("new", store=memory)
    with refused("several models"):
        harness.card("new*", store=memory)


def test_a_card_in_python(memory):
    model = plant_model(memory, "m")
    plant_attack(memory, model, first(1000))
    plant_attack(memory, model, first(300), label="ddn", norm="l2", eps=1)
    card = harness.card("m", store=memory)
    assert repr(card).startswith("Robustness card: m\n\nThis model is highly vulnerable")
    assert "\n  Without an attack, it gets 100.0%" in repr(card)
    assert "With up to 1 in distance (L2), it gets at most 70.0%" in card.markdown
    # That an attack always succeeds is a result here, and no weakness of a ranking.
    assert "saturated" in " ".join(compared(memory).to_dict()["notes"]) and "saturated" not in card.markdown
    card.write("deep/card.md")
    assert Path("deep/card.md").read_text("utf-8") == card.markdown
    with refused(".md, .html"):
        card.write("card.json")


def test_the_card_gives_no_command_for_an_attack_that_was_a_python_object(memory):
    model = plant_model(memory, "m")
    plant_attack(memory, model, first(100))
    plant_attack(memory, model, first(300), label="pgd", method=Method(from_python=True))
    reproduce = harness.card("m", store=memory).markdown.partition("## Reproduce")[2]
    assert "attack=fgsm@0.1" in reproduce and "attack=pgd" not in reproduce
    assert "no command runs them: pgd@0.1" in reproduce


def test_a_targeted_attack_does_not_stand_in_for_an_untargeted_one_on_the_curve(memory):
    model = plant_model(memory, "m")
    plant_attack(memory, model, first(600))
    plant_attack(memory, model, first(100), label="pgd", targeted=True)
    card = harness.card("m", store=memory).markdown
    curves = card.partition("## Accuracy against the budget")[2].partition("\n## ")[0]
    assert dict(re.findall(r"\| (Up to.*?) +\| +at most (\S+)", curves)) == {
        "Up to 0.1 per pixel (Linf)": "40.0",
        "Up to 0.1 per pixel (Linf), targeted": "90.0",
    }
