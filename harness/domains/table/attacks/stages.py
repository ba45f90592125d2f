"""The gradients and searches that share a row's queries in the default attack."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from harness.core.budgets import COST
from harness.domains.table.attacks.asking import Asking
from harness.domains.table.attacks.capgd import descend_at_any_scale
from harness.domains.table.attacks.cheapest import SHARE_BEFORE_UNDOING, find_cheapest
from harness.domains.table.attacks.moves import Choices, Direction
from harness.domains.table.attacks.search import Search, climb
from harness.domains.table.attacks.shrinking import shrink
from harness.domains.table.attacks.singles import try_single_changes
from harness.domains.table.attacks.widening import widen_and_learn
from harness.domains.table.models.reader import TableReader
from harness.protocol.batch import AttackBatch, part_of
from harness.protocol.goal import Target

QUERIES = 4000
# With this many queries a feature, single changes leave nothing to find within a budget of one.
ENOUGH_PER_FEATURE = 16
# A step of the work, after the share that it may spend of the queries that are left.
Stage = tuple[float, Callable[[AttackBatch], object]]


@dataclass(frozen=True)
class Stages:
    asking: Asking
    queries: int
    has_gradients: bool

    def run(self, stages: Sequence[Stage], batch: AttackBatch) -> None:
        asking = self.asking
        for index, (share, stage) in enumerate(stages):
            asking.allow(share)
            if (asking.may_get_cheaper if asking.region.norm == COST else asking.goes_on).any():
                stage(replace(batch, report=part_of(batch.report, index, len(stages))))

    def begins_briefly(self, batch: AttackBatch) -> bool:
        """Return whether the brief search comes first, as for any mistake of scikit-learn's models and the boosters."""
        return isinstance(self.asking.model.reader, TableReader) and not isinstance(batch.goal, Target)

    @property
    def brief_search(self) -> Stage:
        """Most rows that can be broken fall to a few queries, which cost far less than a program.

        In `cost`, a success makes the program for the cheapest one small.
        """
        search = find_cheapest if self.asking.region.norm == COST else partial(climb, leaves_flat_rows=True)
        return 0.05, lambda batch: search(self.asking, batch, self.queries)

    @property
    def in_order(self) -> list[Stage]:
        asking, queries = self.asking, self.queries
        model, region, norm = asking.model, asking.region, asking.region.norm
        singles = partial(try_single_changes, asking, queries=queries)
        has_few_features = ENOUGH_PER_FEATURE * len(region.schema.features) <= queries
        if norm == "l0" and region.budget == 1 and has_few_features and not model.random:
            return [(1, singles)]
        stages: list[Stage] = []
        if self.has_gradients:
            stages.append((0.25, partial(descend_at_any_scale, asking)))
        if norm == COST:
            return stages + self._in_cost()
        if not model.random:
            # It compares single answers, so noise would lead it astray.
            stages.append((0.5, self._climb))
        if norm == "l0":
            stages.append((0.5 if region.budget == 1 else 0.2, singles))
        if norm != "l2":
            return [*stages, (1, partial(self._widen, Choices))]
        if model.random:
            return [*stages, (0.7, partial(self._widen, Direction)), (1, partial(self._widen, Choices))]
        return [
            *stages,
            (0.4, partial(self._widen, Direction)),
            (0.15, partial(self._widen, Choices)),
            (1, partial(shrink, asking, queries=queries)),
            # For the rows that had no mistake to shrink.
            (1, partial(self._widen, Choices)),
        ]

    def _in_cost(self) -> list[Stage]:
        widen = partial(self._widen, Choices)
        if self.asking.model.random:
            return [(1, widen)]

        def search(label: str, batch: AttackBatch) -> None:
            find_cheapest(self.asking, replace(batch, attack_label=label), self.queries)

        # It begins with the noise of `search`, so that luck does not put that attack ahead of this one.
        return [(0.6, partial(search, Search.kind)), (0.6, widen), (SHARE_BEFORE_UNDOING, partial(search, "again"))]

    def _widen(self, moves: type[Choices | Direction], batch: AttackBatch) -> None:
        widen_and_learn(self.asking, batch, moves(batch, self.asking.region), self.queries)

    def _climb(self, batch: AttackBatch) -> None:
        """Climb with the noise of `search`, so that luck does not put that attack ahead of this one."""
        climb(self.asking, replace(batch, attack_label=Search.kind), self.queries, leaves_flat_rows=True)
