import inspect

import pytest
import yaml

from harness.core.errors import HarnessError
from harness.core.paths import CONF
from harness.core.specs import AttackSpec
from harness.domains.catalogue import attack_names, attack_type, build_attack, kind_of_target
from harness.domains.image.domain import IMAGES
from harness.domains.registry import DOMAINS
from harness.protocol.registry import REVISIONS
from tests.domains.other_domains import DOMAIN_OF
from tests.support import run_process

KINDS = attack_names(IMAGES)
ALL_KINDS = sorted({kind for domain in DOMAINS.values() for kind in attack_names(domain)})
REQUIRED = {
    "cascade": {"stages": ["fgsm"]},
    "corruption": {"name": "fog"},
    "foolbox": {"name": "FGSM"},
    "transfer": {"source": "other"},
}


def test_the_table_the_config_files_and_the_versions_list_the_same_attacks():
    assert set(ALL_KINDS) == {path.stem for path in CONF.glob("attack/*.yaml")} == REVISIONS.keys() - {"own"}


@pytest.mark.parametrize("kind", sorted(set(ALL_KINDS) - {"paraphrases", "strongest"}))
def test_a_config_file_has_the_defaults_of_its_class(kind):
    """Python callers never read these files, and must get what the command line gets."""
    config = yaml.safe_load((CONF / "attack" / f"{kind}.yaml").read_text(encoding="utf-8"))
    domain = DOMAINS[DOMAIN_OF.get(kind, "image")]
    assert kind_of_target(config.pop("_target_")) == attack_type(kind, domain).kind == kind
    defaults = build_attack(AttackSpec(name=kind, settings=REQUIRED.get(kind, {})), domain).model_dump(mode="json")
    of_the_spec = AttackSpec(name=kind).model_dump(mode="json", include={"eps", "curve", "stop_early"})
    assert defaults.keys() <= config.keys()
    for key, value in config.items():
        if key in REQUIRED.get(kind, {}):
            # `all` is a sweep over the corruptions, and no setting of one.
            assert value in ("???", "all") and attack_type(kind, IMAGES).model_fields[key].is_required()
        else:
            assert value == (of_the_spec | defaults)[key], key


def test_the_default_attacks_file_has_every_domains_keys_and_leaves_their_values_to_it():
    config = yaml.safe_load((CONF / "attack" / "strongest.yaml").read_text(encoding="utf-8"))
    settings = {key: value for key, value in config.items() if key not in ("_target_", "eps", "curve")}
    classes = {domain: attack_type("strongest", domain) for domain in DOMAINS.values()}
    assert settings.keys() == {key for attack_class in classes.values() for key in attack_class.model_fields}
    for domain, attack_class in classes.items():
        spec = AttackSpec(name="own", target=config["_target_"], settings=settings)
        assert build_attack(spec, domain) == attack_class()


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"clean"}))
def test_an_attack_links_its_paper_and_lists_its_arguments(kind):
    attack_class = attack_type(kind, IMAGES)
    summary, _, arguments = inspect.getdoc(attack_class).partition("Args:")
    assert "https://arxiv.org/abs/" in summary
    assert [
        key for key in attack_class.model_fields if f" {key}:" not in arguments and f" {key}," not in arguments
    ] == []


def test_a_target_is_a_built_in_kind_or_the_users_code():
    assert (kind_of_target("harness.attacks.pgd.PGD"), kind_of_target("harness_extras.attack")) == (
        "pgd",
        None,
    )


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
        (AttackSpec.parse("transfer"), "needs the setting attack.source"),
        (AttackSpec(name="mine", target="harness.attacks.pgd.Other"), "Fix the _target_"),
    ],
)
def test_a_mistake_is_named(spec, message):
    with pytest.raises(HarnessError, match=message):
        build_attack(spec, IMAGES)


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
