"""The evaluations that warnings, errors and cards suggest, from the follow-ups of the domain."""

from collections.abc import Iterable, Sequence

from harness.attacks.domain import Domain
from harness.attacks.follow_ups import FollowUp, Purpose
from harness.core.behaviour import ACCESS_LEVELS, Access
from harness.core.budgets import UNBUDGETED
from harness.core.commands import attack_words
from harness.core.specs import AttackSpec
from harness.store.attacks import AttackRecord


def next_attack(
    candidates: Iterable[FollowUp], norm: str, budget: float, access: Access, failed: Sequence[AttackRecord]
) -> AttackSpec | None:
    """The first candidate that suits the threat and the model's access, and repeats none of the failed attacks."""
    for candidate in candidates:
        if norm not in candidate.norms or (candidate.needs_budget and budget == UNBUDGETED):
            continue
        if ACCESS_LEVELS.index(candidate.access) > ACCESS_LEVELS.index(access):
            continue
        if any(_would_repeat(candidate, attack) for attack in failed):
            continue
        settings = dict(candidate.settings)
        if norm != candidate.norms[0]:
            settings["norm"] = norm
        return AttackSpec(name=candidate.kind, settings=settings, eps=budget)
    return None


def usual_attack(domain: Domain, purpose: Purpose) -> FollowUp | None:
    return next(iter(domain.follow_ups.get(purpose, ())), None)


def all_follow_ups(domain: Domain) -> list[FollowUp]:
    return [follow_up for candidates in domain.follow_ups.values() for follow_up in candidates]


def suggested_words(domain: Domain, purpose: Purpose) -> str:
    """What to add to `harness evaluate` for this purpose. Empty if the domain has nothing for it."""
    attack = usual_attack(domain, purpose)
    return " ".join(attack_words(AttackSpec(name=attack.kind, settings=attack.settings))) if attack else ""


def untested(domain: Domain, purpose: Purpose, subject: str, *, needs_data: bool = False) -> list[str]:
    """A card's line on what was not tested and how to test it. There is none if the domain has no such test."""
    words = suggested_words(domain, purpose)
    if not words:
        return []
    return [f"{subject} ({words} dataset=...)." if needs_data else f"{subject} ({words})."]


def _would_repeat(candidate: FollowUp, attack: AttackRecord) -> bool:
    """The same attack with BPDA or EOT switched back on is no repetition."""
    if attack.kind != candidate.kind or attack.is_own or attack.method.naive:
        return False
    return all(attack.settings.get(key) == value for key, value in candidate.variant.items())
