"""What the attacks on tables share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.core.budgets import COST, Measure, Norm
from harness.core.dataset import Shape
from harness.core.outcomes import Cause
from harness.domains.table.attacks.undoing import Undoing
from harness.domains.table.domain import Tables
from harness.domains.table.rows.region import Region
from harness.domains.table.rows.schema import Schema
from harness.models.classifier import Classifier
from harness.protocol.attack import Attack
from harness.protocol.batch import AttackBatch, Proposal, part_of
from harness.protocol.goal import Goal
from harness.protocol.rows import ActiveRows
from harness.protocol.threat import Threat

# Rows are attacked in parts of this many cells, so that memory does not grow with the table.
CELLS_AT_ONCE = 32_000
RowNorm = Literal[Norm, "cost"]


@dataclass(frozen=True)
class Found:
    """What an attack found for each row, on the CPU."""

    rows: Tensor
    queries: Tensor
    broken: Tensor
    causes: NDArray[np.int8]
    # Whether the model was shown a valid row other than the clean one. A proof needs none.
    tried: Tensor | bool = True
    # See `core.outcomes.TRIAL`. In the norm `cost`, a success is settled only if it is the cheapest.
    settled: Tensor | bool = False


class RowAttack(Attack):
    """A subclass finds rows that fool the model. Each of those then loses the changes that it does not need.

    Args:
        eps: The budget. `cost` needs one, which may be `inf`. Default: 1 feature in `l0`, 0.05 of each feature's range
            in `linf`, 0.5 in `l2`.
    """

    norms: ClassVar[tuple[Measure, ...]] = ("linf", "l2", "l0", COST)
    # Each call of a model has a cost of its own, which many rows should share.
    call_length = 12
    unchanged_fix = (
        "It found no other valid row. If the budget lets no feature move, raise it or add attack.norm=l0. Write each "
        "equation as `feature == expression`, or use attack=exact."
    )
    norm: RowNorm = "linf"

    @abstractmethod
    def find(self, model: Classifier, batch: AttackBatch, region: Region) -> Found: ...

    def checked_budget(self, budget: float, threat: Threat, shape: Shape) -> float:
        if self.norm != COST:
            return super().checked_budget(budget, threat, shape)
        # Without a limit, what counts is how much the successes cost.
        threat.require_budget(budget, self.label, shape)
        return budget

    def propose(self, model: Classifier, batch: AttackBatch, budgets: Sequence[float]) -> Iterator[Proposal]:
        schema = schema_of(batch)
        parts = torch.arange(len(batch), device=model.device).split(max(1, CELLS_AT_ONCE // len(schema.features)))
        for done, budget in enumerate(budgets):
            results = []
            for index, rows in enumerate(parts):
                chosen = ActiveRows.all_of(batch.inputs)
                chosen.keep(rows)
                report = part_of(batch.report, done * len(parts) + index, len(budgets) * len(parts))
                part = replace(batch.only(chosen), report=report)
                region = Region.around(part.inputs, schema, self.norm, budget)
                results.append(self._finished(model, part.goal, region, self.find(model, part, region)))
            yield Proposal(
                torch.cat([found.rows for found in results]).to(model.device),
                torch.cat([found.queries for found in results]),
                claimed=torch.cat([found.broken for found in results]),
                causes=np.concatenate([found.causes for found in results]),
                settled=torch.cat([torch.ones_like(found.broken) & found.settled for found in results]),
            )

    def _finished(self, model: Classifier, goal: Goal, region: Region, found: Found) -> Found:
        method = self.traits.method
        undoing = Undoing(model, goal, region, found.rows, found.queries)
        # A random model could keep up its mistake by luck, on a row that no longer fools it.
        undoing.run(
            found.broken & (not model.random), (method.query_limit or torch.inf) if method.counts_queries else None
        )
        rows, queries = undoing.rows, undoing.queries
        # Only a clean row that breaks the schema can leave an attack without any valid row to propose.
        is_valid = region.contains(rows[:, None])[:, 0].numpy()
        causes = np.where(is_valid | (found.causes != Cause.NONE), found.causes, Cause.BREAKS_SCHEMA).astype(np.int8)
        # A row in which nothing may move would hold on any model.
        is_untested = (~(region.movable[:, 0].any(1) & found.tried) & ~found.broken).numpy()
        causes[is_untested & (causes == Cause.NONE)] = Cause.UNCHANGED
        return replace(found, rows=rows, queries=queries, causes=causes)


def schema_of(batch: AttackBatch) -> Schema:
    assert isinstance(batch.domain, Tables)
    return batch.domain.schema
