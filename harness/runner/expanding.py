"""Specs that stand for several evaluations."""

from harness.attacks.base import Attack
from harness.attacks.domain import Domain
from harness.core.specs import AttackSpec, Spec
from harness.domains.catalogue import attack_type, kind_of_target
from harness.runner.jobs import data_parts, domain_for
from harness.runner.workspace import Workspace
from harness.store.models import all_models
from harness.store.patterns import models_matching


def expanded(spec: Spec, workspace: Workspace) -> list[Spec]:
    """One spec for each, such as for every task in a file, kind of corruption or source that a glob matches."""
    return [variant for part in data_parts(spec, workspace) for variant in _attack_variants(part, workspace)]


def _attack_variants(spec: Spec, workspace: Workspace) -> list[Spec]:
    attack = spec.attack
    attack_class = built_in_type(attack, domain_for(spec, workspace)) if attack else None
    if attack is None or attack_class is None:
        return [spec]

    def stored_names(pattern: str) -> list[str]:
        workspace.store.require()
        return [model.name for model in models_matching(pattern, all_models(workspace.store))]

    variants = attack_class.variants(attack.settings, stored_names)
    if variants == [attack.settings]:
        return [spec]
    return [
        spec.model_copy(update={"attack": attack.model_copy(update={"settings": settings})}) for settings in variants
    ]


def built_in_type(attack: AttackSpec, domain: Domain) -> type[Attack] | None:
    if attack.function is not None:
        return None
    kind = kind_of_target(attack.target) if attack.target else attack.name
    return attack_type(kind, domain) if kind else None
