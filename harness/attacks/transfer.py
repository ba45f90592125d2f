"""PGD on another model, with no access to the one under attack."""

from collections.abc import Iterator, Sequence

from harness.attacks.base import AttackBatch, Proposal, Traits
from harness.attacks.method import Method
from harness.attacks.pgd import Descent
from harness.models.classifier import Classifier


class Transfer(Descent):
    """Runs every step: an input that only just fools the source rarely fools anything else."""

    kind = "transfer"
    source: str

    @property
    def traits(self) -> Traits:
        # A seeded block per call, since the source may be random.
        return Traits(
            norm=self.norm,
            access="another model",
            targeted=self.targeted,
            wrapped=True,
            runs_to_the_end=True,
            method=Method(draws=self.eot, naive=self.naive, source=self.source),
        )

    def propose(self, model: Classifier, targets: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        assert targets.source is not None
        source = self.view(targets.source)
        for budget in budgets:
            with source.cores_reserved():
                crafted = self.strongest(source, targets.to(source.device), budget, targets.report)
            yield Proposal(crafted.inputs.to(model.device), 1, no_gradient=crafted.no_gradient)
