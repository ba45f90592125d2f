"""From the name of an attack, or a request for one, to the attack. Only the module of that attack is imported."""

import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from harness.attacks.domain import Domain
from harness.core.errors import UNKNOWN_KEY, HarnessError, invalid_setting, setting_of, suggest
from harness.core.specs import AttackSpec
from harness.domains.image.attacks.table import FORMER_PATHS, IMAGE_ATTACKS

if TYPE_CHECKING:
    from harness.attacks.base import Attack

# By the name of the domain.
TABLES = {"image": IMAGE_ATTACKS}
BUILT_IN_PACKAGES = ("harness.attacks.", "harness.domains.")


def attack_names(domain: Domain) -> list[str]:
    """The kinds of the built-in attacks that work on `domain`, in alphabetical order."""
    return sorted(TABLES[domain.name])


def attack_type(name: str, domain: Domain) -> "type[Attack] | None":
    """The class of the built-in attack of the kind `name`, or None if `domain` has no such attack."""
    path = TABLES[domain.name].get(name)
    return pkgutil.resolve_name(path) if path else None


def kind_of_target(target: str) -> str | None:
    """The built-in kind that the `_target_` of a config file means, or None if it names a user's code."""
    if not target.startswith(BUILT_IN_PACKAGES):
        return None
    for table in (*TABLES.values(), FORMER_PATHS):
        for kind, path in table.items():
            if path == target:
                return kind
    raise HarnessError(f"There is no attack {target}. Fix the _target_ in your attack's file.")


def build_attack(spec: AttackSpec, domain: Domain) -> "Attack":
    """The attack that a request describes.

    Args:
        spec: A built-in attack by its `name`, or a user's by its `target` or `function`.
        domain: What the samples are.
    """
    kind = kind_of_target(spec.target) if spec.target else spec.name
    if kind is not None:
        return _built_in(kind, spec, domain)
    try:
        return _from_a_user(spec)
    except ValidationError as error:
        raise invalid_setting(error, "attack.") from error


def _built_in(kind: str, spec: AttackSpec, domain: Domain) -> "Attack":
    attack_class = attack_type(kind, domain)
    if attack_class is None:
        raise HarnessError(f"There is no attack {kind}. {suggest(kind, attack_names(domain))}")
    settings = dict(spec.settings)
    if "stop_early" in attack_class.model_fields and not spec.stop_early:
        settings["stop_early"] = False
    return _validated(attack_class, kind, settings)


def _validated(attack_class: "type[Attack]", name: str, settings: dict[str, Any]) -> "Attack":
    try:
        return attack_class(**settings)
    except ValidationError as error:
        key = setting_of(error)
        problem = error.errors()[0]["type"]
        if problem in UNKNOWN_KEY:
            hint = suggest(key, attack_class.model_fields)
            raise HarnessError(f"There is no setting attack.{key} for {name}. {hint}") from error
        if problem == "missing":
            raise HarnessError(f"The attack {name} needs a value for attack.{key}. Give it one.") from error
        raise invalid_setting(error, "attack.") from error


def _from_a_user(spec: AttackSpec) -> "Attack":
    from harness.attacks.own import OwnAttack

    assert spec.target is not None
    folders = [Path(spec.config_dir)] if spec.config_dir else []
    return OwnAttack.load(spec.name, spec.target, [*folders, Path.cwd()], spec.settings)
