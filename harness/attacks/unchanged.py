"""Evaluations that record a model's predictions on a dataset as it is."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from harness.attacks.base import Attack, AttackBatch, Proposal, Traits
from harness.attacks.threat import Threat
from harness.core.dataset import Shape
from harness.core.errors import HarnessError
from harness.core.roles import Role
from harness.models.classifier import Classifier


class Clean(Attack):
    """On another dataset with the same classes, this measures the shift."""

    kind = "clean"
    role: ClassVar[Role] = Role.CLEAN

    @property
    def traits(self) -> Traits:
        return Traits(norm="linf", access="labels", deterministic=True, role=self.role)

    @property
    def default_budgets(self) -> tuple[float, tuple[float, ...]]:
        return 0.0, ()

    def checked_budget(self, budget: float, threat: Threat, shape: Shape) -> float:
        if budget:
            raise HarnessError(f"attack={self.kind} changes no image, so it has no budget. Leave that out.")
        return budget

    def propose(self, model: Classifier, targets: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        return (Proposal(targets.inputs, 0) for _ in budgets)


class OutOfDistribution(Clean):
    """The dataset has none of the model's classes, so only the confidence counts."""

    kind = "ood"
    role = Role.OUT_OF_DISTRIBUTION

    @property
    def traits(self) -> Traits:
        return Traits(norm="linf", access="scores", deterministic=True, role=self.role)
