"""The evaluations that a warning or a card can suggest. Each domain lists its own."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from harness.core.roles import Role


class Purpose(Enum):
    """What the next evaluation must be. A domain leaves out those that it has none for."""

    # These settle a masking warning.
    STRONGEST = auto()
    EVADES_DETECTION = auto()

    # These test what a card lists as not tested.
    # The ensemble that leaderboards accept.
    STANDARD = auto()
    TRANSFER = auto()
    # It goes on after a success, so that the confidence it leaves says something of calibration.
    RUNS_TO_THE_END = auto()
    CORRUPTION = auto()
    PARAPHRASE = auto()
    SHIFT = auto()
    OUT_OF_DISTRIBUTION = auto()
    CERTIFICATE = auto()
    # A solver that settles each sample.
    PROOF = auto()


@dataclass(frozen=True)
class SuggestedAttack:
    kind: str
    # Those in which a warning may suggest it, its default first.
    norms: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    role: Role = Role.ATTACK
    # How `attacks=[...]` would name one, where the kind alone does not.
    example: str | None = None
    # The threats in which the attack of the threat's own name serves this purpose.
    namesakes: tuple[str, ...] = ()
