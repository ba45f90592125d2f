"""Advice reaches a caller in Python as keywords that work."""

import ast
import re

import pytest

import harness
from harness.core.keywords import for_caller, in_shell
from tests.by_hand import IMAGES, LABELS, mlp


@pytest.mark.parametrize(
    ("shell", "python"),
    [
        ("Add settle=true, or protocol.samples=300 fill=true.", "Add settle=True, or samples=300, fill=True."),
        (
            "Use 'attacks=[a:kinds=[b,c]@2,d@8/255]' fill=true.",
            'Use attacks=["a:kinds=[b,c]@2", "d@8/255"], fill=True.',
        ),
        ("With attack.norm=l0 all can move.", 'With attack_settings={"norm": "l0"} all can move.'),
        ("Try (model.threshold=0.3), or evade=2.", 'Try (model_settings={"threshold": 0.3}), or evade=2.'),
        ("""Add 'evade="a b"', or evade=LABEL.""", 'Add evade="a b", or evade=LABEL.'),
        ("Use one device=... and attacks=[...]: pgd.", "Use one device=... and attacks=[...]: pgd."),
        ("pgd:by=3 has steps=5, targeted=true.", "pgd:by=3 has steps=5, targeted=true."),
        ("Add fill=true. Run: harness evaluate force=true", "Add fill=True. Run: harness evaluate force=true"),
    ],
)
def test_keys_become_keywords_outside_a_shell(shell, python):
    assert for_caller(shell) == python
    with in_shell():
        assert for_caller(shell) == shell


def test_the_advice_of_a_sweep_can_be_passed_to_it():
    options = {"models": {"a": mlp(0), "b": mlp(1)}, "x": IMAGES, "y": LABELS, "samples": 10}
    advice = re.search("use (.*)[.]", harness.sweep(attacks="fgsm@0.3", **options).next_steps[0])[1]
    keywords = {each.arg: ast.literal_eval(each.value) for each in ast.parse(f"f({advice})").body[0].value.keywords}
    assert harness.sweep(**keywords, **options).worst_case["is_worst_case"].all()
