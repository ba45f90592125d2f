"""From the name of an attack, or a request for one, to the attack. Only the module of that attack is imported."""

import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from harness.core.budgets import Measure
from harness.core.errors import HarnessError, Incompatible, invalid_setting, suggest
from harness.core.specs import DEFAULT_ATTACK, AttackSpec
from harness.protocol.domain import Domain
from harness.protocol.registry import USER_KIND, attack_names, class_path, kind_of_target, registered
from harness.protocol.threat import ContinuousThreat

if TYPE_CHECKING:
    from harness.protocol.attack import Attack


def attack_type(kind: str, domain: Domain) -> "type[Attack] | None":
    """Return the class of the built-in attack `kind`, or None if `domain` has no such attack."""
    path = class_path(kind, domain)
    return pkgutil.resolve_name(path) if path else None


def build_attack(spec: AttackSpec, domain: Domain, default_norm: Measure | None = None) -> "Attack":
    """Return the attack that a request describes.

    Args:
        spec: A built-in attack by its `name` or `target`, or a user's by its `target` or `function`.
        domain: What the samples are.
        default_norm: For a user's attack that names no norm.
    """
    try:
        if spec.function is None and (kind := kind_of_target(spec.target) if spec.target else spec.name):
            return _built_in(kind, spec, domain)
        if _is_foolbox_attack(spec.function):
            return _from_foolbox(spec, domain)
        return _from_user(spec, domain, default_norm)
    except ValidationError as error:
        raise invalid_setting(error, "attack.") from error


def _unsuited(label: str, domain: Domain) -> Incompatible:
    return Incompatible(f"{label} does not work on {domain.name} data. {suggest('', attack_names(domain))}")


def _built_in(kind: str, spec: AttackSpec, domain: Domain) -> "Attack":
    attack_class = attack_type(kind, domain)
    if attack_class is None and kind in registered():
        raise _unsuited(kind, domain)
    if attack_class is None:
        raise HarnessError(f"There is no attack {kind}. {suggest(kind, attack_names(domain))}")
    fields = attack_class.model_fields
    settings = dict(spec.settings)
    if len(registered()[kind]) > 1:
        # One config serves every domain's class, and leaves to each the values on which they differ.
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


def _from_user(spec: AttackSpec, domain: Domain, default_norm: Measure | None) -> "Attack":
    from harness.attacks.wrappers.user import UserAttack, UserSampleAttack, UserTensorAttack

    def built(attack_class: type[UserAttack], norm: Measure | None) -> UserAttack:
        if spec.function is not None:
            return attack_class.of(spec.function, spec.settings, norm)
        folders = [Path(spec.config_dir)] if spec.config_dir else []
        return attack_class.load(spec.name, str(spec.target), [*folders, Path.cwd()], spec.settings, norm)

    if isinstance(domain.threat("linf"), ContinuousThreat):
        return built(UserTensorAttack, default_norm)
    # The default attack works in every norm that the domain can verify, and lists the most basic one first.
    strongest = attack_type(DEFAULT_ATTACK, domain)
    assert strongest is not None
    attack = built(UserSampleAttack, default_norm or strongest.norms[0])
    if attack.traits.norm not in strongest.norms:
        raise Incompatible(
            f"{attack.label} has norm={attack.traits.norm}, which {domain.name} data does not. "
            f"Set its norm to {' or '.join(strongest.norms)}."
        )
    return attack


def _from_foolbox(spec: AttackSpec, domain: Domain) -> "Attack":
    from harness.attacks.wrappers.foolbox_object import FoolboxObject

    attack = FoolboxObject.of(spec.function, spec.settings)
    if not class_path(attack.kind, domain):
        raise _unsuited(attack.label, domain)
    return attack


def _is_foolbox_attack(code: Any) -> bool:
    """The names of its classes tell, so that Foolbox need not be imported."""
    code_class = code if isinstance(code, type) else type(code)
    return any(base.__module__ == "foolbox.attacks.base" for base in code_class.__mro__)


def _stages(stages: Any, domain: Domain) -> "list[Attack]":
    """Build the stages from a list of texts and Python objects, or from one text such as `[fgsm,pgd:steps=50]`."""
    if isinstance(stages, str):
        stages = [text.strip() for text in stages.removeprefix("[").removesuffix("]").split(",") if text.strip()]
    if not isinstance(stages, list | tuple):
        raise HarnessError(f"attack.stages={stages} is not valid: it should be a list of attacks, such as [fgsm,pgd].")
    specs = [_stage_spec(stage) for stage in stages]
    # A user's stage that names no norm takes that of the built-in ones.
    built_in = {index: build_attack(spec, domain) for index, spec in enumerate(specs) if spec.function is None}
    default_norm = next((stage.traits.norm for stage in built_in.values() if stage.traits.role.is_adversarial), None)
    return [built_in.get(index) or build_attack(spec, domain, default_norm) for index, spec in enumerate(specs)]


def _stage_spec(stage: Any) -> AttackSpec:
    if not isinstance(stage, str):
        return AttackSpec(name=USER_KIND, function=stage)
    spec = AttackSpec.parse(stage)
    if spec.name == USER_KIND:
        name = spec.settings.get("name", "function")
        raise HarnessError(
            f"The stage {stage} stands for your own attack {name}, whose code no word can name. In Python, list the "
            f"code itself among the stages, as in attack=[{name}, ...]."
        )
    if spec.eps is not None:
        raise HarnessError(f"The stage {stage} has a budget, but all stages share the cascade's. Write cascade@BUDGET.")
    return spec
