"""The attack that a warning suggests: one in the same threat model, and never one that has just failed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from harness.analysis.choices import attack_arguments
from harness.attacks.method import ENOUGH_DRAWS
from harness.core.budgets import UNBUDGETED
from harness.store.attacks import AttackRecord

# From the least that a model can show to the most.
ACCESS = ("labels", "scores", "gradients")


@dataclass(frozen=True)
class Candidate:
    kind: str
    access: str
    # The default first.
    norms: tuple[str, ...]
    needs_budget: bool = True
    settings: dict[str, str] = field(default_factory=dict)

    def repeats(self, attack: AttackRecord) -> bool:
        """The same attack with BPDA or EOT switched back on is no repetition."""
        variant = self.settings.get("variant", "standard")
        same = (
            attack.kind == self.kind
            and attack.settings.get("name") == self.settings.get("name")
            and attack.settings.get("variant", "standard") == variant
        )
        return same and not attack.is_own and not is_naive(attack)


PGD = Candidate("pgd", "gradients", ("linf", "l2"), settings={"steps": "50"})
AUTOATTACK = Candidate("autoattack", "gradients", ("linf", "l2", "l1"))
RANDOM_AUTOATTACK = Candidate("autoattack", "gradients", ("linf", "l2", "l1"), settings={"variant": "rand"})
FMN = Candidate("fmn", "gradients", ("linf", "l2", "l1", "l0"), needs_budget=False, settings={"steps": "1000"})
SQUARE = Candidate("square", "scores", ("linf", "l2", "l1"))
HOP_SKIP_JUMP = Candidate("hop_skip_jump", "labels", ("l2", "linf"), needs_budget=False)
POINTWISE = Candidate("foolbox", "labels", ("l2", "l1", "l0"), needs_budget=False, settings={"name": "PointwiseAttack"})

# Each in the order of preference. The adaptive ones default to BPDA, EOT and a loss that does not saturate.
ADAPTIVE = (PGD, RANDOM_AUTOATTACK, FMN)
ON_LABELS = (HOP_SKIP_JUMP, POINTWISE)
WITHOUT_GRADIENTS = (SQUARE, *ON_LABELS)
STRONGER = (AUTOATTACK, SQUARE, FMN, *ON_LABELS)


def is_naive(attack: AttackRecord) -> bool:
    """Whether its settings switch off what adapts a gradient to a defence."""
    return not attack.settings.get("bpda", True) or attack.settings.get("eot", ENOUGH_DRAWS) < ENOUGH_DRAWS


def next_attack(
    candidates: Iterable[Candidate], norm: str, budget: float, access: str, failed: Sequence[AttackRecord]
) -> tuple[str, ...]:
    """The arguments of the first candidate that can run on a model with this access. Empty if there is none."""
    for candidate in candidates:
        suits_threat = norm in candidate.norms and not (candidate.needs_budget and budget == UNBUDGETED)
        suits_model = ACCESS.index(candidate.access) <= ACCESS.index(access)
        if suits_threat and suits_model and not any(map(candidate.repeats, failed)):
            in_norm = {} if norm == candidate.norms[0] else {"norm": norm}
            return attack_arguments(candidate.kind, budget, candidate.settings | in_norm)
    return ()
