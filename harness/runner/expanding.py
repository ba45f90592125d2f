"""Specs that stand for several evaluations."""

from harness.attacks.base import Attack
from harness.attacks.domain import Domain
from harness.core.specs import AttackSpec, Spec
from harness.domains.catalogue import attack_type, kind_of_target
from harness.runner.jobs import domain_for
from harness.runner.workspace import Workspace
from harness.store.models import all_models
from harness.store.patterns import models_matching


def expanded(spec: Spec, workspace: Workspace) -> list[Spec]:
    """One spec per kind of corruption, or per stored model that a transfer attack's source matches."""
    attack, domain = spec.attack, domain_for(spec, workspace)
    if attack is None or (attack_class := built_in_type(attack, domain)) is None:
        return [spec]
    if "published" in attack_class.model_fields and attack.settings.get("name", "all") == "all":
        return [_with_setting(spec, attack, "name", kind) for kind in domain.corruptions.kinds]
    if "source" in attack_class.model_fields and "source" in attack.settings:
        workspace.store.require()
        sources = models_matching(attack.settings["source"], all_models(workspace.store))
        return [_with_setting(spec, attack, "source", source.name) for source in sources]
    return [spec]


def built_in_type(attack: AttackSpec, domain: Domain) -> type[Attack] | None:
    if attack.function is not None:
        return None
    kind = kind_of_target(attack.target) if attack.target else attack.name
    return attack_type(kind, domain) if kind else None


def _with_setting(spec: Spec, attack: AttackSpec, key: str, value: str) -> Spec:
    variant = attack.model_copy(update={"settings": attack.settings | {key: value}})
    return spec.model_copy(update={"attack": variant})
