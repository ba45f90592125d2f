"""What the store records of an attack."""

from functools import cached_property
from typing import Any

from pydantic import Field, field_validator

from harness.core.attack_word import AttackWord
from harness.core.behaviour import ACCESS_LEVELS
from harness.core.budgets import Measure
from harness.core.fields import Record, leaves, nested
from harness.core.hashing import digest
from harness.core.roles import Role
from harness.core.specs import AttackSpec
from harness.domains.registry import DOMAINS
from harness.protocol.registry import USER_TARGET
from harness.protocol.traits import Method
from harness.store.records.older_formats import FALSE_PROOFS, ShortMethod, upgraded_method


class AttackRecord(Record):
    """An attack as the store knows it, readable without torch."""

    later_fields = ("recorded_method",)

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
    role: Role = Role.ATTACK
    # Whether it goes on after a success, so that the confidence it leaves says something of calibration.
    runs_to_the_end: bool = False
    # For a user's own attack.
    config_dir: str | None = None
    # Records of format 1 have none. Read it through `method`.
    recorded_method: ShortMethod | Method | None = Field(None, union_mode="left_to_right")

    @field_validator("norm")
    @classmethod
    def _names_a_threat(cls, norm: Measure) -> Measure:
        if not any(norm in domain.threats for domain in DOMAINS.values()):
            raise ValueError("it should name a threat")
        return norm

    @property
    def is_users(self) -> bool:
        """Whether the attack runs a user's code. Its kind does not tell, since a user's attack may have any name."""
        return self.target == USER_TARGET or self.from_python

    @property
    def from_python(self) -> bool:
        """Whether it was handed over as a Python object, so that neither a command nor `spec` can run it again."""
        return isinstance(self.recorded_method, Method) and self.recorded_method.from_python

    @property
    def is_best(self) -> bool:
        """Whether we have no better attack on what the model shows. A corruption searches for nothing, so it is."""
        method = self.method
        uses_all_access = method.strong and "access" not in self.changed
        return uses_all_access or method.proves or method.is_standard or not self.role.is_adversarial

    @property
    def lacked_gradients(self) -> bool:
        """Whether the best attack met a black box. A run that a solver settled has the access `structure`."""
        return self.is_best and self.method.strong and self.access in ("scores", "labels")

    @property
    def is_strong(self) -> bool:
        """Whether the attack's figure may be called a worst case."""
        return self.is_best and not self.lacked_gradients

    @property
    def has_false_proofs(self) -> bool:
        return (self.kind, self.version) in FALSE_PROOFS

    @property
    def may_prove(self) -> bool:
        """Whether a solver read the model, and is one whose proofs count."""
        return (self.method.proves or self.access == "structure") and not self.has_false_proofs

    @property
    def method(self) -> Method:
        """The attack's method, whichever format recorded it."""
        method = upgraded_method(self.recorded_method, self.kind, self.settings, self.access, is_users=self.is_users)
        return method.model_copy(update={"proves": False}) if self.has_false_proofs else method

    def spec(self, eps: float | None, **changes: Any) -> AttackSpec:
        """The request that runs this attack again at `eps`, with any settings changed."""
        changed = {key: value for key, value in leaves(self.settings).items() if key in self.changed}
        settings = nested(changed | changes)
        return AttackSpec(
            name=self.kind, settings=settings, eps=eps, config_dir=self.config_dir, built_in=not self.is_users
        )

    def is_capped_form_of(self, other: "AttackRecord") -> bool:
        """Whether it is the other attack, held to less access."""
        cap, others_cap = self.settings.get("access"), other.settings.get("access")
        return (
            cap in ACCESS_LEVELS
            and others_cap in ACCESS_LEVELS[ACCESS_LEVELS.index(cap) + 1 :]
            and (self.kind, self.version) == (other.kind, other.version)
            and self.settings == other.settings | {"access": cap}
        )

    @property
    def edition(self) -> str:
        """Where a corruption's samples come from. The version ends in that, and in a number or a hash."""
        return self.version.partition("+")[2].rpartition("-")[0]

    @cached_property
    def key(self) -> str:
        return digest(self.kind, self.version, self.settings)

    @property
    def full_label(self) -> str:
        """The label with the changed settings, such as `boundary:steps=500`."""
        return str(AttackWord.in_reports(self.label, self.changed))
