"""The evaluations that warnings, errors and cards suggest, from the domain's list of them."""

from harness.core.budgets import UNBUDGETED
from harness.core.commands import attack_words
from harness.core.specs import AttackSpec
from harness.protocol.domain import Domain
from harness.protocol.suggested_attacks import Purpose


def next_attack(domain: Domain, purpose: Purpose, norm: str, budget: float, **settings: object) -> AttackSpec | None:
    """The domain's attack for this purpose within a threat. None if it has none for the norm."""
    attack = domain.suggested_attacks.get(purpose)
    if attack and norm in attack.namesakes:
        return AttackSpec(name=norm, settings=settings, eps=budget)
    if attack is None or norm not in attack.norms:
        return None
    in_norm = {} if norm == attack.norms[0] else {"norm": norm}
    return AttackSpec(name=attack.kind, settings=in_norm | settings, eps=None if budget == UNBUDGETED else budget)


def suggested_words(domain: Domain, purpose: Purpose, **settings: object) -> str:
    """The words to add to `harness evaluate` for this purpose. Empty if the domain has nothing for it."""
    attack = domain.suggested_attacks.get(purpose)
    return " ".join(attack_words(AttackSpec(name=attack.kind, settings=attack.settings | settings))) if attack else ""
