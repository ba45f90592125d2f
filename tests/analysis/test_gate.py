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
        ({"broken": np.roll(first(300), 100), "test_size": 10_000}, "inconclusive", "Add settle=True"),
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


@pytest.mark.parametrize(("samples", "lost"), [(20, 1), (30, 1), (30, 2), (1000, 52)])
def test_while_the_data_has_more_samples_the_only_advice_is_to_use_them(memory, samples, lost):
    for name, count in {"old": 8, "new": 8 + lost}.items():
        plant_attack(memory, plant_model(memory, name), first(count, samples), test_size=2500)
    (remedy,) = harness.gate("old", "new", max_drop=0.05, store=memory).to_dict()["remedies"]
    assert remedy == f"Only {samples:,} of the data's 2,500 samples are in use. Add settle=true to take more."


def test_a_number_of_samples_comes_with_the_drop_that_it_assumes(memory):
    for name, count in {"old": 300, "new": 315}.items():
        plant_attack(memory, plant_model(memory, name), first(count))
    result = gate(memory)
    remedy, _ = result.to_dict()["remedies"]
    _, check = result.checks.itertuples()
    assert "If the true drop is the measured 1.5 points, about " in remedy
    assert f"the drop may be anywhere from {100 * check.low:.1f} to {100 * check.high:.1f}" in remedy
    # By normal theory, twice the size at which the margin is the half point that is left.
    needed = int(re.search(r"about ([\d,]+) samples", remedy)[1].replace(",", ""))
    assert needed == pytest.approx(2 * 1.96**2 * 0.015 * 0.985 / 0.005**2, rel=0.3)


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
