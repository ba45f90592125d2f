"""The constrained adaptive attack."""

from collections.abc import Iterator, Sequence

from harness.attacks.cascade import Cascade
from harness.core.fields import Queries, Steps
from harness.domains.table.attacks.base import RowNorm
from harness.domains.table.attacks.capgd import CAPGD
from harness.domains.table.attacks.search import Search
from harness.models.classifier import Classifier
from harness.protocol.attack import Attack
from harness.protocol.batch import AttackBatch, Proposal
from harness.protocol.traits import Traits


class CAA(Attack):
    """The constrained adaptive attack runs `capgd`, and then `search` on the rows that survive. The paper has the
    genetic search MOEVA in that place.

    Simonetto, Ghamizi and Cordy 2024, "Constrained Adaptive Attack: Effective Adversarial Attack Against Deep Neural
    Networks for Tabular Data", https://arxiv.org/abs/2406.00775

    Args:
        steps: How many steps `capgd` takes from each of its two starts.
        queries: The most queries that `search` may spend on one row.
    """

    kind = "caa"
    revision = 2
    norms = CAPGD.norms
    norm: RowNorm = "linf"
    steps: Steps = 10
    queries: Queries = 2000
    targeted: bool = False

    @property
    def _cascade(self) -> Cascade:
        gradients = CAPGD(norm=self.norm, steps=self.steps, targeted=self.targeted)
        return Cascade(stages=(gradients, Search(norm=self.norm, queries=self.queries, targeted=self.targeted)))

    @property
    def traits(self) -> Traits:
        return self._cascade.traits

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        return self._cascade.propose(model, batch, budgets)
