"""What the store records of an attack."""

from functools import cached_property
from typing import Any

from harness.budgets import Measure, Role
from harness.fields import Settings
from harness.hashing import digest


class AttackRecord(Settings):
    """An attack as the store knows it, readable without torch."""

    label: str
    kind: str
    target: str
    version: str
    settings: dict[str, Any]
    # The settings that differ from their defaults, flat and as they are typed.
    changed: dict[str, str]
    norm: Measure
    access: str
    targeted: bool
    minimises: bool
    deterministic: bool
    role: Role = "attack"
    # Whether it goes on after a success, so that the confidence it leaves says something of calibration.
    runs_to_the_end: bool = False
    # For a user's own attack.
    config_dir: str | None = None

    @cached_property
    def key(self) -> str:
        return digest(self.kind, self.version, self.settings)

    @property
    def full_label(self) -> str:
        """The label with the changed settings, such as `boundary:steps=500`."""
        shown = (f":{key}={value}" for key, value in self.changed.items() if key not in ("name", "grid", "published"))
        return self.label + "".join(shown) + ":published" * ("published" in self.changed)
