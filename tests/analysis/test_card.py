"""The robustness card."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import harness
from harness.attacks.method import Method
from tests.analysis.helpers import compared, refused
from tests.planted import first, plant_attack, plant_model
from tests.support import TORCH_0, run, runs_of


def test_the_card_says_what_the_runs_hold_and_its_commands_reproduce_it(store, blank_database, monkeypatch):
    name = "<i>net`s *1*"
    run("train", "model=lenet1", "train.epochs=4", f"name={name}").ok()
    run("card", f"name={TORCH_0}", "out=thin.md").ok()
    untested = Path("thin.md").read_text().partition("## What was not tested")[2].partition("##")[0]
    assert all(subject in untested for subject in ("corruptions", "Certification", "Patch, semantic", "bounded in L1."))

    small = ("protocol.samples=60", "attack.queries=20", "attack.steps=3", "attack.draws=50", "attack.name=fog")
    run("evaluate", f"name={name}", "experiment=audit", *small).ok()
    before = len(runs_of(store))
    run("card", f"name={name}").ok()
    run("card", f"name={name}").ok()
    assert len(runs_of(store)) == before and len(runs_of(store, "card")) == 2
    card, page = (next(Path().glob(f"*.card{suffix}")).read_text() for suffix in (".md", ".html"))
    for rendered in (MarkdownIt().enable("table").render(card), page):
        assert "&lt;i&gt;net`s *1*" in rendered and "<i>" not in rendered
    headings = re.findall(r"^## (.*)", card, re.MULTILINE)
    assert {"Threat models", "Corruptions", "Calibration", "Certificate", "Worst slices"} <= set(headings)
    assert re.findall(r"<h2>(.*)</h2>", page) == headings and page.count("<figure") == 3
    logged = runs_of(store)[-1].data
    assert all(logged.params[key] in card for key in ("model_hash", "data_hash"))
    assert f"Clean accuracy: {100 * logged.metrics['clean_accuracy']:.1f}" in card and "Train adversarially" in card
    assert "Certification (attack" not in card and "steps=3" in card

    shutil.copytree(blank_database, "elsewhere/mlruns")
    monkeypatch.chdir("elsewhere")
    for command in card.partition("```sh\n")[2].splitlines()[:-1]:
        run(*shlex.split(command)[1:]).ok()
    again = next(Path().glob("*.card.md")).read_text()
    assert [line for line in card.splitlines() if "[" in line] == [line for line in again.splitlines() if "[" in line]


@pytest.mark.parametrize(
    ("broken", "failed", "samples", "answer"),
    [
        (900, 0, 1000, "This model is not robust"),
        (300, 0, 1000, "This model is vulnerable"),
        (20, 0, 1000, "This model held up against weak attacks only"),
        (20, 300, 1000, "cannot"),
        (2, 0, 20, "cannot tell"),
    ],
)
def test_the_card_opens_with_no_more_than_the_evidence_shows(memory, broken, failed, samples, answer):
    model = plant_model(memory, "net")
    plant_attack(memory, model, first(broken, samples), failed=first(failed, samples)[::-1])
    card = harness.card("net", store=memory)
    assert answer in card.markdown.split("\n\n")[1]
    assert "may change every pixel by up to 10% of its range" in card.markdown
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
    assert repr(card).startswith("Robustness card: m\n  This model is not robust to every attack")
    assert "\n  Clean accuracy: 100.0%" in repr(card)
    assert "Accuracy at L2 ≤ 1, under 1 weak attack: at most 70.0%" in card.markdown
    # That an attack always succeeds is a result here, and no weakness of a ranking.
    assert "saturated" in repr(compared(memory)) and "saturated" not in card.markdown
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
