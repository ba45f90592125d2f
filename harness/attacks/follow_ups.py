"""The attacks that a warning can suggest. Each domain lists its own."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from harness.core.behaviour import Access


class Purpose(Enum):
    """What the next attack must be to settle a doubt."""

    # It uses BPDA, EOT and a loss that does not saturate.
    ADAPTIVE = auto()
    # Its loss does not depend on the scale of the logits.
    SCALE_FREE = auto()
    ON_LABELS = auto()
    WITHOUT_GRADIENTS = auto()
    STRONGER = auto()


@dataclass(frozen=True)
class FollowUp:
    kind: str
    access: Access
    # The default first.
    norms: tuple[str, ...]
    needs_budget: bool = True
    settings: dict[str, Any] = field(default_factory=dict)
    # The settings that make it another attack than the rest of its kind.
    variant: dict[str, Any] = field(default_factory=dict)
