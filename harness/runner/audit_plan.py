"""What an audit runs: the threats and corruptions of its domain's preset, their customary budgets, and a prover."""

from dataclasses import dataclass

import numpy as np
import torch
import yaml
from numpy.typing import NDArray

from harness.core.attack_word import AttackWord, split_outside_brackets
from harness.core.budgets import parse_budget
from harness.core.dataset import Dataset
from harness.core.errors import Incompatible
from harness.core.paths import CONF
from harness.core.specs import DEFAULT_ATTACK, AttackSpec, DataDefaults, dataset_files
from harness.domains.catalogue import build_attack
from harness.domains.registry import domain_on
from harness.protocol.attack import Attack
from harness.protocol.domain import Domain
from harness.protocol.goal import any_mistake
from harness.protocol.suggested_attacks import Purpose
from harness.runner.job import built_in_type
from harness.runner.request import EXAMPLE_BUDGETS, Case, default_budget

CORRUPTION = "corruption"
# For one sample. Most proofs that can be had at all come this quickly.
PROOF_SECONDS = 2
TRIAL_SAMPLES = 8


@dataclass(frozen=True)
class AuditPlan:
    # An attack for each, the most telling first. One without a budget gets that at which the models begin to break.
    threats: list[AttackSpec]
    # These stay out of the verdict.
    corruptions: list[AttackSpec]
    # Whether the domain's prover is tried on each threat that it takes.
    proves: bool


def audited_attacks(domain: Domain) -> list[AttackSpec]:
    """Return the strongest attack of each threat in the domain's preset, in the preset's order, and its corruptions.

    The preset's other attacks are weaker ones of the same threats, which R and a card's tables need.
    """
    preset = yaml.safe_load((CONF / "experiment" / f"{domain.display.audit}.yaml").read_text(encoding="utf-8"))
    sweep = preset["hydra"]["sweeper"]["params"]
    words = (AttackWord.read(word.strip()) for word in split_outside_brackets(sweep["attack"], ","))
    listed = [AttackSpec(name=word.label) for word in words]
    by_norm = {norm: _strongest_in(norm, domain) for norm in sweep.get("attack.norm", "").split(",") if norm}
    for spec in (spec for spec in listed if spec.name != CORRUPTION):
        traits = build_attack(spec, domain).traits
        if traits.role.is_adversarial and traits.norm not in by_norm:
            by_norm[traits.norm] = spec if traits.method.strong else _strongest_in(traits.norm, domain)
    return [*by_norm.values(), *(spec for spec in listed if spec.name == CORRUPTION)]


def prover_for(threat: AttackSpec, domain: Domain) -> AttackSpec | None:
    """Return the domain's prover at this attack's terms, if it takes them and the attacker may read the model."""
    traits, suggested = build_attack(threat, domain).traits, domain.suggested_attacks.get(Purpose.PROOF)
    if suggested is None or traits.access != "gradients":
        return None
    usual = build_attack(AttackSpec(name=suggested.kind), domain)
    wanted = {"norm": traits.norm, "targeted": traits.targeted, "seconds": PROOF_SECONDS}
    settings = {key: value for key, value in wanted.items() if getattr(usual, key) != value}
    return AttackSpec(name=suggested.kind, settings=settings, eps=threat.eps) if traits.norm in usual.norms else None


def can_pay(prover: Case, open_ids: NDArray[np.int64]) -> bool:
    """Return whether a trial on the first of the samples that an attack left open shows the prover to be of use."""
    request, model, ids = prover.request, prover.classifier, open_ids[:TRIAL_SAMPLES]
    split = request.dataset.test
    inputs = domain_on(request.dataset).batch(split, ids, model.device)
    goal = any_mistake(torch.from_numpy(split.truth(ids)).to(model.device))
    return request.attack.can_pay(model, split, inputs, goal, request.eps)


def each_kind(corruption: AttackSpec, domain: Domain) -> list[AttackSpec]:
    attack_class = built_in_type(corruption, domain)
    assert attack_class is not None
    kinds = attack_class.variants(corruption.settings, lambda pattern: [])
    return [corruption.model_copy(update={"settings": settings}) for settings in kinds]


def customary_budget(attack: Attack, dataset: Dataset) -> float:
    """Return the budget at which results on such data are published, or else the attack's default.

    A budget that lets nothing move is raised to one that does.
    """
    norm, domain = attack.traits.norm, domain_on(dataset)
    file = yaml.safe_load(dataset_files()[dataset.source.option].read_text(encoding="utf-8"))
    default = default_budget(attack, dataset, DataDefaults.of(dataset.source))
    usual = file["customary_budgets"].get(norm) or default or EXAMPLE_BUDGETS.get(norm)
    if usual is None:
        raise Incompatible(f"An audit has no budget to begin with in {norm}. Give one, as in attack.eps=10.")
    budget = max(parse_budget(usual), domain.least_budget(norm))
    return attack.checked_budget(budget, domain.threat(norm), dataset.shape)


def _strongest_in(norm: str, domain: Domain) -> AttackSpec:
    plain = AttackSpec(name=DEFAULT_ATTACK)
    is_default = build_attack(plain, domain).traits.norm == norm
    return plain if is_default else AttackSpec(name=DEFAULT_ATTACK, settings={"norm": norm})
