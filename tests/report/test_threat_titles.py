"""People read a threat's plain name, and programs its key."""

import math
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import harness
from harness.core.budgets import UNBUDGETED
from harness.domains.registry import DOMAINS
from tests.planted import first, plant_attack, plant_model


@pytest.mark.parametrize(
    ("domain", "norm", "budget", "title"),
    [
        ("image", "linf", 0.0313725490196, "up to 8/255 per pixel (Linf)"),
        ("image", "l2", math.inf, "changes of any size (L2)"),
        ("image", "l0", 8, "up to 8 changed pixels"),
        ("table", "l0", 1, "one changed field"),
        ("table", "linf", 0.07, "up to 7% of each field's range (Linf)"),
        ("table", "cost", 50, "changes that cost up to 50"),
        ("text", "characters", 2, "up to 2 character edits"),
        ("text", "words", 0.25, "up to 25% of the words swapped"),
    ],
)
def test_a_threat_has_a_plain_name(domain, norm, budget, title):
    assert DOMAINS[domain].threat(norm).title(budget) == title


@pytest.mark.parametrize("domain", DOMAINS.values(), ids=list(DOMAINS))
def test_no_two_threats_or_budgets_share_a_name(domain):
    titles = [domain.threat(norm).title(budget) for norm in domain.threats for budget in (0, 1, 2, UNBUDGETED)]
    assert len(set(titles)) == len(titles)


def test_pages_have_the_plain_name_and_data_has_the_key(memory):
    for name, count in (("old", 100), ("new", 300)):
        model = plant_model(memory, name)
        for label in ("sparse", "other"):
            plant_attack(memory, model, first(count), label=label, norm="l0", eps=1)
    comparison = harness.compare(slices="class", store=memory)
    comparison.write("report.md")
    gate = harness.gate("old", "new", max_drop=0.02, store=memory)
    for text in (Path("report.md").read_text("utf-8"), repr(gate)):
        assert "one changed pixel" in text and "L0 ≤ 1" not in text
    assert set(comparison.worst_case["threat"]) == {"L0 ≤ 1"} and "L0 ≤ 1" in gate.checks["metric"][1]


def test_a_time_limit_is_put_in_words(memory):
    rows = np.arange(20.0)[:, None]
    model = LogisticRegression().fit(rows, rows[:, 0] > 9)
    options = {"attacks": ["exact:seconds=2@0.1"], "data_settings": {"domain": "table"}}
    card = harness.card(model, rows, rows[:, 0] > 9, **options).markdown.partition("## Reproduce")[0]
    assert "exact (2 s a sample), up to" in card and "exact:seconds" not in card


@pytest.mark.parametrize(("side", "shift"), [(6, "one pixel"), (16, "2 pixels")])
def test_the_default_shift_is_given_in_pixels(side, shift):
    images = np.random.default_rng(0).random((4, 1, side, side), np.float32)
    card = harness.card(lambda batch: np.zeros(len(batch), int), images, [0] * 4, attacks=["spatial:queries=5@5"])
    assert f"a shift of up to {shift}," in card.markdown and "a tenth" not in card.markdown
