"""All that other packages need to know of an attack."""

from dataclasses import dataclass
from typing import Literal

from harness.attacks.domain import Domain
from harness.attacks.method import Method
from harness.attacks.threat import ContinuousThreat
from harness.core.behaviour import ACCESS_LEVELS, Access
from harness.core.budgets import Measure
from harness.core.roles import Role

ANY_INPUTS = "any"
CONTINUOUS_INPUTS = "continuous"
Sight = Literal["gradients", "scores", "labels", "another model", "structure"]


@dataclass(frozen=True, kw_only=True)
class Traits:
    norm: Measure
    access: Sight
    # For an attack that uses what the model shows, up to `access`: the least with which it works.
    least_access: Sight | None = None
    # What it works on: any inputs, continuous ones, or only those of the domain of this name.
    inputs: str = CONTINUOUS_INPUTS
    targeted: bool = False
    deterministic: bool = False
    # Searches for the smallest perturbation, so that one run answers many budgets.
    minimises: bool = False
    # Draws from a global generator, so on the CPU it gets one seeded block of one repeat per call.
    wrapped: bool = False
    # Goes on after a success, instead of leaving the sample just beyond the decision boundary.
    runs_to_the_end: bool = False
    # Starts from other samples of the data, which are read only then.
    needs_pool: bool = False
    role: Role = Role.ATTACK
    method: Method = Method()  # noqa: RUF009 (immutable)

    @property
    def takes_many_passes(self) -> bool:
        """Whether it searches on the model for long enough that tuning the model pays."""
        return self.queries_the_model("gradients") or (self.role.is_adversarial and self.method.iterative)

    def queries_the_model(self, offered: Access) -> bool:
        """Whether a detector sees its search. Any other attack works on a copy, and sends its result alone."""
        return self.role.is_adversarial and self.access_to(offered) in ("scores", "labels")

    def access_to(self, offered: Access) -> Sight:
        """What it sees of a model that shows this much."""
        return min(self.access, offered, key=ACCESS_LEVELS.index) if self.least_access else self.access

    def works_on(self, domain: Domain) -> bool:
        if self.inputs == CONTINUOUS_INPUTS:
            return isinstance(domain.threat(self.norm), ContinuousThreat)
        return self.inputs in (ANY_INPUTS, domain.name)
