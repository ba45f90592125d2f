"""From the name of an attack, or a request for one, to the attack. Only the module of that attack is imported."""

import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from harness.core.budgets import Norm
from harness.core.errors import HarnessError, Incompatible, invalid_setting, suggest
from harness.core.specs import DEFAULT_ATTACK, AttackSpec
from harness.domains.image.attacks.table import IMAGE_ATTACKS
from harness.domains.table.attacks.table import TABLE_ATTACKS
from harness.domains.text.attacks.table import TEXT_ATTACKS
from harness.protocol.domain import Domain

if TYPE_CHECKING:
    from harness.protocol.attack import Attack

# By the name of the domain.
TABLES = {"image": IMAGE_ATTACKS, "text": TEXT_ATTACKS, "table": TABLE_ATTACKS}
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
    for table in TABLES.values():
        for kind, path in table.items():
            # Stored configs hold the modules of their own release, so the class alone counts.
            if path.rpartition(".")[2] == target.rpartition(".")[2]:
                return kind
    raise HarnessError(
        f"There is no attack {target}. Fix the _target_ in your attack's file, or to build on a built-in attack, "
        "write in its place: defaults: [NAME, _self_]"
    )


def build_attack(spec: AttackSpec, domain: Domain) -> "Attack":
    """The attack that a request describes.

    Args:
        spec: A built-in attack by its `name`, or a user's by its `target` or `function`.
        domain: What the samples are.
    """
    return _built(spec, domain, default_norm=None)


def _built(spec: AttackSpec, domain: Domain, default_norm: Norm | None) -> "Attack":
    try:
        if spec.function is not None:
            attack = _from_python(spec.function, spec.settings, default_norm)
        elif spec.target is None:
            attack = _built_in(spec.name, spec, domain)
        else:
            attack = _from_target(spec.target, spec, domain)
    except ValidationError as error:
        raise invalid_setting(error, "attack.") from error
    if not attack.traits.works_on(domain):
        raise _unsuited(attack.label, domain)
    return attack


def _unsuited(label: str, domain: Domain) -> Incompatible:
    return Incompatible(f"{label} does not work on {domain.name} data. {suggest('', attack_names(domain))}")


def _built_in(kind: str, spec: AttackSpec, domain: Domain) -> "Attack":
    attack_class = attack_type(kind, domain)
    if attack_class is None and any(kind in table for table in TABLES.values()):
        raise _unsuited(kind, domain)
    if attack_class is None:
        raise HarnessError(f"There is no attack {kind}. {suggest(kind, attack_names(domain))}")
    fields = attack_class.model_fields
    settings = dict(spec.settings)
    if kind == DEFAULT_ATTACK:
        # One config file serves every domain's class, so it leaves the values to them.
        settings = {key: value for key, value in settings.items() if value is not None}
    _require_fitting(settings, fields, kind)
    if "stop_early" in fields and not spec.stop_early:
        settings["stop_early"] = False
    if "stages" in fields:
        settings["stages"] = _stages(settings["stages"], domain)
    return attack_class(**settings)


def _require_fitting(settings: Mapping[str, Any], fields: Mapping[str, FieldInfo], name: str) -> None:
    for key in settings:
        if key not in fields:
            raise HarnessError(f"There is no setting attack.{key} for {name}. {suggest(key, fields)}")
    for key, field in fields.items():
        if field.is_required() and key not in settings:
            raise HarnessError(f"The attack {name} needs the setting attack.{key}. Give it a value.")


def _from_target(target: str, spec: AttackSpec, domain: Domain) -> "Attack":
    from harness.attacks.wrappers.user import UserAttack

    kind = kind_of_target(target)
    if kind is not None:
        return _built_in(kind, spec, domain)
    folders = [Path(spec.config_dir)] if spec.config_dir else []
    return UserAttack.load(spec.name, target, [*folders, Path.cwd()], spec.settings)


def _from_python(code: Any, settings: dict[str, Any], default_norm: Norm | None) -> "Attack":
    if _is_foolbox_attack(code):
        from harness.attacks.wrappers.foolbox_object import FoolboxObject

        return FoolboxObject.of(code, settings)
    from harness.attacks.wrappers.user import UserAttack

    return UserAttack.of(code, settings, default_norm)


def _is_foolbox_attack(code: Any) -> bool:
    """Told by the names of its classes, so that Foolbox need not be imported."""
    code_class = code if isinstance(code, type) else type(code)
    return any(base.__module__ == "foolbox.attacks.base" for base in code_class.__mro__)


def _stages(stages: Any, domain: Domain) -> "list[Attack]":
    """From a list of texts and Python objects, or from one text such as `[fgsm,pgd:steps=50]`."""
    if isinstance(stages, str):
        stages = [text.strip() for text in stages.removeprefix("[").removesuffix("]").split(",") if text.strip()]
    if not isinstance(stages, list | tuple):
        raise HarnessError(f"attack.stages={stages} is not valid: it should be a list of attacks, such as [fgsm,pgd].")
    specs = [_stage_spec(stage) for stage in stages]
    # A user's stage that names no norm takes that of the built-in ones.
    built_in = {index: _built(spec, domain, None) for index, spec in enumerate(specs) if spec.function is None}
    norms = [norm for stage in built_in.values() for norm in stage.norms if norm == stage.traits.norm]
    default_norm = norms[0] if norms else None
    return [built_in.get(index) or _built(spec, domain, default_norm) for index, spec in enumerate(specs)]


def _stage_spec(stage: Any) -> AttackSpec:
    if not isinstance(stage, str):
        return AttackSpec(name="own", function=stage)
    spec = AttackSpec.parse(stage)
    if spec.eps is not None:
        raise HarnessError(f"The stage {stage} has a budget, but all stages share the cascade's. Write cascade@BUDGET.")
    return spec
