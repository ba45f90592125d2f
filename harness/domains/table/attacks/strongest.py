"""The default attack on tables."""

from contextlib import suppress
from dataclasses import replace

import torch

from harness.attacks.black_box.base import label_alone, seen_through
from harness.attacks.proofs.refusal import CannotBound
from harness.attacks.strongest import Strongest
from harness.core.budgets import COST
from harness.core.errors import Incompatible
from harness.core.fields import Positive, Queries
from harness.core.outcomes import Cause
from harness.domains.table.attacks.asking import Asking
from harness.domains.table.attacks.base import Found, RowAttack, RowNorm
from harness.domains.table.attacks.exact import Exact
from harness.domains.table.attacks.solving import attack_and_solve, solve_scores
from harness.domains.table.attacks.stages import QUERIES, Stages
from harness.domains.table.exact.encoding import Encoding
from harness.domains.table.exact.encodings import encoding_of
from harness.domains.table.exact.network_encoding import NetworkEncoding
from harness.domains.table.rows.region import Region
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch
from harness.protocol.rows import ActiveRows
from harness.protocol.traits import ENOUGH_DRAWS, Method, Traits

# A network gets the solver if it has at most so many ReLUs.
MOST_RELUS = 512


class StrongestOnTables(Strongest, RowAttack):
    """Runs `exact` where the solver can read the model. The rows that are left go to gradients and searches.

    The default norm is the one whose smallest budget lets every feature move.

    Args:
        queries: The most queries that the gradients and searches together may spend on one row.
        seconds: The solver's time limit for one row. A network gets a 200th of it.
        targeted: Aim each row at a random other class. The solver then takes only networks.
        access: The most that the attack uses of a model: `gradients`, `scores` or `labels`. The last two also turn the
            solver off.
    """

    revision = 2
    norm: RowNorm = "l0"
    queries: Queries = QUERIES
    seconds: Positive = 10
    targeted: bool = False

    @property
    def traits(self) -> Traits:
        strong = self.queries >= QUERIES
        method = Method(scale_free=True, draws=ENOUGH_DRAWS, query_limit=self.queries, may_run_out=True, strong=strong)
        return Traits(
            norm=self.norm,
            access=self.access,
            least_access="labels",
            targeted=self.targeted,
            method=method,
        )

    def view(self, model: Classifier) -> Classifier:
        return seen_through(model, label_alone) if self.access == "labels" else model

    def find(self, model: Classifier, batch: AttackBatch, region: Region) -> Found:
        asking = Asking(model, batch.goal, region, self.queries, doubts_luck=True)
        stages = Stages(asking, self.queries, self.access_to(model) == "gradients")
        encoding = self._encoding(model, batch, region)
        if isinstance(encoding, NetworkEncoding) and encoding.relus <= MOST_RELUS:
            with suppress(CannotBound):
                return attack_and_solve(encoding, stages, batch, self.seconds, persists=False)
        has_solver = False
        if self._may_solve(model) and stages.begins_briefly(batch):
            stages.run([stages.brief_search], replace(batch, report=lambda _: None))
            has_solver = isinstance(encoding, Encoding) and self._solve(encoding, asking, batch)
        stages.run(stages.in_order, batch)
        return replace(asking.found(), settled=asking.settled & has_solver)

    def _may_solve(self, model: Classifier) -> bool:
        return self.access == "gradients" and not model.random and self.norm in Exact.norms

    def _encoding(self, model: Classifier, batch: AttackBatch, region: Region) -> Encoding | NetworkEncoding | None:
        with suppress(Incompatible):
            if self._may_solve(model):
                return encoding_of(model, batch.inputs, batch.goal, batch.split, region.schema)
        return None

    def _solve(self, encoding: Encoding, asking: Asking, batch: AttackBatch) -> bool:
        """Return whether the solver takes the model and the constraints."""
        wanted = asking.is_open | (asking.broken & (self.norm == COST))
        active = ActiveRows(wanted.to(batch.inputs.device))
        rows = active.indices.cpu()
        known = asking.rows[rows] if self.norm == COST else None
        try:
            found = solve_scores(encoding, asking.model, batch.only(active), asking.region[rows], self.seconds, known)
        except Incompatible:
            return False
        is_settled = torch.from_numpy(found.causes == Cause.NONE)
        asking.rows[rows[is_settled]] = found.rows[is_settled]
        asking.broken[rows] |= found.broken
        asking.proved[rows] = found.settled & (~found.broken | (self.norm == COST))
        asking.note_mistakes(rows, found.rows[:, None], found.broken[:, None])
        return True
