"""Attacks and their settings as text. The oracle is Hydra's own grammar."""

import pytest

from harness.cli.hydra.overrides import value_of
from harness.core.attack_word import read_setting
from harness.core.specs import AttackSpec


@pytest.mark.parametrize(
    "text",
    ["3", ".5", "1e-3", "inf", "False", "null", "margin", "8/255", "[8/255,0.2]", "{steps:3,random_start:false}"],
)
def test_a_setting_is_read_as_a_command_line_reads_it(text):
    value = read_setting("options", text)
    assert value == value_of(text) and type(value) is type(value_of(text))


def test_the_stages_of_a_cascade_keep_their_settings():
    spec = AttackSpec.parse("cascade:stages=[fgsm,pgd:steps=50]@8/255")
    assert (spec.name, spec.settings) == ("cascade", {"stages": ["fgsm", "pgd:steps=50"]})
