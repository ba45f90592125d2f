"""The attack that a warning suggests: one under the same threat, and never one that has just failed."""

from collections.abc import Iterable, Sequence

from harness.attacks.follow_ups import FollowUp
from harness.core.behaviour import Access
from harness.core.budgets import UNBUDGETED
from harness.core.specs import AttackSpec
from harness.store.attacks import AttackRecord

# From the least that a model can show to the most.
ACCESS_LEVELS = ("labels", "scores", "gradients")


def next_attack(
    candidates: Iterable[FollowUp], norm: str, budget: float, access: Access, failed: Sequence[AttackRecord]
) -> AttackSpec | None:
    """The first candidate that can run in this norm and at this budget, on a model with this access."""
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


def _would_repeat(candidate: FollowUp, attack: AttackRecord) -> bool:
    """The same attack with BPDA or EOT switched back on is no repetition."""
    if attack.kind != candidate.kind or attack.is_own or attack.method.naive:
        return False
    return all(attack.settings.get(key) == value for key, value in candidate.variant.items())
