"""Taking back the changes that a success does not need."""

import torch
from torch import Tensor

from harness.core.budgets import COST
from harness.domains.table.rows.region import Region
from harness.models.classifier import Classifier
from harness.protocol.goal import Goal

# Where queries are free, a call tries as many features at once as fit into this many cells.
CELLS_PER_CALL = 1_000_000


class Undoing:
    """`rows` still fool the model where they did. `queries` are those given, and those spent on undoing."""

    def __init__(self, model: Classifier, goal: Goal, region: Region, rows: Tensor, queries: Tensor) -> None:
        self._model = model
        self._goal = goal
        self._region = region
        self.rows = rows.clone()
        self.queries = queries.clone()

    def run(self, broken: Tensor, limit: float | None) -> None:
        """`limit` is that on a row's queries. None where they are not counted."""
        width = max(1, CELLS_PER_CALL // self.rows.numel()) if limit is None else 1
        for features in torch.arange(self.rows.shape[1]).split(width):
            pending = torch.zeros_like(self.rows, dtype=torch.bool)
            pending[:, features] = (self.rows[:, features] - self._region.clean[:, 0, features]).abs() > 0
            pending &= (broken & (self.queries < (limit or torch.inf)))[:, None]
            while pending.any():
                self._round(pending)

    def _round(self, pending: Tensor) -> None:
        """Keep each change that is needed alone, and undo as many of the others together as can go."""
        owners, features = pending.nonzero(as_tuple=True)
        before = self.rows.clone()
        alone = torch.arange(pending.shape[1]) == features[:, None]
        candidates, fools = self._tried(before, owners, alone)
        pending[owners[~fools], features[~fools]] = False
        owners, features, candidates = owners[fools], features[fools], candidates[fools]

        together = pending[owners] & (torch.arange(pending.shape[1]) <= features[:, None])
        is_new = together.sum(1) > 1
        fools = ~is_new
        candidates[is_new], fools[is_new] = self._tried(before, owners[is_new], together[is_new])
        # A row's later candidates undo more, so the last one stays.
        last = dict(zip(owners[fools].tolist(), fools.nonzero()[:, 0].tolist(), strict=True))
        rows, chosen = list(last), list(last.values())
        self.rows[rows] = candidates[chosen]
        pending[rows] &= ~together[chosen]

    def _tried(self, rows: Tensor, owners: Tensor, undone: Tensor) -> tuple[Tensor, Tensor]:
        """These rows with the cells `undone` as they were, and whether each is valid and fools the model."""
        region = self._region[owners]
        candidates = region.with_equations_kept(region.clean[:, 0].where(undone, rows[owners]))
        fools = region.contains(candidates[:, None])[:, 0]
        if region.norm == COST:
            # Undoing one part of a sum changes the sum, which may cost more.
            costs = region.schema.lengths(torch.stack([candidates, rows[owners]], 1), region.clean, COST)
            fools &= costs[:, 0] <= costs[:, 1]
        if fools.any():
            asked = owners[fools]
            self.queries += torch.bincount(asked, minlength=len(rows))
            fools[fools.clone()] = (
                self._goal[asked].reached(self._model.logits(candidates[fools].to(self._model.device))).cpu()
            )
        return candidates, fools
