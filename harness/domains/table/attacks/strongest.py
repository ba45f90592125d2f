"""The default attack on tables."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from harness.attacks.black_box.base import label_alone, seen_through
from harness.attacks.strongest import Strongest
from harness.core.budgets import COST
from harness.core.errors import Incompatible
from harness.core.fields import Positive, Queries
from harness.core.outcomes import Cause
from harness.domains.table.attacks.asking import Asking
from harness.domains.table.attacks.base import Found, RowAttack, RowNorm
from harness.domains.table.attacks.capgd import descend_at_any_scale
from harness.domains.table.attacks.cheapest import SHARE_BEFORE_UNDOING, find_cheapest
from harness.domains.table.attacks.exact import Exact
from harness.domains.table.attacks.moves import Choices, Direction
from harness.domains.table.attacks.search import Search, climb
from harness.domains.table.attacks.shrinking import shrink
from harness.domains.table.attacks.singles import try_single_changes
from harness.domains.table.attacks.widening import widen_and_learn
from harness.domains.table.models.reader import TableReader
from harness.domains.table.rows.region import Region
from harness.models.classifier import Classifier
from harness.protocol.batch import AttackBatch, part_of
from harness.protocol.rows import ActiveRows
from harness.protocol.traits import ENOUGH_DRAWS, Method, Traits

QUERIES = 4000
# With this many queries a feature, single changes leave nothing to find within a budget of one.
ENOUGH_PER_FEATURE = 16
# A step of the work, after the share that it may spend of the queries that are left.
Stage = tuple[float, Callable[[AttackBatch], None]]


class StrongestOnTables(Strongest, RowAttack):
    """`exact` where it applies. The rows that it leaves open go to gradients and searches, which share the queries.

    Args:
        norm: See `RowAttack`. The default is the one whose smallest budget lets every feature move.
        queries: The hard limit per row. The solver needs none.
        seconds: The solver's time limit per row.
        targeted: Aim each row at a random other class. The solver does not.
        access: See `Strongest`. Below `gradients`, the solver does not read the model either.
    """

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
        has_solver = False
        if self._may_solve(model):
            # Most rows that can be broken fall to a few queries, which cost far less than a program. In `cost`, a
            # success makes the program for the cheapest one small.
            asking.allow(0.05)
            search = find_cheapest if self.norm == COST else partial(climb, leaves_flat_rows=True)
            search(asking, replace(batch, report=lambda _: None), self.queries)
            has_solver = self._solve(asking, batch)
        stages = self._stages(asking)
        for index, (share, stage) in enumerate(stages):
            asking.allow(share)
            if (asking.may_get_cheaper if self.norm == COST else asking.goes_on).any():
                stage(replace(batch, report=part_of(batch.report, index, len(stages))))
        settled = asking.proved if self.norm == COST else asking.broken | asking.proved
        return replace(asking.found(), settled=settled & has_solver)

    def _may_solve(self, model: Classifier) -> bool:
        is_readable = self.access == "gradients" and isinstance(model.reader, TableReader) and not model.random
        return is_readable and self.norm in Exact.norms and not self.targeted

    def _solve(self, asking: Asking, batch: AttackBatch) -> bool:
        """Return whether the solver takes the model and the constraints."""
        wanted = asking.is_open | (asking.broken & (self.norm == COST))
        active = ActiveRows(wanted.to(batch.inputs.device))
        rows = active.indices.cpu()
        try:
            exact = Exact(norm=self.norm, seconds=self.seconds)
            found = exact.find(asking.model, batch.only(active), asking.region[rows], asking.rows[rows])
        except Incompatible:
            return False
        is_settled = torch.from_numpy(found.causes == Cause.NONE)
        asking.rows[rows[is_settled]] = found.rows[is_settled]
        asking.broken[rows] |= found.broken
        asking.proved[rows] = is_settled & ~found.broken | found.settled
        asking.note_mistakes(rows, found.rows[:, None], found.broken[:, None])
        return True

    def _stages(self, asking: Asking) -> list[Stage]:
        model, region, queries = asking.model, asking.region, self.queries
        singles = partial(try_single_changes, asking, queries=queries)
        has_few_features = ENOUGH_PER_FEATURE * len(region.schema.features) <= queries
        if self.norm == "l0" and region.budget == 1 and has_few_features and not model.random:
            return [(1, singles)]
        stages: list[Stage] = []
        if self.access_to(model) == "gradients":
            stages.append((0.25, partial(descend_at_any_scale, asking)))
        if self.norm == COST:
            return stages + self._stages_in_cost(asking)
        if not model.random:
            # It compares single answers, so noise would lead it astray.
            stages.append((0.5, partial(self._climb, asking)))
        if self.norm == "l0":
            stages.append((0.5 if region.budget == 1 else 0.2, singles))
        if self.norm != "l2":
            return [*stages, (1, partial(self._widen, asking, Choices))]
        if model.random:
            return [*stages, (0.7, partial(self._widen, asking, Direction)), (1, partial(self._widen, asking, Choices))]
        return [
            *stages,
            (0.4, partial(self._widen, asking, Direction)),
            (0.15, partial(self._widen, asking, Choices)),
            (1, partial(shrink, asking, queries=queries)),
            # For the rows that had no mistake to shrink.
            (1, partial(self._widen, asking, Choices)),
        ]

    def _stages_in_cost(self, asking: Asking) -> list[Stage]:
        widen = partial(self._widen, asking, Choices)
        if asking.model.random:
            return [(1, widen)]

        def search(label: str, batch: AttackBatch) -> None:
            find_cheapest(asking, replace(batch, attack_label=label), self.queries)

        # It begins with the noise of `search`, so that luck does not put that attack ahead of this one.
        return [(0.6, partial(search, Search.kind)), (0.6, widen), (SHARE_BEFORE_UNDOING, partial(search, "again"))]

    def _widen(self, asking: Asking, moves: type[Choices | Direction], batch: AttackBatch) -> None:
        widen_and_learn(asking, batch, moves(batch, asking.region), self.queries)

    def _climb(self, asking: Asking, batch: AttackBatch) -> None:
        """Climb with the noise of `search`, so that luck does not put that attack ahead of this one."""
        climb(asking, replace(batch, attack_label=Search.kind), self.queries, leaves_flat_rows=True)
