"""Gates of planted outcomes, whose right answers are known."""

import re
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

import harness
from tests.analysis.helpers import refused
from tests.planted import first, plant_attack, plant_model


def gate(store, baseline="old", candidate="new"):
    return harness.gate(baseline, candidate, max_drop=0.02, store=store)


@pytest.mark.parametrize(
    ("candidate", "verdict", "phrase"),
    [
        ({"broken": first(302)}, "pass", "PASS"),
        ({"broken": first(100)}, "pass", "PASS"),
        (
            {"broken": first(400)},
            "fail",
            "FAIL: a drop is beyond 2 points, in robust accuracy (at most) with up to 0.1",
        ),
        # More robust, at the cost of clean errors that a success rate would hide.
        ({"broken": first(0), "correct": ~first(100)}, "fail", "FAIL: a drop is beyond 2 points, in clean accuracy."),
        ({"broken": first(318)}, "inconclusive", "max_drop=0.027"),
        ({"broken": np.roll(first(300), 100), "test_size": 10_000}, "inconclusive", "or samples="),
        ({"broken": first(0), "failed": first(1)}, "inconclusive", "an attack failed"),
    ],
)
def test_the_verdict(memory, candidate, verdict, phrase):
    plant_attack(memory, plant_model(memory, "old"), first(300), test_size=candidate.get("test_size", 1000))
    plant_attack(memory, plant_model(memory, "new"), **candidate)
    result = gate(memory)
    assert result.verdict == result.to_dict()["verdict"] == verdict and phrase in repr(result)
    assert result.passed == bool(result) == (verdict == "pass")


def test_a_wider_limit_is_offered_once_with_what_it_accepts(memory):
    for name, counts in {"old": (300, 300), "new": (318, 324)}.items():
        model = plant_model(memory, name)
        for label, norm, count in zip(("fgsm", "ddn"), ("linf", "l2"), counts, strict=True):
            plant_attack(memory, model, first(count), label=label, norm=norm)
    result = gate(memory)
    assert result.checks["verdict"].tolist() == ["pass", "inconclusive", "inconclusive"]
    (limit,) = map(float, re.findall(r"max_drop=([\d.]+\d)", repr(result)))
    assert f"accepts a candidate that may be less accurate than the baseline by {100 * limit:g} points" in repr(result)
    verdicts = [harness.gate("old", "new", max_drop=drop, store=memory).verdict for drop in (limit - 0.001, limit)]
    assert verdicts == ["inconclusive", "pass"]


def test_a_wider_limit_also_covers_the_checks_that_more_samples_would_settle(memory):
    for name, counts in {"old": (300, 300), "new": (320, 360)}.items():
        model = plant_model(memory, name)
        plant_attack(memory, model, first(counts[0]), test_size=5000)
        broken = np.roll(first(counts[1]), 250 * (name == "new"))
        plant_attack(memory, model, broken, label="ddn", norm="l2", test_size=5000)
    *remedies, offer = gate(memory).to_dict()["remedies"]
    assert sorted("Add settle=true" in remedy for remedy in remedies) == [False, True]
    (limit,) = re.findall(r"Or set max_drop=([\d.]+),", offer)
    assert harness.gate("old", "new", max_drop=float(limit), store=memory).passed


def test_no_limit_is_offered_that_another_check_would_keep_from_passing(memory):
    for name, count in {"old": 300, "new": 318}.items():
        model = plant_model(memory, name)
        plant_attack(memory, model, first(count))
        plant_attack(memory, model, first(0), failed=first(1), label="ddn", norm="l2")
    remedies = gate(memory).to_dict()["remedies"]
    assert len(remedies) == 2 and all(remedy.startswith("robust accuracy") for remedy in remedies)


def test_the_gate_takes_the_worst_case_per_sample(memory):
    old = plant_model(memory, "old")
    new = plant_model(memory, "new")
    for model, label in ((old, "fgsm"), (old, "pgd"), (new, "fgsm")):
        plant_attack(memory, model, first(300), label=label)
    with refused("no outcomes of pgd@0.1 for new", "harness evaluate name=new attack=pgd@0.1"):
        gate(memory)
    plant_attack(memory, new, first(300)[::-1], label="pgd")
    checks = gate(memory).checks
    assert checks["verdict"].tolist() == ["pass", "fail"] and checks["candidate"].tolist() == [1, 0.4]


def test_the_gate_refuses_one_model_under_two_names(memory):
    plant_attack(memory, plant_model(memory, "old"), first(300))
    plant_model(memory, "older")
    plant_model(memory, "new", twin_of="old")
    with refused("the same model"):
        gate(memory)
    with refused("several models"):
        gate(memory, baseline="old*")


def test_the_markdown_leads_with_the_verdict_and_keeps_names_as_text(memory):
    name = "<b>new</b> | *x*"
    plant_attack(memory, plant_model(memory, "old"), first(300))
    plant_attack(memory, plant_model(memory, name), first(318))
    result = gate(memory, candidate=name)
    result.write("gate.html")
    assert f"<h1>Robustness gate: {result.verdict}</h1>" in Path("gate.html").read_text(encoding="utf-8")
    result.write("gate.md")
    html = MarkdownIt("js-default", {"html": True}).render(Path("gate.md").read_text(encoding="utf-8"))
    report = result.to_dict()
    assert html.startswith("<h1>Robustness gate: inconclusive</h1>")
    assert html.splitlines()[2] == f"<p><strong>{report['summary']}</strong></p>"
    assert "&lt;b&gt;new&lt;/b&gt; | *x*" in html and html.count("<tr>") == 3 and "68.2" in html
    assert "samples should settle it" in report["remedies"][0] and f"<li>{report['remedies'][0]}</li>" in html
