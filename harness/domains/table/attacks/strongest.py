"""The default attack on tables."""

from harness.attacks.batch import AttackBatch
from harness.attacks.method import Method
from harness.attacks.strongest import Strongest
from harness.attacks.traits import Traits
from harness.core.budgets import Norm
from harness.core.fields import Queries
from harness.domains.table.attacks.base import Found, RowAttack
from harness.domains.table.attacks.region import Region
from harness.domains.table.attacks.search import Search
from harness.models.classifier import Classifier


class StrongestOnTables(Strongest, RowAttack):
    """A search over valid rows.

    Args:
        norm: See `RowAttack`. The default is the one whose smallest budget lets every feature move.
        queries: The hard limit per row.
        access: See `Strongest`.
    """

    norm: Norm = "l0"
    queries: Queries = 2000

    @property
    def traits(self) -> Traits:
        method = Method(scale_free=True, query_limit=self.queries, may_run_out=True, strong=True)
        return Traits(norm=self.norm, access=self.access, least_access="labels", inputs="table", method=method)

    def find(self, model: Classifier, batch: AttackBatch, region: Region) -> Found:
        return Search(norm=self.norm, queries=self.queries).find(model, batch, region)
