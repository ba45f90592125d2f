"""Each attack is declared once, in its class. Python's own import of that class is the oracle."""

import inspect
import pkgutil
from dataclasses import asdict
from pathlib import Path

import pytest

from harness.core.specs import AttackSpec
from harness.domains.catalogue import attack_type, build_attack
from harness.domains.image.domain import IMAGES
from harness.domains.registry import DOMAINS
from harness.protocol import registry
from harness.protocol.declaration import REQUIRED, declaration_of
from tests.support import composed, run, run_process

CLASSES = [(kind, path) for kind, paths in registry.registered().items() for path in paths]
# The `_target_` of each attack in the configs that release 0.2.0 stored with its runs.
RELEASED = {
    "attacks": "boundary.Boundary cascade.Cascade certify.Certify fgsm.FGSM fmn.FMN foolbox.Foolbox pgd.PGD spsa.SPSA "
    "hop_skip_jump.HopSkipJump minimum_norm.CarliniWagner minimum_norm.DDN minimum_norm.DeepFool transfer.Transfer "
    "unchanged.Clean unchanged.OutOfDistribution",
    "domains.image.attacks": "adaptive_square.AdaptiveSquare autoattack.ApgdCrossEntropy autoattack.ApgdRatio "
    "autoattack.ApgdEachClass autoattack.AutoAttack autoattack.FabEachClass corruption.Corruption square.Square "
    "race.Race single_pixel.SinglePixel strongest.StrongestOnImages",
    "domains.text.attacks": "characters.Characters deepwordbug.DeepWordBug paraphrases.Paraphrases synonyms.Synonyms",
    "domains.table.attacks": "caa.CAA capgd.CAPGD exact.Exact search.Search",
}


@pytest.mark.parametrize(("kind", "path"), [*CLASSES, (registry.USER_KIND, registry.USER_CLASS)])
def test_the_source_declares_what_the_imported_class_has(kind, path):
    declared, imported = asdict(declaration_of(path)), pkgutil.resolve_name(path)
    fields = imported.model_fields
    defaults = {key: REQUIRED if field.is_required() else field.default for key, field in fields.items()}
    assert declared.pop("defaults") == defaults and declared.pop("descriptions").keys() >= fields.keys()
    assert declared.pop("docstring") == inspect.cleandoc(imported.__doc__)
    assert declared == {name: getattr(imported, name) for name in declared} and imported.kind == kind


def test_each_class_of_one_kind_has_its_own_present_version():
    for kind, path in CLASSES:
        assert registry.version_of(declaration_of(path), {"stages": []}) == registry.present_version(
            kind, {"stages": []}, path
        )


def test_the_config_of_an_attack_leaves_every_default_as_it_is():
    needed = {"source": "other"}
    for domain in DOMAINS.values():
        for kind in sorted(set(registry.attack_names(domain)) - {"cascade", "corruption", "foolbox", "paraphrases"}):
            config = registry.default_config(kind)
            requested = declaration_of(registry.class_path(kind, domain)).request_keys
            settings = {key: needed.get(key, value) for key, value in config.items() if key not in requested}
            attack = build_attack(AttackSpec(name=kind, settings=settings), domain)
            assert attack.model_dump(exclude_defaults=True).keys() <= needed.keys()


def test_a_users_file_extends_a_built_in_attack():
    Path("mine/attack").mkdir(parents=True)
    Path("mine/attack/long.yaml").write_text("defaults: [pgd, _self_]\nsteps: 50\nrestarts: ${attack.eot}\n")
    Path("mine/attack/brief.yaml").write_text("defaults: [strongest, _self_]\nqueries: 7\n")
    long, brief = (
        job.config["attack"]
        for job in composed("evaluate", "-m --config-dir mine attack=long,brief attack.loss=margin")
    )
    assert [long[key] for key in ("steps", "restarts", "loss", "norm")] == [50, 10, "margin", "linf"]
    assert (registry.kind_of_target(brief["_target_"]), brief["queries"], brief["norm"]) == ("strongest", 7, None)
    assert "  steps: 50\n" in run("evaluate", "--config-dir", "mine", "attack=long", "--help").ok().out


def test_settings_help_and_versions_are_known_without_torch():
    code = """
import sys
from harness.cli.main import main
from harness.protocol.registry import present_version
assert main(["evaluate", "attack=square", "--help"]) == main(["evaluate", "attack=ddn:steps=7", "--cfg", "job"]) == 0
print("version", present_version("cascade", {"stages": ["race", "exact"]}), "torch" in sys.modules)
"""
    shown = run_process("-c", code).ok().out
    assert "5000." in shown and "steps: 7" in shown and shown.endswith("version 1(2,2) False\n")


def test_the_targets_in_stored_configs_still_name_their_attacks():
    targets = [f"harness.{package}.{name}" for package, names in RELEASED.items() for name in names.split()]
    assert len({registry.kind_of_target(target) for target in targets}) == len(targets) == 34
    assert attack_type(registry.kind_of_target("harness.attacks.pgd.PGD"), IMAGES).__name__ == "PGD"
    assert registry.kind_of_target("harness_extras.attack") is None
