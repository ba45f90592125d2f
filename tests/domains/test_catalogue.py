import inspect

import pytest

from harness.core.errors import HarnessError
from harness.core.specs import AttackSpec
from harness.domains.catalogue import attack_type, build_attack
from harness.domains.image.domain import IMAGES
from harness.protocol.declaration import declaration_of
from harness.protocol.registry import attack_names
from tests.support import run_process

KINDS = attack_names(IMAGES)


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"clean"}))
def test_an_attack_links_its_paper_and_lists_its_arguments(kind):
    attack_class = attack_type(kind, IMAGES)
    assert "https://arxiv.org/abs/" in inspect.getdoc(attack_class).partition("Args:")[0]
    described = declaration_of(f"{attack_class.__module__}.{attack_class.__name__}").descriptions
    assert [key for key in attack_class.model_fields if key not in described] == []


def test_a_users_config_may_build_on_a_built_in_attack():
    spec = AttackSpec(name="long_pgd", target="harness.attacks.pgd.PGD", settings={"steps": 3}, stop_early=False)
    assert build_attack(spec, IMAGES) == attack_type("pgd", IMAGES)(steps=3, stop_early=False)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (AttackSpec.parse("pdg"), "There is no attack pdg"),
        (AttackSpec.parse("boundry"), "Did you mean boundary"),
        (AttackSpec.parse("pgd:step=3"), "no setting attack.step for pgd. Did you mean steps"),
        (AttackSpec.parse("pgd:steps=0"), "attack.steps=0 is not valid"),
        (AttackSpec.parse("pgd:norm=l3"), "attack.norm=l3 is not valid: it should be 'linf', 'l2', 'l1' or 'l0'"),
        (AttackSpec.parse("transfer"), "needs the setting attack.source"),
        (AttackSpec(name="mine", target="harness.attacks.pgd.Other"), "Fix the _target_"),
    ],
)
def test_a_mistake_is_named(spec, message):
    with pytest.raises(HarnessError, match=message):
        build_attack(spec, IMAGES)


@pytest.mark.integration
def test_building_an_attack_imports_no_library_that_it_does_not_use():
    code = """
import sys
from harness.core.specs import AttackSpec
from harness.domains.catalogue import build_attack
from harness.domains.image.domain import IMAGES
stages = ["fgsm", "pgd", lambda model, inputs, labels, eps: inputs]
build_attack(AttackSpec(name="cascade", settings={"stages": stages}), IMAGES)
print(*sys.modules)
"""
    assert not {"foolbox", "pyautoattack", "PIL", "hydra"} & set(run_process("-c", code).ok().out.split())
