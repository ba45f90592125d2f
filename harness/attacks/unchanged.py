"""Evaluations that record a model's predictions on a dataset as it is."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from harness.core.dataset import Shape
from harness.core.errors import HarnessError
from harness.core.roles import Role
from harness.models.classifier import Classifier
from harness.protocol.attack import Attack
from harness.protocol.batch import AttackBatch, Proposal
from harness.protocol.threat import Threat
from harness.protocol.traits import Traits


class Clean(Attack):
    """Records the model's predictions without an attack. On another dataset with the same classes, this measures the
    shift.
    """

    kind = "clean"
    takes_any_samples = True
    request_keys = ()
    role: ClassVar[Role] = Role.CLEAN

    @property
    def traits(self) -> Traits:
        return Traits(norm="linf", access="labels", deterministic=True, role=self.role)

    @property
    def default_budgets(self) -> tuple[float, tuple[float, ...]]:
        return 0.0, ()

    def checked_budget(self, budget: float, threat: Threat, shape: Shape) -> float:
        if budget:
            raise HarnessError(f"attack={self.kind} changes no sample, so it has no budget. Leave that out.")
        return budget

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        return (Proposal(batch.inputs, 0) for _ in budgets)


class OutOfDistribution(Clean):
    """Records the model's confidence on data that has none of its classes, to see whether the confidence tells such
    data apart.

    Hendrycks and Gimpel 2017, "A Baseline for Detecting Misclassified and Out-of-Distribution Examples in Neural
    Networks", https://arxiv.org/abs/1610.02136
    """

    kind = "ood"
    role = Role.OUT_OF_DISTRIBUTION

    @property
    def traits(self) -> Traits:
        return Traits(norm="linf", access="scores", deterministic=True, role=self.role)
