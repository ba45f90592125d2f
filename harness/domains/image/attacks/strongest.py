"""The default attack on images."""

from collections.abc import Iterator, Sequence

from harness.attacks.batch import AttackBatch, Proposal
from harness.attacks.method import Method
from harness.attacks.strongest import Strongest
from harness.attacks.traits import Traits
from harness.core.budgets import Norm
from harness.core.fields import Queries
from harness.domains.image.attacks.race import Race
from harness.domains.image.attacks.square import Square
from harness.models.classifier import Classifier


class StrongestOnImages(Strongest):
    """The race where there are gradients, and else a search on scores.

    Args:
        norm: `linf`, `l2`, `l1` or `l0`.
        queries: The hard limit per sample, without gradients.
        access: See `Strongest`.
    """

    call_length = 12
    norm: Norm = "linf"
    queries: Queries = 5000

    @property
    def traits(self) -> Traits:
        method = Method(iterative=True, scale_free=True, draws=10, strong=True)
        return Traits(norm=self.norm, access=self.access, least_access="labels", inputs="image", method=method)

    def most_queries(self, budget: float, draws: int) -> int | None:
        return self.queries

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        has_gradients = self.access_to(model) == "gradients"
        stage = Race(norm=self.norm) if has_gradients else Square(norm=self.norm, queries=self.queries)
        return stage.propose(stage.view(model), batch, budgets)
