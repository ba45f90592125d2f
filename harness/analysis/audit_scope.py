"""What an audit chose, and what it did not get to."""

from dataclasses import dataclass, field
from typing import Literal

# The parts of an audit that are no threat.
CORRUPTIONS = "the corruptions"
PROOFS = "the proofs"


@dataclass
class AuditScope:
    minutes: float
    # Whether a later call can go on from this one.
    is_stored: bool
    # How many samples chose the budgets, and so are in no figure.
    samples_set_aside: int = 0
    # The plain names of the threats whose budgets are the customary ones.
    customary: list[str] = field(default_factory=list)
    # The limit that ended it.
    ended_by: Literal["minutes", "max_queries"] | None = None
    # The plain names of what that limit left unknown.
    unfinished: list[str] = field(default_factory=list)
    # Why each threat that does not suit the models or the installation was left out, by its plain name.
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def unknown_threats(self) -> list[str]:
        """The plain names of what could lower a figure under attack, and has not run."""
        return [title for title in (*self.unfinished, *self.left_out) if title not in (CORRUPTIONS, PROOFS)]
