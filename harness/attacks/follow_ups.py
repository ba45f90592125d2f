"""The evaluations that a warning or a card can suggest. Each domain lists its own."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from harness.core.behaviour import Access
from harness.core.roles import Role


class Purpose(Enum):
    """What the next evaluation must be. A domain leaves out those that it has none for."""

    # These settle a masking warning.
    # It uses BPDA, EOT and a loss that does not saturate.
    ADAPTIVE = auto()
    # Its loss does not depend on the scale of the logits.
    SCALE_FREE = auto()
    ON_LABELS = auto()
    WITHOUT_GRADIENTS = auto()
    STRONGER = auto()
    EVADES_DETECTION = auto()

    # These test what a card lists as not tested.
    # The ensemble that leaderboards accept.
    STANDARD = auto()
    ON_SCORES = auto()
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
class FollowUp:
    kind: str
    # The least that a model must show it.
    access: Access = "labels"
    # The default first.
    norms: tuple[str, ...] = ()
    needs_budget: bool = True
    settings: dict[str, Any] = field(default_factory=dict)
    # The settings that make it another attack than the rest of its kind.
    variant: dict[str, Any] = field(default_factory=dict)
    role: Role = Role.ATTACK
    # How `attacks=[...]` would name one, where the kind alone does not.
    example: str | None = None
